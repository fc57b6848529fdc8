"""Finds what is wrong with an evaluator, and where in its document.

A save is refused for the first problem. The editor turns each place into a field, and an import into a line.
"""

from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from evalledger_kernel.canonical import canonical
from evalledger_kernel.credentials import JsonPath
from evalledger_kernel.events import grading_settings
from evalledger_kernel.grading import assertions
from evalledger_kernel.grading.calls import CALL_OPERATORS
from evalledger_kernel.grading.context import ANSWER_ROOTS, EVIDENCE_ROOTS
from evalledger_kernel.grading.evaluators import assertion_measurement, operands_of, resource_of
from evalledger_kernel.grading.judges import PLACEHOLDER, VARIABLES
from evalledger_kernel.grading.readiness import reported_tool
from evalledger_kernel.grading.scores import value_of
from evalledger_kernel.grading.values import ExecutionError, depth, required_by, steps_of
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import Assertion, Criteria, Evaluator, Judge, ScoreDefinition, ToolValidator
from evalledger_schemas.grading import ConnectorReport, GradingSettings

MAX_CONFIGURATION_BYTES = 64 << 10
MAX_FIXED_DEPTH = 10

_ROOTS = (*ANSWER_ROOTS, *EVIDENCE_ROOTS)
_KEYS: dict[type, str] = {ToolValidator: "toolValidator", Assertion: "assertion", Judge: "judge"}


class EvaluatorProblem(NamedTuple):
    """One thing that is wrong with an evaluator. `place` is the path to it in the evaluator's document."""

    place: JsonPath
    message: str
    code: str = "invalid_evaluator"


def assertion_score_problems(score: ScoreDefinition) -> Iterator[EvaluatorProblem]:
    """Checks that a score can hold an assertion's result."""
    try:
        for truth in (False, True):
            value_of(assertion_measurement(truth), score)
    except ExecutionError:
        key = "categories" if score.categories else "min" if Decimal(score.bounds[0]) > 0 else "max"
        yield EvaluatorProblem(("score", key), "an assertion gives 0 or 1, so its score must allow both")


def _placeholder(name: str) -> str:
    return "`{{" + name[:100] + "}}`"


def _template_problems(judge: Judge) -> Iterator[EvaluatorProblem]:
    place = ("judge", "template")
    names = PLACEHOLDER.findall(judge.template)
    if not names:
        yield EvaluatorProblem(place, "the template shows the judge nothing; put `{{output}}` in it")
    if unknown := [name for name in names if name not in VARIABLES]:
        known = ", ".join(map(_placeholder, VARIABLES))
        yield EvaluatorProblem(place, f"{_placeholder(unknown[0])} is not one of {known}")


def _pointer_problems(criteria: Criteria) -> Iterator[EvaluatorProblem]:
    for place, operand in operands_of(criteria).items():
        for root in steps_of(operand.from_pointer or "")[:1]:
            if root not in _ROOTS:
                known = ", ".join(f"`/{name}`" for name in _ROOTS)
                yield EvaluatorProblem(place, f"the pointer's start, `/{root[:100]}`, is not one of {known}")


def _storage_problems(criteria: Criteria) -> Iterator[EvaluatorProblem]:
    """Yields the first thing that keeps the criteria from being stored as canonical JSON."""
    for place, operand in operands_of(criteria).items():
        if depth(operand.value) > MAX_FIXED_DEPTH:
            yield EvaluatorProblem(place, f"a fixed value may be nested {MAX_FIXED_DEPTH} deep")
            return
        try:
            canonical(operand.value)
        except ValueError:
            yield EvaluatorProblem(place, "a fixed value must be finite JSON, with integers up to 2^53-1")
            return
    if len(canonical(criteria.model_dump(exclude_defaults=True))) > MAX_CONFIGURATION_BYTES:
        yield EvaluatorProblem((_KEYS[type(criteria)],), f"the configuration passes {MAX_CONFIGURATION_BYTES:,} bytes")


