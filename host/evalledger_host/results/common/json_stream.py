"""Walks a JSON file of any size, holding one value at a time.

The streaming parsers on PyPI refuse the bare `NaN` that DeepEval and Inspect write, so this one steps through
the outer containers itself and leaves each value to the standard decoder.
"""

import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from evalledger_host.files import HashedFile
from evalledger_host.results.common.native import malformed
from evalledger_schemas.errors import BadInputError

MAX_VALUE_CHARS = 128 << 20

_BLOCK_CHARS = 1 << 18
# More than any token but a string, so that a value cut by the buffer's end is never taken for a whole one.
_MARGIN_CHARS = 64
_SPACE = re.compile(r"[ \t\r\n]*")
_PUNCTUATION = re.compile(r"[\]},]")
_INCOMPLETE = object()


def _finite_float(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


# What JSON cannot spell, such as NaN or 1e999, is read as null.
DECODER = json.JSONDecoder(parse_constant=lambda _: None, parse_float=_finite_float)


class JsonStream:
    """A cursor in JSON text, which steps into objects and arrays and decodes only the values that are asked for."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text = text
        self._name = name
        self._buffer = ""
        self._position = 0
        self._chars_dropped = 0
        self._line = 1
        self._line_counted_to = 0
        self._is_at_eof = False

    @property
    def where(self) -> str:
        """The file's name and the cursor's line, for a message."""
        self._line += self._buffer.count("\n", self._line_counted_to, self._position)
        self._line_counted_to = self._position
        return f"{self._name}, line {self._line}"

    def _fill(self) -> None:
        """Drops what has been read, and reads more. The buffer doubles while one value is incomplete."""
        where = self.where  # This also counts the lines that are about to be dropped.
        held = len(self._buffer) - self._position
        if held > MAX_VALUE_CHARS:
            raise BadInputError("too_large", f"{where}: one value is past {MAX_VALUE_CHARS:,} characters")
        try:
            block = self._text.read(max(_BLOCK_CHARS, min(held, MAX_VALUE_CHARS + 1 - held)))
        except UnicodeError as error:
            raise malformed(self._name, f"not JSON text or CSV in UTF-8, or cut off in a character ({error})") from None
        self._chars_dropped += self._position
        self._buffer = self._buffer[self._position :] + block
        self._position = self._line_counted_to = 0
        self._is_at_eof = not block

    def peek(self) -> str:
        """Returns the next character that is not white space, or an empty string at the end of the file."""
        while True:
            space = _SPACE.match(self._buffer, self._position)
            assert space
            self._position = space.end()
            if self._position < len(self._buffer) or self._is_at_eof:
                return self._buffer[self._position : self._position + 1]
            self._fill()

    def _truncation_error(self) -> BadInputError:
        return BadInputError(
            "truncated_result",
            f"{self.where}: the file is cut off in the middle of its JSON; get the whole file",
        )

    def _decode(self) -> Any:
        """Decodes the next value, or returns `_INCOMPLETE` if the buffer may hold only part of it."""
        self.peek()
        near_end = len(self._buffer) - _MARGIN_CHARS
        try:
            value, end = DECODER.raw_decode(self._buffer, self._position)
        except json.JSONDecodeError as error:
            goes_on = error.pos < near_end or _PUNCTUATION.search(self._buffer, error.pos)
            if goes_on and not error.msg.startswith("Unterminated string"):
                self._position = error.pos
                raise malformed(self.where, f"not valid JSON, or cut off and continued ({error.msg})") from None
            if self._is_at_eof:
                raise self._truncation_error() from None
            return _INCOMPLETE
        except (RecursionError, ValueError):
            raise malformed(self.where, "the JSON is nested too deeply, or a number is too long") from None
        is_closed = self._buffer[end - 1] in '}]"'  # A number, unlike these, may go on in the next block.
        if end > near_end and not (is_closed or self._is_at_eof):
            return _INCOMPLETE
        self._position = end
        return value

    def value(self) -> Any:
        """Reads the next value whole. NaN and the infinities come back as None."""
        while (value := self._decode()) is _INCOMPLETE:
            self._fill()
        return value

    def located_value(self) -> tuple[Any, str]:
        """Reads the next value whole, and returns it with the place where it starts."""
        where = self.where
        return self.value(), where

    def skip(self) -> None:
        """Steps over the next value without holding all of it in memory."""
        try:
            if self._decode() is _INCOMPLETE:
                if (opening := self.peek()) in "{[":
                    for _ in self.members() if opening == "{" else self.items():
                        pass
                else:
                    self.value()
        except RecursionError:
            raise malformed(self.where, "the JSON is nested too deeply") from None

    def _expect(self, allowed: str) -> str:
        if not (found := self.peek()):
            raise self._truncation_error()
        if found not in allowed:
            raise malformed(self.where, f"expected {' or '.join(allowed)} in the JSON here")
        self._position += 1
        return found

    def _steps(self, opening: str, closing: str) -> Iterator[str]:
        self._expect(opening)
        if self.peek() == closing:
            self._expect(closing)
            return
        while True:
            key = ""
            if opening == "{":
                key = self.value()
                if not isinstance(key, str):
                    raise malformed(self.where, "expected a key in the JSON here")
                self._expect(":")
            self.peek()
            before = self._chars_dropped + self._position
            yield key
            if self._chars_dropped + self._position == before:
                self.skip()
            if self._expect("," + closing) == closing:
                return

    def members(self) -> Iterator[str]:
        """Yields an object's keys. The caller reads the value that follows each, or leaves it to be skipped."""
        return self._steps("{", "}")

    def items(self) -> Iterator[str]:
        """Steps to each item of an array, which the caller reads or leaves. A null counts as an empty array."""
        if self.peek() == "n" and self.value() is None:
            return iter(())
        return self._steps("[", "]")

    def end(self) -> None:
        """Checks that nothing follows the document."""
        if self.peek():
            raise malformed(self.where, "there is more after the JSON document; import each result as its own file")


@contextmanager
def open_text(path: Path, newline: str | None) -> Iterator[TextIO]:
    """Opens a text file in UTF-8, UTF-16 or UTF-32, as its first bytes show."""
    with path.open("rb") as raw:
        yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), newline=newline)


@contextmanager
def open_json(file: HashedFile) -> Iterator[JsonStream]:
    with open_text(file.path, newline="") as text:
        yield JsonStream(text, file.name)
