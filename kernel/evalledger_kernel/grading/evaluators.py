"""Works out what an evaluator reads and calls."""

from evalledger_kernel.canonical import digest
from evalledger_kernel.credentials import JsonPath
from evalledger_kernel.grading.context import EVIDENCE_ROOTS
from evalledger_kernel.grading.judges import PLACEHOLDER
from evalledger_kernel.grading.scores import scale_of
from evalledger_kernel.grading.values import steps_of
from evalledger_schemas.evaluators import Assertion, Criteria, Evaluator, EvaluatorKind, Judge, Operand, ToolValidator
from evalledger_schemas.evidence import Measurement
from evalledger_schemas.passes import EvaluatorVersion

_KINDS: dict[type, EvaluatorKind] = {ToolValidator: "tool_validator", Assertion: "assertion", Judge: "judge"}


def operands_of(criteria: Criteria) -> dict[JsonPath, Operand]:
    """Returns each pointer and fixed value, by its place in the evaluator's document."""
    operands: dict[JsonPath, Operand] = {}
    placed: dict[JsonPath, Operand] = {}
    if isinstance(criteria, Assertion):
        operands["assertion", "pointer"] = Operand(from_pointer=criteria.pointer)
        if criteria.expected:
            placed["assertion", "expected"] = criteria.expected
    if isinstance(criteria, ToolValidator):
        placed = {("toolValidator", "arguments", name): operand for name, operand in criteria.arguments.items()}
    for place, operand in placed.items():
        operands[*place, "value" if operand.from_pointer is None else "fromPointer"] = operand
    return operands


def resource_of(criteria: ToolValidator | Judge) -> str:
    """Returns the id of the tool or the model that is called."""
    return criteria.tool_resource_id if isinstance(criteria, ToolValidator) else f"model:{criteria.model}"


def operand_pointers(evaluator: Evaluator) -> list[str]:
    """Returns the pointer of each operand of an assertion or a tool validator. A fixed value's is empty."""
    return [operand.from_pointer or "" for operand in operands_of(evaluator.criteria).values()]


def _roots(evaluator: Evaluator) -> set[str]:
    """Returns the top-level parts of an answer or its evidence that the evaluator reads."""
    if evaluator.judge:
        return set(PLACEHOLDER.findall(evaluator.judge.template))
    return {root for pointer in operand_pointers(evaluator) for root in steps_of(pointer)[:1]}


def reads_evidence(evaluator: Evaluator) -> bool:
    return not _roots(evaluator).isdisjoint([*EVIDENCE_ROOTS, "messages"])


def reads_messages(evaluator: Evaluator) -> bool:
    """Returns whether the evaluator reads the model's messages, which are large and so otherwise left out."""
    if evaluator.judge:
        return not _roots(evaluator).isdisjoint(["evidence", "messages"])
    pointers = (steps_of(pointer)[:2] for pointer in operand_pointers(evaluator))
    return any(steps in (["evidence"], ["evidence", "messages"]) for steps in pointers)


def inner_pointers(evaluator: Evaluator) -> list[str]:
    """Lists the pointers that go below the part of the answer, or of the evidence, at which they start."""
    return [pointer for pointer in operand_pointers(evaluator) if len(steps_of(pointer)) > 1]


def assertion_measurement(truth: bool) -> Measurement:
    """Returns an assertion's result as a measurement of 1 or 0."""
    return Measurement(disposition="scored", value=int(truth))


def version_of(evaluator: Evaluator, document: bytes, number: int) -> EvaluatorVersion:
    """Returns what the log records of a saved evaluator, whose stored bytes are `document`."""
    validator = evaluator.tool_validator
    caller = validator or evaluator.judge
    return EvaluatorVersion(
        evaluator_id=evaluator.id,
        version=number,
        digest=digest(document),
        kind=_KINDS[type(evaluator.criteria)],
        score=scale_of(evaluator.score),
        resource=resource_of(caller) if caller else None,
        schema_hash=validator.schema_hash if validator else None,
        protected=bool(validator) or reads_evidence(evaluator),
    )
