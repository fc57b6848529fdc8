"""Finds the line of each value in JSON text, which Python's parser does not keep."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from evalledger_kernel.credentials import JsonPath

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}\[\],]|[^\s{}\[\],:"]++')


class PlacedValue(NamedTuple):
    """A value's path, and its line, which for a member is that of its key. `token` is a scalar, or a bracket."""

    place: JsonPath
    line: int
    token: str


def placed_values(text: str, max_depth: int, max_values: int) -> Iterator[PlacedValue]:
    """Yields those of the first `max_values` values that are at most `max_depth` deep.

    It checks nothing, and stops where it cannot follow the text.
    """
    path: list[str | int] = []
    values_left = max_values
    line = 1
    counted_to = 0
    key_line = None
    expects_key = False
    for match in _TOKEN.finditer(text):
        token = match[0]
        line += text.count("\n", counted_to, match.start())
        counted_to = match.start()
        if token in ("}", "]", ",") and not path:
            return
        if token in ("}", "]"):
            path.pop()
            expects_key = False
        elif token == ",":
            if isinstance(path[-1], int):
                path[-1] += 1
            else:
                expects_key = True
        elif expects_key:
            try:
                path[-1] = str(json.loads(token))
            except ValueError:
                return
            key_line = line
            expects_key = False
        else:
            if not values_left:
                return
            if len(path) <= max_depth:
                yield PlacedValue(tuple(path), key_line or line, token)
            values_left -= 1
            key_line = None
            expects_key = token == "{"
            if token in ("{", "["):
                path.append("" if expects_key else 0)
