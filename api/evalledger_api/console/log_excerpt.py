"""Cuts one page out of what a framework printed, however long that is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

PAGE_BYTES = 48_000

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_LINE_END = re.compile(r"\r+\n?")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class LogExcerpt(NamedTuple):
    """A page of a log of `size` bytes. `next` and `last` are where the next page and the last one start, if later."""

    text: str
    size: int
    next: int | None
    last: int | None


def _page_length(data: bytes) -> int:
    """Returns how much of a long stretch fits a page, which ends with a line or at least with a whole character."""
    whole_characters = len(data[: PAGE_BYTES + 1].rstrip(_CONTINUATION_BYTES)) - 1
    return data.rfind(b"\n", 0, PAGE_BYTES) + 1 or (whole_characters if whole_characters > 0 else PAGE_BYTES)


def _last_page(tail: bytes) -> bytes:
    """Returns a log's last bytes from their first whole line, or at least from a whole character."""
    return tail.partition(b"\n")[2] or tail.lstrip(_CONTINUATION_BYTES) or tail


def excerpt(blocks: Iterable[bytes], start: int) -> LogExcerpt:
    """Returns the page that begins at byte `start`, as plain text. It keeps no more of the log than two pages."""
    data = tail = b""
    size = 0
    for block in blocks:
        data += block[max(start - size, 0) : max(start + PAGE_BYTES + 1 - size, 0)]
        tail = (tail + block[-PAGE_BYTES:])[-PAGE_BYTES:]
        size += len(block)
    following = last = None
    if len(data) > PAGE_BYTES:
        data = data[: _page_length(data)]
        following, last = start + len(data), size - len(_last_page(tail))
    text = _LINE_END.sub("\n", _TERMINAL_CODE.sub("", data.decode(errors="replace")))
    return LogExcerpt(text, size, following, last)
