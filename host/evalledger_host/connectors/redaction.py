"""Applies a tool rule's redactions to a tool's result, or withholds the whole result if they cannot be applied."""

from collections.abc import Sequence
from typing import Any

from evalledger_kernel.grading import capture
from evalledger_kernel.grading.values import ABSENT, follow, steps_of

WITHHELD = "[withheld: a tool rule redacts this tool's results, and cannot be applied to this one]"


def is_wrapper(value: Any) -> bool:
    """Returns whether a value is the MCP SDK's wrapper around a result that is not an object."""
    return isinstance(value, dict) and value.keys() == {"result"}


def _applies(value: Any, pointer: str) -> bool:
    """Returns whether the pointer finds its field, or shows that there is none.

    In text, or under another shape, a field may be out of its reach.
    """
    for depth, step in enumerate(steps_of(pointer)):
        if (inner := follow(value, [step])) is ABSENT:
            if isinstance(value, dict):
                return depth > 0 or not is_wrapper(value)
            return step.isdigit() if isinstance(value, list) else value is None
        value = inner
    return True


def redacted(payload: Any, pointers: Sequence[str]) -> tuple[Any, list[str]]:
    """Returns the redacted result, and the pointers that changed it."""
    if all(_applies(payload, pointer) for pointer in pointers):
        return capture.redact(payload, pointers)
    return WITHHELD, list(pointers)
