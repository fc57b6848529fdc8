"""Reads the two files of a bundle that do not hold exactly one artifact: its answers, and an artifact in parts.

`answers.jsonl` has an answer on each line. A file in `artifacts/parts/` is a series of these instructions:

    bytes <size>\\n<that many bytes>
    copy <digest of an answer> <offset in it> <size>\\n
    escape <digest of an answer> <offset in it> <size> <size once escaped>\\n
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from evalledger_kernel.long_texts import MAX_TEXT_BYTES, escape_unicode
from evalledger_schemas.bundle import ANSWERS_FILE
from evalledger_schemas.errors import RefusedError

# A bundle's parts may together take this many times the size of `answers.jsonl` from it. Without a limit, a small
# bundle could fill the disk of whoever joins them.
MAX_COPIES_OF_ANSWERS = 16

_BLOCK_BYTES = 1 << 20
_MAX_INSTRUCTION_BYTES = 160
_SIZE = rb"([1-9][0-9]{0,11})"
_PLACE = rb"(sha256:[0-9a-f]{64}) ([0-9]{1,12}) " + _SIZE
_BYTES = re.compile(rb"bytes %b\n" % _SIZE)
_COPY = re.compile(rb"copy %b\n" % _PLACE)
_ESCAPE = re.compile(rb"escape %b %b\n" % (_PLACE, _SIZE))


class Extent(NamedTuple):
    """Where some bytes are in a file."""

    offset: int
    size: int


class Part(NamedTuple):
    """A stretch of an artifact, of `size` bytes. Its `source` is in `answers.jsonl`, or in the file of parts."""

    size: int
    source: Extent
    is_in_answers: bool
    is_escaped: bool = False


def read_extent(file: IO[bytes], extent: Extent) -> Iterator[bytes]:
    """Yields these bytes of a file, in blocks. The file may be read elsewhere between two blocks."""
    for start in range(0, extent.size, _BLOCK_BYTES):
        file.seek(extent.offset + start)
        yield file.read(min(_BLOCK_BYTES, extent.size - start))


def answer_lines(file: IO[bytes], within: Extent) -> Iterator[tuple[str, Extent]]:
    """Yields the digest and place of each line of `answers.jsonl`, without its newline. No line is held whole."""
    offset, end = within.offset, within.offset + within.size
    file.seek(offset)
    while offset < end:
        hasher = hashlib.sha256()
        size = 0
        while block := file.readline(min(_BLOCK_BYTES, end - offset - size)):
            text = block.removesuffix(b"\n")
            hasher.update(text)
            size += len(text)
            if len(text) < len(block):
                break
        yield f"sha256:{hasher.hexdigest()}", Extent(offset, size)
        offset += size + 1


def bytes_instruction(data: bytes) -> bytes:
    return b"bytes %d\n%b" % (len(data), data)


def copy_instruction(answer: str, extent: Extent) -> bytes:
    return b"copy %b %d %d\n" % (answer.encode(), extent.offset, extent.size)


def escape_instruction(answer: str, extent: Extent, escaped_size: int) -> bytes:
    return b"escape %b %d %d %d\n" % (answer.encode(), extent.offset, extent.size, escaped_size)


def _damaged_error(name: str) -> RefusedError:
    return RefusedError("artifact_altered", f"{name} is cut off or damaged")


def read_parts(
    file: IO[bytes], within: Extent, name: str, find_answer: Callable[[str], Extent | None]
) -> Iterator[Part]:
    """Yields where each part of an artifact is. Its instructions are `within` the file, and are called `name`."""
    offset, end = within.offset, within.offset + within.size
    while offset < end:
        file.seek(offset)
        line = file.readline(min(_MAX_INSTRUCTION_BYTES, end - offset))
        offset += len(line)
        if (given := _BYTES.fullmatch(line)) and offset + int(given[1]) <= end:
            yield Part(int(given[1]), Extent(offset, int(given[1])), is_in_answers=False)
            offset += int(given[1])
        elif copied := _COPY.fullmatch(line) or _ESCAPE.fullmatch(line):
            digest, start, size = copied[1].decode(), int(copied[2]), int(copied[3])
            answer = find_answer(digest)
            if answer is None:
                raise RefusedError(
                    "artifact_missing",
                    f"{name} holds text of the answer {digest}, which {ANSWERS_FILE} lacks; "
                    "to leave that answer out, leave this file out too",
                )
            is_escaped = copied.re is _ESCAPE
            if start + size > answer.size or (is_escaped and size > MAX_TEXT_BYTES):
                raise _damaged_error(name)
            source = Extent(answer.offset + start, size)
            yield Part(int(copied[4]) if is_escaped else size, source, is_in_answers=True, is_escaped=is_escaped)
        else:
            raise _damaged_error(name)


def join_parts(parts: Iterable[Part], file: IO[bytes], answers: IO[bytes], name: str) -> Iterator[bytes]:
    """Yields the bytes of the artifact with these parts, which were read from `file`."""
    for part in parts:
        blocks = read_extent(answers if part.is_in_answers else file, part.source)
        if not part.is_escaped:
            yield from blocks
            continue
        escaped = escape_unicode(b"".join(blocks))
        if len(escaped) != part.size:
            raise _damaged_error(name)
        yield escaped
