"""A pointer never finds "nothing" in a value that it cannot read, and `parseJson` reads text that holds JSON."""

import json

import pytest

from evalledger_kernel.grading.assertions import assertion_holds
from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.evaluator_checks import evaluator_bytes
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.evaluators import Evaluator
from evalledger_schemas.rows import SavedAnswer
from tests.support.grading_driver import assertion, judge, plan, validator
from tests.support.paths import write

LEAK, CLEAN = '{"ssn": "123-45"}', '{"name": "Ada"}'
OUTPUT = ["/output"]
NO_SSN = """
id: no-ssn
score: {name: no-ssn, type: boolean}
assertion: {pointer: /output/ssn, operator: exists, negate: true, parseJson: [/output]}
"""


def outcome(output, pointer, operator, expected, parse_json, negate):
    """Gives the truth before negation, or the error's code."""
    document = assertion("a", pointer, operator, negate, **expected)
    document["assertion"]["parseJson"] = parse_json
    rest = {"label": "", "variant": "", "input": "in", "metadata": None, "score_names": {}, "detail": None}
    answer = SavedAnswer(format=1, salt="", output=output, expected_output='{"a": [1]}', **rest)
    try:
        return assertion_holds(Evaluator.model_validate(document).assertion, AnswerContext(answer)) != negate
    except ExecutionError as error:
        return error.code


@pytest.mark.parametrize(
    ("output", "pointer", "operator", "expected", "parse_json", "due"),
    [
        (LEAK, "/output/ssn", "exists", {}, [], "missing_value"),
        ("prose", "/output/0", "exists", {}, [], "missing_value"),
        (7, "/output/ssn", "exists", {}, [], "missing_value"),
        (False, "/output/ssn", "exists", {}, [], "missing_value"),
        ({"user": None}, "/output/user/ssn", "exists", {}, [], "missing_value"),
        ({"user": LEAK}, "/output/user/ssn", "exists", {}, [], "missing_value"),
        ([{"ssn": 1}], "/output/ssn", "exists", {}, [], "missing_value"),
        (None, "/output/ssn", "exists", {}, [], "missing_value"),
        (LEAK, "/output/ssn", "contains", {"value": "123"}, [], "missing_value"),
        ([1], "/output", "equals", {"fromPointer": "/expected_output/a"}, [], "missing_value"),
        (LEAK, "/output", "equals", {"value": {"ssn": "123-45"}}, [], "assertion_fault"),
        ({"a": [1]}, "/output", "equals", {"fromPointer": "/expected_output"}, [], "assertion_fault"),
        (CLEAN, "/output", "schema", {"value": {"required": ["ssn"]}}, [], "assertion_fault"),
        (LEAK, "/output", "schema", {"value": {"type": "object"}}, [], "assertion_fault"),
        (LEAK, "/output", "schema", {"value": {"type": "string"}}, [], True),
        (LEAK, "/output", "equals", {"value": LEAK}, [], True),
        (LEAK, "/output", "contains", {"value": "ssn"}, [], True),
        ({}, "/output/user/ssn", "exists", {}, [], False),
        ([], "/output/0/ssn", "exists", {}, [], False),
        ("x", "/metadata/ssn", "exists", {}, [], False),
        (None, "/output", "exists", {}, [], False),
        (LEAK, "/output/ssn", "exists", {}, OUTPUT, True),
        (CLEAN, "/output/ssn", "exists", {}, OUTPUT, False),
        ({"ssn": 1}, "/output/ssn", "exists", {}, OUTPUT, True),
        (CLEAN, "/output/name", "equals", {"value": "Ada"}, OUTPUT, True),
        (CLEAN, "/output", "schema", {"value": {"required": ["ssn"]}}, OUTPUT, False),
        ('{"a":[1.0]}', "/output", "equals", {"fromPointer": "/expected_output"}, [*OUTPUT, "/expected_output"], True),
        (json.dumps({"a/b": LEAK}), "/output/a~1b/ssn", "exists", {}, [*OUTPUT, "/output/a~1b"], True),
        (json.dumps({"a": LEAK}), "/output/a/ssn", "exists", {}, OUTPUT, "missing_value"),
        (json.dumps(LEAK), "/output/ssn", "exists", {}, OUTPUT, "missing_value"),
        ("null", "/output/ssn", "exists", {}, OUTPUT, "missing_value"),
        (None, "/output", "exists", {}, OUTPUT, "missing_value"),
        ("prose", "/output", "exists", {}, OUTPUT, "invalid_json"),
        *(
            (text, "/output/ssn", "exists", {}, OUTPUT, "invalid_json")
            for text in ("", LEAK[:-1], f"```json\n{LEAK}\n```", '{"a": 1, "a": 2}', '{"a": NaN}', "[" * 100_000)
        ),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("negate", [False, True])
def test_an_assertion_decides_only_what_it_can_read(output, pointer, operator, expected, parse_json, due, negate):
    assert outcome(output, pointer, operator, expected, parse_json, negate) == due


def test_an_evaluator_without_the_option_is_stored_as_before():
    assert evaluator_bytes(Evaluator.model_validate(assertion("a", "/output/ssn", negate=True))) == (
        b'{"assertion":{"negate":true,"operator":"exists","pointer":"/output/ssn"},'
        b'"id":"a","score":{"name":"a","type":"boolean"}}'
    )


@pytest.mark.slow
def test_a_negated_exists_on_json_text_is_no_pass_until_the_text_is_read(grading_driver, cli):
    grading_driver.save(assertion("no-ssn", "/output/ssn", negate=True))
    assert cli("evaluator", "import", write("no-ssn.yaml", NO_SSN)).exit == 0
    grading_driver.answers(LEAK, CLEAN, "I cannot say.")
    grading_driver.grade(plan("no-ssn@1"))
    assert grading_driver.outcomes() == ["missing_value"] * 3
    assert "`parseJson: [/output]`" in json.dumps(grading_driver.evidence(0, "no-ssn"))
    assert grading_driver.gate({"passRate": {"score": "no-ssn", "min": 1}}).exit == 3
    grading_driver.grade(plan("no-ssn@2"))
    assert grading_driver.outcomes() == ["0", "1", "invalid_json"]


@pytest.mark.parametrize("place", ["/outpu", "/input", "/output/ssn/more", '""'])
def test_a_place_that_the_assertion_never_reaches_is_refused(cli, place):
    refused = cli("evaluator", "import", write("no-ssn.yaml", NO_SSN.replace("[/output]", f"[{place}]")))
    assert (refused.exit, "`parseJson` names" in refused.error["message"]) == (2, True)


def test_a_tool_is_not_called_without_an_argument_whose_pointer_goes_into_text(grading_driver, tool):
    grading_driver.save(
        validator(arguments={"answer": {"fromPointer": "/output"}, "extra": {"fromPointer": "/output/ssn"}})
    )
    grading_driver.answers(LEAK)
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), tool.calls) == (["missing_value"], [])