def _assertion_problems(assertion: Assertion) -> Iterator[EvaluatorProblem]:
    if assertion.operator in CALL_OPERATORS and assertion.pointer != "/tool_calls":
        message = f"`{assertion.operator}` reads only `/tool_calls`: nothing else proves a call"
        yield EvaluatorProblem(("assertion", "pointer"), message)
    pointers = [f"{operand.from_pointer}/" for operand in operands_of(assertion).values() if operand.from_pointer]
    for index, start in enumerate(assertion.parse_json):
        if not (start and any(pointer.startswith(f"{start}/") for pointer in pointers)):
            message = f"`parseJson` names `{start[:100]}`, and no pointer of this assertion starts with that"
            yield EvaluatorProblem(("assertion", "parseJson", index), message)
    try:
        assertions.check_fixed_value(assertion)
    except ExecutionError as error:
        yield EvaluatorProblem(("assertion", "expected", "value"), error.message)


def criteria_problems(criteria: Criteria) -> Iterator[EvaluatorProblem]:
    """Yields what is wrong with an assertion, a judge or a tool validator, in any team."""
    yield from _template_problems(criteria) if isinstance(criteria, Judge) else _pointer_problems(criteria)
    unstorable = list(_storage_problems(criteria))
    yield from unstorable
    if isinstance(criteria, Assertion) and not unstorable:
        yield from _assertion_problems(criteria)


def own_problems(evaluator: Evaluator) -> Iterator[EvaluatorProblem]:
    """Yields what is wrong with an evaluator in any team."""
    if evaluator.assertion:
        yield from assertion_score_problems(evaluator.score)
    yield from criteria_problems(evaluator.criteria)


def _unregistered(place: JsonPath, resource: str, registered: Collection[str]) -> EvaluatorProblem:
    close = get_close_matches(resource, registered, n=1, cutoff=0.85)
    guess = f"did you mean `{close[0].removeprefix('model:')}`? If not, " if close else ""
    remedy = grading_settings.REMEDIES["not_registered"].format(resource="it")
    message = f"`{resource.removeprefix('model:')}` is not registered; {guess}{remedy}"
    return EvaluatorProblem(place, message, "not_registered")


def _argument_problems(validator: ToolValidator, reports: Mapping[str, ConnectorReport]) -> Iterator[EvaluatorProblem]:
    """Checks the arguments' names against the tool's schema, if a host has reported the schema that is pinned."""
    tool = reported_tool(reports, validator.tool_resource_id)
    if tool is None or tool.schema_hash != validator.schema_hash:
        return
    schema = tool.input_schema
    place = ("toolValidator", "arguments")
    for name in required_by(schema):
        if isinstance(name, str) and name not in validator.arguments:
            yield EvaluatorProblem((*place, name), f"the tool requires `{name}`")
    if isinstance(known := schema.get("properties"), dict) and not schema.get("additionalProperties"):
        for name in validator.arguments:
            if name not in known:
                yield EvaluatorProblem((*place, name), f"the tool has no argument `{name[:100]}`")


def team_problems(
    criteria: Criteria, settings: GradingSettings, reports: Mapping[str, ConnectorReport]
) -> Iterator[EvaluatorProblem]:
    """Yields what keeps this team from using criteria in which `criteria_problems` finds nothing."""
    if isinstance(criteria, Assertion):
        for tool in sorted(set(assertions.tools_named(criteria)) - set(settings.tools)):
            yield _unregistered(("assertion", "expected", "value"), tool, settings.tools)
        return
    resource = resource_of(criteria)
    place = ("judge", "model") if isinstance(criteria, Judge) else ("toolValidator", "toolResourceId")
    code = grading_settings.why_unusable(settings, resource)
    if code == "not_registered":
        yield _unregistered(place, resource, settings.models if isinstance(criteria, Judge) else settings.tools)
    elif code:
        yield EvaluatorProblem(place, grading_settings.REMEDIES[code].format(resource=resource), code)
    elif isinstance(criteria, ToolValidator):
        registered = settings.tools[resource].schema_hash
        if registered != criteria.schema_hash:
            message = f"{resource} has another schema than the evaluator pins; the registered one is `{registered}`"
            yield EvaluatorProblem(("toolValidator", "schemaHash"), message, "schema_drift")
        yield from _argument_problems(criteria, reports)


def refuse_first(evaluator: Evaluator, problems: Iterator[EvaluatorProblem]) -> None:
    """Raises for the first of an evaluator's problems, if it has any."""
    if problem := next(problems, None):
        raise BadInputError(problem.code, f"evaluator `{evaluator.id}`: {problem.message}")


def evaluator_bytes(evaluator: Evaluator) -> bytes:
    """Validates an evaluator, and returns the bytes to store."""
    refuse_first(evaluator, own_problems(evaluator))
    return canonical(evaluator.model_dump(exclude_defaults=True))
