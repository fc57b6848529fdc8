"""Fuzzes the streaming JSON reader. It must agree with `json` on every input, wherever its buffer ends."""

import io
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalledger_host.results.common.json_stream import JsonStream
from evalledger_schemas.errors import BadInputError
from fuzz.mutation import mutate_bytes, mutate_json, one_of
from fuzz.target import Target

_SEEDS = (
    b'{"a": [1, -2.5e+10, true, null, "\\u00e9\\ud83d\\ude00\\n"], "b": {"c": {}, "": []}, "a": 0}',
    b' [NaN, -Infinity, 1e999, 12345678901234567890, "]},", [[], [{}]]]\r\n',
    b'{"rows": [%b], "long": "%b", "n": 0.%b}' % (b",".join([b'{"k": -1.25}'] * 12), b"x\\\\" * 40, b"1" * 90),
    b"-12.5e3",
)
# Both give up on deep nesting, at depths that differ by a few calls.
_DEEP = 150
_REFUSED = "refused"


class _Trickle(io.StringIO):
    """A text file that returns only `step` characters from each read."""

    def __init__(self, text: str, step: int) -> None:
        super().__init__(text, newline="")
        self._step = step

    def read(self, size: int | None = -1, /) -> str:
        return super().read(self._step)


def _walk(stream: JsonStream) -> Any:
    if stream.peek() == "{":
        return {key: _walk(stream) for key in stream.members()}
    return [_walk(stream) for _ in stream.items()] if stream.peek() == "[" else stream.value()


def _ours(text: str, step: int, read: Callable[[JsonStream], Any]) -> str:
    try:
        stream = JsonStream(_Trickle(text, step), "file")
        value = read(stream)
        stream.end()
    except BadInputError:
        return _REFUSED
    return json.dumps(value)


def _theirs(text: str) -> str:
    def finite(number: str) -> float | None:
        return float(number) if math.isfinite(float(number)) else None

    try:
        return json.dumps(json.loads(text, parse_constant=finite, parse_float=finite))
    except ValueError:
        return _REFUSED


def _check(data: bytes, _: Path) -> bool:
    text = data.decode(errors="replace")
    step = 1 + len(text) // 40 + len(text) % 7
    whole, skipped = _ours(text, step, JsonStream.value), _ours(text, step, JsonStream.skip)
    if text.count("[") + text.count("{") < _DEEP:
        assert whole == _ours(text, step, _walk) == _ours(text, len(text), JsonStream.value) == _theirs(text)
        assert (skipped == _REFUSED) == (whole == _REFUSED), "skipping and reading disagree on what is JSON"
    return whole != _REFUSED


STREAMS = Target(lambda: _SEEDS, one_of(mutate_bytes, mutate_bytes, mutate_json), _check)