@pytest.fixture
def grade_by_the_old_rule(grading_driver, monkeypatch):
    """Grades as earlier releases did, for which a pointer into text found nothing."""

    def grade(document):
        with monkeypatch.context() as earlier:
            earlier.setattr("evalledger_kernel.grading.context.can_hold", lambda value, step: True)
            return grading_driver.grade(document)["passId"]

    return grade


@pytest.mark.slow
def test_an_assertions_result_under_the_old_rule_is_not_carried_over(grading_driver, grade_by_the_old_rule):
    grading_driver.save(assertion("no-ssn", "/output/ssn", negate=True))
    grading_driver.answers(LEAK, {"output": {"name": "Ada"}})
    earlier = grade_by_the_old_rule(plan("no-ssn"))
    assert grading_driver.outcomes() == ["1", "1"]
    grading_driver.grade(plan("no-ssn"), "--carry-over", earlier)
    assert (grading_driver.outcomes(), grading_driver.is_sound()) == (["missing_value", "1"], True)


@pytest.mark.slow
def test_a_tools_result_under_the_old_rule_is_not_carried_over_nor_what_was_judged_from_it(
    grading_driver, tool, grade_by_the_old_rule
):
    arguments = {"answer": {"fromPointer": "/input"}, "extra": {"fromPointer": "/output/ssn"}}
    grading_driver.save(validator(arguments=arguments), judge(template="{{evidence}}"))
    grading_driver.answers(LEAK, {"output": {"name": "Ada"}})
    whole = plan(enrichment="sources", dependents=["judge"])
    earlier = grade_by_the_old_rule(whole)
    assert grading_driver.outcomes() == ["1"] * 4
    grading_driver.grade(whole, "--carry-over", earlier)
    assert grading_driver.outcomes() == ["missing_value", "enrichment_unavailable", "1", "1"]
    assert (len(tool.calls), len(grading_driver.model.seen), grading_driver.is_sound()) == (2, 2, True)
