"""A rule's pointers are applied to a tool's result, or else the whole result is withheld."""

from collections.abc import Sequence
from typing import Any

from evalledger_kernel.grading import capture
from evalledger_kernel.grading.values import ABSENT, follow, steps_of

WITHHELD = "[withheld: a tool rule redacts this tool's results, and cannot be applied to this one]"


def is_wrapper(value: Any) -> bool:
    """The MCP SDK's, around what is not an object."""
    return isinstance(value, dict) and value.keys() == {"result"}


def _applies(value: Any, pointer: str) -> bool:
    """It finds its field, or shows that there is none. In text, or under another shape, one may be out of its reach."""
    for depth, step in enumerate(steps_of(pointer)):
        if (inner := follow(value, [step])) is ABSENT:
            if isinstance(value, dict):
                return depth > 0 or not is_wrapper(value)
            return step.isdigit() if isinstance(value, list) else value is None
        value = inner
    return True


def redacted(payload: Any, pointers: Sequence[str]) -> tuple[Any, list[str]]:
    """Gives it, with the pointers that changed it."""
    if all(_applies(payload, pointer) for pointer in pointers):
        return capture.redact(payload, pointers)
    return WITHHELD, list(pointers)
