"""Finds the long texts in a stream of bytes, so that a text which two files hold can be stored once.

A saved answer repeats the input and output that its native result has. Both are usually JSON, so a *long text* is what
lies between a pair of unescaped double quotes. Nothing is parsed, and the pieces of any input join to give it back.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MIN_TEXT_BYTES = 8 << 10
# A longer text is cut into several, counting from its start, so equal texts are cut alike.
MAX_TEXT_BYTES = 1 << 20

_NOT_PLAIN_ASCII = re.compile(r"[^\x00-\x7e]+")


class Piece(NamedTuple):
    """A long text, or some of the bytes between two of them."""

    data: bytes
    is_long_text: bool


def escape_unicode(text: bytes) -> bytes:
    """Writes each character above U+007E as a JSON escape, as Python's `json` does by default."""
    return _NOT_PLAIN_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text.decode(errors="replace")).encode()


def unescape_unicode(text: bytes) -> bytes:
    """Returns what `escape_unicode` makes this text from, or else the text itself. Answers are in that form."""
    if b"\\u" not in text:
        return text
    try:
        plain = json.dumps(json.loads(f'"{text.decode()}"'), ensure_ascii=False)[1:-1].encode()
    except ValueError:
        return text
    return plain if escape_unicode(plain) == text else text


def _without_escapes(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yields each block, with a copy of the same length in which every double quote is an unescaped one."""
    is_escaped = False
    for block in filter(None, blocks):
        masked = b"_" + block[1:] if is_escaped else block
        masked = masked.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_escaped = masked.endswith(b"\\")
        yield block, masked


def _after_short_texts(masked: bytes, start: int) -> int:
    """Returns where the first text from `start` on begins that is long, or that has not yet ended."""
    while (quote := masked.rfind(b'"', start, start + MIN_TEXT_BYTES)) >= 0:
        start = quote + 1
    return start


def split_long_texts(blocks: Iterable[bytes]) -> Iterator[Piece]:
    """Yields the input in pieces. The long texts among them do not depend on where the blocks begin."""
    held = masked = b""
    quotes = 0
    for block, masked_block in _without_escapes(blocks):
        held += block
        masked += masked_block
        done = 0
        while True:
            start = _after_short_texts(masked, done)
            if start > done:
                yield Piece(held[done:start], is_long_text=False)
                quotes += masked.count(b'"', done, start)
            done = start
            end = masked.find(b'"', start, start + MAX_TEXT_BYTES)
            if end < 0:
                end = start + MAX_TEXT_BYTES
            if end > len(held):
                break
            yield Piece(held[start:end], is_long_text=quotes % 2 == 1)
            done = end
        held = held[done:]
        masked = masked[done:]
    if held:
        yield Piece(held, is_long_text=False)
