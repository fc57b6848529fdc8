"""Reads the two files of a bundle that do not hold exactly one artifact: its answers, and an artifact in parts.

`answers.jsonl` has an answer on each line. A file in `artifacts/parts/` is a series of these two instructions:

    bytes <size>\\n<that many bytes>
    copy <digest of an answer> <offset in it> <size>\\n
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from evalledger_schemas.bundle import ANSWERS_FILE
from evalledger_schemas.errors import RefusedError

_BLOCK_BYTES = 1 << 20
_MAX_INSTRUCTION_BYTES = 128
_BYTES = re.compile(rb"bytes ([1-9][0-9]{0,11})\n")
_COPY = re.compile(rb"copy (sha256:[0-9a-f]{64}) ([0-9]{1,12}) ([1-9][0-9]{0,11})\n")


class Extent(NamedTuple):
    """Where some bytes are in a file."""

    offset: int
    size: int


class Part(NamedTuple):
    """A stretch of an artifact. It is in `answers.jsonl` if `is_copied`, and otherwise in the file of parts."""

    extent: Extent
    is_copied: bool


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


def read_parts(
    file: IO[bytes], within: Extent, name: str, find_answer: Callable[[str], Extent | None]
) -> Iterator[Part]:
    """Yields where each part of an artifact is. Its instructions are `within` the file, and are called `name`."""
    damaged = RefusedError("artifact_altered", f"{name} is cut off or damaged")
    offset, end = within.offset, within.offset + within.size
    while offset < end:
        file.seek(offset)
        line = file.readline(min(_MAX_INSTRUCTION_BYTES, end - offset))
        offset += len(line)
        if (given := _BYTES.fullmatch(line)) and offset + int(given[1]) <= end:
            yield Part(Extent(offset, int(given[1])), is_copied=False)
            offset += int(given[1])
        elif copied := _COPY.fullmatch(line):
            digest, start, size = copied[1].decode(), int(copied[2]), int(copied[3])
            answer = find_answer(digest)
            if answer is None:
                raise RefusedError(
                    "artifact_missing",
                    f"{name} holds text of the answer {digest}, which {ANSWERS_FILE} lacks; "
                    "to leave that answer out, leave this file out too",
                )
            if start + size > answer.size:
                raise damaged
            yield Part(Extent(answer.offset + start, size), is_copied=True)
        else:
            raise damaged
