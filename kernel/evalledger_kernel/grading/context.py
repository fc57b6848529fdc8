"""What an evaluator can point at: a saved answer and, where it asks, evidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evalledger_kernel.grading.values import ABSENT, ExecutionError, follow, steps_of
from evalledger_schemas.evaluators import Operand
from evalledger_schemas.rows import SavedAnswer

ANSWER_ROOTS = ("input", "output", "expected_output", "metadata")
EVIDENCE_ROOTS = ("evidence", "tool_calls")


def _incomplete(evidence: dict[str, Any]) -> Iterator[list[str]]:
    """Neither such a field nor anything that holds it can be read. The fields beside it can."""
    for part, fields in (("calls", ("arguments", "result")), ("messages", ("input", "output"))):
        for number, item in enumerate(evidence.get(part) or ()):
            yield from ([part, str(number), field] for field in fields if not item[f"{field}Complete"])


@dataclass(frozen=True)
class Context:
    """`evidence` is an `Evidence` as JSON. Nothing in the answer can stand in for it."""

    answer: SavedAnswer
    evidence: dict[str, Any] | None = None

    def find(self, pointer: str) -> Any:
        if not (steps := steps_of(pointer)):
            return {root: getattr(self.answer, root) for root in ANSWER_ROOTS}
        if steps[0] in ANSWER_ROOTS:
            return ABSENT if (root := getattr(self.answer, steps[0])) is None else follow(root, steps[1:])
        if self.evidence is None:
            raise ExecutionError("evidence_unavailable", f"there is no evidence for `{pointer}`")
        steps = ["calls", *steps[1:]] if steps[0] == "tool_calls" else steps[1:]
        for place in _incomplete(self.evidence):
            if place[: len(steps)] == steps[: len(place)]:
                raise ExecutionError("evidence_partial", f"`/evidence/{'/'.join(place)}` was not captured whole")
        return follow(self.evidence, steps)

    def calls(self) -> list[dict[str, Any]]:
        """With whatever fields they have."""
        calls: list[dict[str, Any]] = self.find("/tool_calls") if self.evidence is None else self.evidence["calls"]
        return calls

    def need(self, pointer: str) -> Any:
        if (found := self.find(pointer)) is ABSENT:
            raise ExecutionError("missing_value", f"there is nothing at `{pointer}`")
        return found

    def value_of(self, operand: Operand) -> Any:
        return operand.value if operand.from_pointer is None else self.need(operand.from_pointer)
