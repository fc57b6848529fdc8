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
from evalledger_host.results.native import malformed
from evalledger_kernel.errors import BadInputError

MAX_VALUE_CHARS = 128 << 20

_BLOCK = 1 << 18
# More than any token but a string, so that a value cut by the buffer's end is never taken for a whole one.
_MARGIN = 64
_SPACE = re.compile(r"[ \t\r\n]*")
_PUNCTUATION = re.compile(r"[\]},]")
_INCOMPLETE = object()


def _finite_float(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


# What JSON cannot spell, such as NaN or 1e999, is read as null.
DECODER = json.JSONDecoder(parse_constant=lambda _: None, parse_float=_finite_float)


class JsonStream:
    def __init__(self, text: TextIO, name: str) -> None:
        self._text = text
        self._name = name
        self._buffer = ""
        self._at = 0
        self._dropped = 0
        self._line = 1
        self._line_counted_to = 0
        self._ended = False

    @property
    def where(self) -> str:
        self._line += self._buffer.count("\n", self._line_counted_to, self._at)
        self._line_counted_to = self._at
        return f"{self._name}, line {self._line}"

    def _fill(self) -> None:
        where, held = self.where, len(self._buffer) - self._at
        if held > MAX_VALUE_CHARS:
            raise BadInputError("too_large", f"{where}: one value is past {MAX_VALUE_CHARS:,} characters")
        try:
            block = self._text.read(max(_BLOCK, min(held, MAX_VALUE_CHARS + 1 - held)))
        except UnicodeError as error:
            raise malformed(self._name, f"not JSON text or CSV in UTF-8, or cut off in a character ({error})") from None
        self._dropped += self._at
        self._buffer, self._at, self._line_counted_to = self._buffer[self._at :] + block, 0, 0
        self._ended = not block

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space
            self._at = space.end()
            if self._at < len(self._buffer) or self._ended:
                return self._buffer[self._at : self._at + 1]
            self._fill()

    def _cut_off(self) -> BadInputError:
        return BadInputError(
            "truncated_result",
            f"{self.where}: the file is cut off in the middle of its JSON; get the whole file",
        )

    def _decode(self) -> Any:
        self.peek()
        near_end = len(self._buffer) - _MARGIN
        try:
            value, end = DECODER.raw_decode(self._buffer, self._at)
        except json.JSONDecodeError as error:
            goes_on = error.pos < near_end or _PUNCTUATION.search(self._buffer, error.pos)
            if goes_on and not error.msg.startswith("Unterminated string"):
                self._at = error.pos
                raise malformed(self.where, f"not valid JSON, or cut off and continued ({error.msg})") from None
            if self._ended:
                raise self._cut_off() from None
            return _INCOMPLETE
        except (RecursionError, ValueError):
            raise malformed(self.where, "the JSON is nested too deeply, or a number is too long") from None
        is_closed = self._buffer[end - 1] in '}]"'  # A number, unlike these, may go on in the next block.
        if end > near_end and not (is_closed or self._ended):
            return _INCOMPLETE
        self._at = end
        return value

    def value(self) -> Any:
        """NaN and the infinities come back as None."""
        while (value := self._decode()) is _INCOMPLETE:
            self._fill()
        return value

    def skip(self) -> None:
        try:
            if self._decode() is _INCOMPLETE:
                if (opening := self.peek()) in "{[":
                    for _ in self.members() if opening == "{" else self.items():
                        pass
                else:
                    self.value()
        except RecursionError:
            raise malformed(self.where, "the JSON is nested too deeply") from None

    def _take(self, allowed: str) -> str:
        if not (found := self.peek()):
            raise self._cut_off()
        if found not in allowed:
            raise malformed(self.where, f"expected {' or '.join(allowed)} in the JSON here")
        self._at += 1
        return found

    def _steps(self, opening: str, closing: str) -> Iterator[str]:
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            key = ""
            if opening == "{":
                if not isinstance(key := self.value(), str):
                    raise malformed(self.where, "expected a key in the JSON here")
                self._take(":")
            self.peek()
            before = self._dropped + self._at
            yield key
            if self._dropped + self._at == before:
                self.skip()
            if self._take("," + closing) == closing:
                return

    def members(self) -> Iterator[str]:
        """An object's keys. The caller reads the value that follows each, or leaves it to be skipped."""
        return self._steps("{", "}")

    def items(self) -> Iterator[str]:
        """Steps to each item of an array, as `members` does. A null counts as an empty array."""
        if self.peek() == "n" and self.value() is None:
            return iter(())
        return self._steps("[", "]")

    def end(self) -> None:
        if self.peek():
            raise malformed(self.where, "there is more after the JSON document; import each result as its own file")


@contextmanager
def open_text(path: Path, newline: str | None) -> Iterator[TextIO]:
    with path.open("rb") as raw:
        yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), newline=newline)


@contextmanager
def open_json(file: HashedFile) -> Iterator[JsonStream]:
    with open_text(file.path, newline="") as text:
        yield JsonStream(text, file.name)
