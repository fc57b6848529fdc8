"""Measures, compares and follows pointers into JSON values that come from answers and tools."""

import json
import re
from collections.abc import Mapping
from typing import Any

ABSENT: Any = object()

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


class ExecutionError(Exception):
    """Ends an execution with no score. The message may quote content, so it is stored as protected evidence."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code)
        self.code = code
        self.message = message


def compact(value: Any) -> bytes:
    """Returns compact JSON, which size limits measure. Raises `ValueError` for a value that JSON cannot hold."""
    return _ENCODER.encode(value).encode()


def depth(value: Any) -> int:
    """Returns how deeply a value is nested, which is 0 for a scalar."""
    levels = 0
    containers = [value] if isinstance(value, dict | list) else []
    while containers:
        levels += 1
        items = (item for one in containers for item in (one.values() if isinstance(one, dict) else one))
        containers = [item for item in items if isinstance(item, dict | list)]
    return levels


def steps_of(pointer: str) -> list[str]:
    """Returns the unescaped steps of a JSON pointer."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def follow(value: Any, steps: list[str]) -> Any:
    """Returns the value at these steps, or `ABSENT`. Only object members and canonical array indices are followed."""
    for step in steps:
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and _INDEX.fullmatch(step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


def can_hold(value: Any, step: str) -> bool:
    """Tells whether a value of this type could have the step: an object can have any, and a list an index."""
    return isinstance(value, dict) or (isinstance(value, list) and _INDEX.fullmatch(step) is not None)


def equals(found: Any, expected: Any) -> bool:
    """Compares two values as JSON does, so that true is not 1."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(equals(found[key], expected[key]) for key in found)
    if isinstance(found, list) and isinstance(expected, list):
        return len(found) == len(expected) and all(map(equals, found, expected))
    return isinstance(found, bool) == isinstance(expected, bool) and bool(found == expected)


def required_by(schema: Mapping[str, Any]) -> list[Any]:
    """Returns the names of the properties that a JSON Schema requires."""
    required = schema.get("required")
    return required if isinstance(required, list) else []
