"""Validates an evaluator before it is saved, and works out what it reads."""

from collections.abc import Iterator, Mapping
from typing import Any

from evalledger_kernel.canonical import canonical, digest
from evalledger_kernel.grading import assertions
from evalledger_kernel.grading.context import ANSWER_ROOTS, EVIDENCE_ROOTS
from evalledger_kernel.grading.judges import PLACEHOLDER, VARIABLES
from evalledger_kernel.grading.scores import scale_of, value_of
from evalledger_kernel.grading.values import ExecutionError, depth, required_by, steps_of
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import Assertion, Evaluator, EvaluatorKind, Judge, Operand, ToolValidator
from evalledger_schemas.evidence import Measurement
from evalledger_schemas.passes import EvaluatorVersion

MAX_CONFIGURATION_BYTES = 64 << 10
MAX_FIXED_DEPTH = 10

_KINDS: dict[type, EvaluatorKind] = {ToolValidator: "tool_validator", Assertion: "assertion", Judge: "judge"}


def _operands(evaluator: Evaluator) -> list[Operand]:
    if assertion := evaluator.assertion:
        return [Operand(from_pointer=assertion.pointer), *filter(None, [assertion.expected])]
    return list(evaluator.tool_validator.arguments.values()) if evaluator.tool_validator else []


def _roots(evaluator: Evaluator) -> set[str]:
    """Returns the top-level parts of an answer or its evidence that the evaluator reads."""
    if evaluator.judge:
        return set(PLACEHOLDER.findall(evaluator.judge.template))
    return {root for operand in _operands(evaluator) for root in steps_of(operand.from_pointer or "")[:1]}


def reads_evidence(evaluator: Evaluator) -> bool:
    return not _roots(evaluator).isdisjoint([*EVIDENCE_ROOTS, "messages"])


def reads_messages(evaluator: Evaluator) -> bool:
    """Returns whether the evaluator reads the model's messages, which are large and so otherwise left out."""
    if evaluator.judge:
        return not _roots(evaluator).isdisjoint(["evidence", "messages"])
    pointers = (steps_of(operand.from_pointer or "")[:2] for operand in _operands(evaluator))
    return any(steps in (["evidence"], ["evidence", "messages"]) for steps in pointers)


def inner_pointers(evaluator: Evaluator) -> list[str]:
    """Lists the pointers that go below the part of the answer, or of the evidence, at which they start."""
    pointers = (operand.from_pointer or "" for operand in _operands(evaluator))
    return [pointer for pointer in pointers if len(steps_of(pointer)) > 1]


def assertion_measurement(truth: bool) -> Measurement:
    """Returns an assertion's result as a measurement of 1 or 0."""
    return Measurement(disposition="scored", value=int(truth))


def _problems(evaluator: Evaluator) -> Iterator[str]:
    """Yields a message for each thing that is wrong with an evaluator."""
    known = tuple(VARIABLES) if evaluator.judge else (*ANSWER_ROOTS, *EVIDENCE_ROOTS)
    for root in sorted(_roots(evaluator).difference(known)):
        yield f"`{root[:100]}` is not one of {', '.join(known)}"
    if evaluator.judge and not _roots(evaluator):
        yield "the template shows the judge nothing; put {{output}} in it"
    if any(depth(operand.value) > MAX_FIXED_DEPTH for operand in _operands(evaluator)):
        yield f"a fixed value may be nested {MAX_FIXED_DEPTH} deep"
    pointers = [f"{operand.from_pointer}/" for operand in _operands(evaluator) if operand.from_pointer]
    for place in evaluator.assertion.parse_json if evaluator.assertion else ():
        if not (place and any(pointer.startswith(f"{place}/") for pointer in pointers)):
            yield f"`parseJson` names `{place[:100]}`, which is not the start of `pointer` or of `fromPointer`"
    try:
        if len(canonical(evaluator.criteria.model_dump(exclude_defaults=True))) > MAX_CONFIGURATION_BYTES:
            yield f"its configuration passes {MAX_CONFIGURATION_BYTES:,} bytes"
        if evaluator.assertion:
            assertions.check_fixed_value(evaluator.assertion)
            for truth in (False, True):
                value_of(assertion_measurement(truth), evaluator.score)
    except ValueError:
        yield "a fixed value must be finite JSON, with integers up to 2^53-1"
    except ExecutionError as error:
        yield "an assertion's score must allow 0 and 1" if error.code == "invalid_measurement" else error.message


def _argument_problems(validator: ToolValidator, schema: Mapping[str, Any]) -> Iterator[str]:
    yield from (f"the tool requires `{name}`" for name in required_by(schema) if name not in validator.arguments)
    if isinstance(known := schema.get("properties"), dict) and not schema.get("additionalProperties"):
        yield from (f"the tool has no argument `{name[:100]}`" for name in validator.arguments if name not in known)


def evaluator_bytes(evaluator: Evaluator, schema: Mapping[str, Any] | None = None) -> bytes:
    """Validates an evaluator, and returns the bytes to store. `schema` is its tool's, if a host has reported that."""
    problem = next(_problems(evaluator), None)
    if not problem and evaluator.tool_validator and schema:
        problem = next(_argument_problems(evaluator.tool_validator, schema), None)
    if problem:
        raise BadInputError("invalid_evaluator", f"evaluator `{evaluator.id}`: {problem}")
    return canonical(evaluator.model_dump(exclude_defaults=True))


def version_of(evaluator: Evaluator, document: bytes, number: int) -> EvaluatorVersion:
    """Returns what the log records of a saved evaluator, whose stored bytes are `document`."""
    validator, judge = evaluator.tool_validator, evaluator.judge
    return EvaluatorVersion(
        evaluator_id=evaluator.id,
        version=number,
        digest=digest(document),
        kind=_KINDS[type(evaluator.criteria)],
        score=scale_of(evaluator.score),
        resource=validator.tool_resource_id if validator else f"model:{judge.model}" if judge else None,
        schema_hash=validator.schema_hash if validator else None,
        protected=bool(validator) or reads_evidence(evaluator),
    )
