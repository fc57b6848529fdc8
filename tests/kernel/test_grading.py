"""Pointers, operators, scores, what is kept of a call, and the order of a pass's events."""

import json

import pytest

from evalledger_kernel.events import work
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.grading import capture
from evalledger_kernel.grading.assertions import assertion_holds
from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.evaluators import version_of
from evalledger_kernel.grading.scores import scale_of, value_of
from evalledger_kernel.grading.values import ABSENT, ExecutionError
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.evaluators import Evaluator, ScoreDefinition
from evalledger_schemas.evidence import Measurement, Span
from evalledger_schemas.passes import (
    EnrichmentPublished,
    ExecutionEnded,
    PaidCallFinished,
    PaidCallStarted,
    PassCompleted,
    PassPlanned,
    Spent,
    Stage,
)
from evalledger_schemas.rows import SavedAnswer
from tests.support.grading_driver import CHECK, assertion, validator
from tests.support.paths import shared_file
from tests.support.streams import HOST, OTHER_DIGEST, TIME


def context(output, metadata=None):
    fields = {"label": "", "variant": "", "input": "in", "expected_output": None, "score_names": {}, "detail": None}
    return AnswerContext(SavedAnswer(format=1, salt="", output=output, metadata=metadata, **fields))


def test_pointers_follow_rfc_6901():
    vectors = json.loads(shared_file("vectors/pointer/rfc6901.json").read_bytes())
    within = context(vectors["document"])
    assert [within.find(f"/output{case['pointer']}") for case in vectors["cases"]] == [
        case["value"] for case in vectors["cases"]
    ]


@pytest.mark.parametrize("pointer", ["/foo/2", "/foo/2/0", "/__class__"])
def test_a_missing_member_or_index_is_absent(pointer):
    assert context({"foo": ["bar", "baz"]}).find(f"/output{pointer}") is ABSENT


@pytest.mark.parametrize("pointer", ["/foo/01", "/foo/-", "/foo/-1", "/foo/length", "/foo/0/0", "/foo/\u0661"])
def test_a_step_that_the_value_could_never_have_is_an_error(pointer):
    with pytest.raises(ExecutionError, match="missing_value"):
        context({"foo": ["bar", "baz"]}).find(f"/output{pointer}")


def test_the_empty_pointer_is_the_whole_answer():
    assert list(context("out").find("")) == ["input", "output", "expected_output", "metadata"]


