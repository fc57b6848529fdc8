"""Resolves an evaluator's JSON pointers against a saved answer and its evidence."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.values import ABSENT, ExecutionError, can_hold, compact, follow, steps_of
from evalledger_schemas.evaluators import Assertion, Operand
from evalledger_schemas.rows import SavedAnswer

ANSWER_ROOTS = ("input", "output", "expected_output", "metadata")
EVIDENCE_ROOTS = ("evidence", "tool_calls")


def _incomplete(evidence: dict[str, Any]) -> Iterator[list[str]]:
    """Yields the path of each field that was not captured whole. Neither it nor anything that holds it can be read."""
    for part, fields in (("calls", ("arguments", "result")), ("messages", ("input", "output"))):
        for number, item in enumerate(evidence.get(part) or ()):
            yield from ([part, str(number), field] for field in fields if not item[f"{field}Complete"])


def _type_of(value: Any) -> str:
    if isinstance(value, str):
        return "text"
    if isinstance(value, list):
        return "a list, whose items go by index"
    return compact(value).decode() if value is None or isinstance(value, bool) else "a number"


def _parsed(text: str, place: str) -> Any:
    try:
        return parse_finite(text)
    except (ValueError, RecursionError):
        raise ExecutionError("invalid_json", f"the text at `{place}` is not finite JSON with unique keys") from None


def _descend(root: Any, pointer: str, parse_json: Collection[str]) -> Any:
    """Follows a pointer from `root`, which is the value at its first step.

    Only an object without the member, or a list without the index, shows that something is absent. Any other
    value is not of the shape that the pointer expects, so what it holds is unknown.
    """
    first, *others = pointer.split("/")[1:]
    value, place = root, f"/{first}"
    for written, step in zip(others, steps_of(pointer)[1:], strict=True):
        if isinstance(value, str) and place in parse_json:
            value = _parsed(value, place)
        if not can_hold(value, step):
            message = f"`{pointer}` goes into `{place}`, which is {_type_of(value)}"
            if isinstance(value, str) and place not in parse_json:
                message += f"; an assertion reads it as JSON with `parseJson: [{place}]`"
            raise ExecutionError("missing_value", message)
        value, place = follow(value, [step]), f"{place}/{written}"
        if value is ABSENT:
            return ABSENT
    return _parsed(value, place) if isinstance(value, str) and place in parse_json else value


@dataclass(frozen=True)
class AnswerContext:
    """What an evaluator can read: one saved answer and, if it asks for that, the answer's evidence as JSON.

    Nothing in the answer can stand in for evidence. `parse_json` has the pointers whose text is read as JSON.
    """

    answer: SavedAnswer
    evidence: dict[str, Any] | None = None
    parse_json: Collection[str] = ()

    def for_assertion(self, assertion: Assertion) -> "AnswerContext":
        return replace(self, parse_json=assertion.parse_json)

    def find(self, pointer: str) -> Any:
        """Returns the value, or `ABSENT`. Raises where it cannot tell whether there is one."""
        steps = steps_of(pointer)
        if not steps:
            return {root: getattr(self.answer, root) for root in ANSWER_ROOTS}
        if steps[0] in ANSWER_ROOTS:
            root = getattr(self.answer, steps[0])
            # A case may do without its other parts, but a missing output shows nothing about what it would hold.
            reads_output = steps[0] == "output" and (len(steps) > 1 or pointer in self.parse_json)
            if root is None and reads_output:
                raise ExecutionError("missing_value", f"the answer has no output in which to look for `{pointer}`")
            return ABSENT if root is None else _descend(root, pointer, self.parse_json)
        if self.evidence is None:
            raise ExecutionError("evidence_unavailable", f"there is no evidence for `{pointer}`")
        is_of_calls = steps[0] == "tool_calls"
        steps = ["calls", *steps[1:]] if is_of_calls else steps[1:]
        for place in _incomplete(self.evidence):
            if place[: len(steps)] == steps[: len(place)]:
                raise ExecutionError("evidence_partial", f"`/evidence/{'/'.join(place)}` was not captured whole")
        return _descend(self.evidence["calls"] if is_of_calls else self.evidence, pointer, self.parse_json)

    def calls(self) -> list[dict[str, Any]]:
        """Returns the evidence's tool calls, including those that were not captured whole."""
        calls: list[dict[str, Any]] = self.find("/tool_calls") if self.evidence is None else self.evidence["calls"]
        return calls

    def need(self, pointer: str) -> Any:
        """Returns the value at a pointer, or raises if there is none."""
        found = self.find(pointer)
        if found is ABSENT:
            raise ExecutionError("missing_value", f"there is nothing at `{pointer}`")
        return found

    def value_of(self, operand: Operand) -> Any:
        """Returns an operand's fixed value, or the value at its pointer."""
        return operand.value if operand.from_pointer is None else self.need(operand.from_pointer)