@pytest.mark.parametrize(
    ("output", "operator", "expected", "due"),
    [
        ({"a": [1.0]}, "equals", {"a": [1]}, True),
        (True, "equals", 1, False),
        ("a refund", "contains", "fund", True),
        ([{"a": 1}], "contains", {"a": 1}, True),
        (7, "contains", "7", "assertion_fault"),
        ("a" * 50_000 + "!", "matches", "^(a+)+$", False),
        ("ID-42", "matches", r"ID-\d+", True),
        (42, "matches", "42", "assertion_fault"),
        ({"a": "a" * 50_000 + "!"}, "schema", {"properties": {"a": {"pattern": "^(a+)+$"}}}, False),
        ([1], "schema", {"type": "array"}, True),
        (1, "schema", {"$ref": "urn:elsewhere"}, "assertion_fault"),
        (0.1, "atMost", 0.1, True),
        ("0.1", "lessThan", 0.1, False),
        (2, "greaterThan", 1, True),
        (True, "atLeast", 1, "assertion_fault"),
        ("many", "atLeast", 1, "assertion_fault"),
        (None, "equals", 1, "missing_value"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("negate", [False, True])
def test_an_operator_decides_or_faults_and_a_fault_stays_one_under_negation(output, operator, expected, due, negate):
    criteria = Evaluator.model_validate(assertion("a", "/output", operator, negate, value=expected)).assertion
    try:
        found = assertion_holds(criteria, context(output)) != negate
    except ExecutionError as error:
        found = error.code
    assert found == due


def test_evidence_that_is_not_there_is_an_error_even_for_exists_and_metadata_cannot_stand_in():
    shaped = context("", {"evidence": {"sources": [1]}, "tool_calls": [1]})
    for pointer in ("/evidence/sources", "/tool_calls/0"):
        with pytest.raises(ExecutionError, match="evidence_unavailable"):
            assertion_holds(Evaluator.model_validate(assertion("a", pointer, negate=True)).assertion, shaped)


LABELS = {"type": "categorical", "categories": [{"label": "no", "value": 0}, {"label": "yes", "value": 2}], "passAt": 2}
RISK = {"type": "numeric", "min": 0, "max": 10, "passAtMost": 0.3}


@pytest.mark.parametrize(
    ("score", "given", "due"),
    [
        ({"type": "boolean"}, {"value": True}, ("1", True)),
        ({"type": "boolean"}, {"value": 0.5}, None),
        (RISK, {"value": 0.3}, ("0.3", True)),
        (RISK, {"value": 10}, ("10", False)),
        (RISK, {"value": -1e-9}, None),
        (RISK, {"value": True}, None),
        (LABELS, {"stringValue": "yes"}, ("2", True)),
        (LABELS, {"value": 0, "stringValue": "no"}, ("0", False)),
        (LABELS, {"value": 2, "stringValue": "no"}, None),
        (LABELS, {}, None),
    ],
)
def test_a_measurement_must_satisfy_its_score_definition(score, given, due):
    definition = ScoreDefinition.model_validate({"name": "s", **score})
    try:
        value = value_of(Measurement.model_validate({"disposition": "scored", **given}), definition)
        found = (value, scale_of(definition).passes(value))
    except ExecutionError:
        found = None
    assert found == due


def test_a_field_keeps_256_kib_and_is_cut_between_characters():
    whole = ("\u00e9" * (128 << 10)).encode()
    assert capture.capture_text(whole) == (whole.decode(), True)
    assert capture.capture_text(b"x" + whole) == ("x" + whole.decode()[:-1], False)


def test_an_errors_text_keeps_16384_characters():
    assert len(capture.detail_of(ExecutionError("code", "x" * 16_385), "", False)) == 16_384


def test_a_spans_document_keeps_1_mib():
    fields = dict.fromkeys(["row", "schema_hash", "error", "detail"]) | {
        "dependencies": [],
        "transformed_fields": [],
    }
    fields |= {
        "salt": "",
        "trace_id": "0" * 32,
        "span_id": "0" * 16,
        "call_id": "",
        "resource": CHECK,
        "started_at": TIME,
    }
    span = Span(
        duration_ms=0, arguments='"' * (256 << 10), result="", arguments_complete=True, result_complete=True, **fields
    )
    room = (1 << 20) - len(capture.span_document(span)[1])
    for extra, is_whole in ((0, True), (1, False)):
        result = '"' * (room // 2) + "x" * (room % 2 + extra)
        kept, text = capture.span_document(span.model_copy(update={"result": result}))
        assert (kept.arguments_complete and kept.result_complete, len(text) <= 1 << 20) == (is_whole, True)


STAGES = [
    Stage(evaluator=version_of(Evaluator.model_validate(one), b"", 1), role=role, evidence_from=source)
    for one, role, source in (
        (validator(), "enrichment", "generation"),
        (assertion("reads", "/evidence"), "judge", "enrichment"),
    )
]
PAID = {"row": 0, "stage": 0, "resource": CHECK, "reserved_usd": "1"}


def start(call=1):
    return PaidCallStarted(call=call, settings=1, trace="0" * 32, span="0" * 16, **PAID)


def finish(outcome="answered", cost="1", call=1):
    unknown = dict.fromkeys(["code", "input_tokens", "output_tokens", "duration_ms"])
    return PaidCallFinished(call=call, outcome=outcome, cost_usd=cost, result=OTHER_DIGEST, **PAID, **unknown)


def end(stage=0, value="1", carried=None):
    return ExecutionEnded(
        row=0,
        stage=stage,
        state="scored",
        code=None,
        value=value,
        result=OTHER_DIGEST,
        evidence=OTHER_DIGEST,
        carried=carried,
    )


PUBLISH, DONE = EnrichmentPublished(row=0, stage=0, evidence=OTHER_DIGEST), PassCompleted(status="completed")
HONEST = [start(), finish("not_run", "0"), start(2), finish(call=2), PUBLISH, end(), end(1), DONE]


@pytest.mark.parametrize(
    "bodies",
    [
        [start(), start(2)],
        [start(), finish("unknown"), start(2)],
        [start(), finish("failed", "0")],
        [finish()],
        [PUBLISH],
        [end()],
        [end(carried=Spent(usd="1", calls=1, unpriced=0))],
        [end(1)],
        [start(), finish("failed"), PUBLISH],
        [*HONEST[:5], end(value="2")],
        [*HONEST[:6], end()],
        [*HONEST[:6], DONE],
        [start(), PassCompleted(status="cancelled")],
        [*HONEST, DONE],
    ],
)
def test_a_misplaced_step_of_a_grading_pass_is_refused(bodies):
    author, state = EventAuthor(HOST, "default", "pass/" + "0" * 32, "0" * 32, OTHER_DIGEST), None
    for body in [PassPlanned(stages=STAGES, rows=1, sample=None, carried_from=None), *bodies[:-1]]:
        state = work.evolve(state, author.sign(body, None, TIME))
    with pytest.raises(RefusedError) as refused:
        work.evolve(state, author.sign(bodies[-1], None, TIME))
    assert refused.value.code == "illegal_transition"
