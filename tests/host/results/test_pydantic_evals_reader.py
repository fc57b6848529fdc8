"""Reads reports of pydantic-evals 2.85.0 and 1.0.1. Australia is wrong, the judge raised on Peru, the task on Chad."""

import json

import pytest

from evalledger_host.results.run_results import framework_of
from tests.host.results.support import hashed, read, read_with_answers, refusal
from tests.support.paths import FIXTURES, write

REPORTS = FIXTURES / "results" / "pydantic_evals"
REPORT = REPORTS / "report.json"


@pytest.fixture
def report():
    return json.loads(REPORT.read_text())


def rows_of(report, **settings):
    return read(write("report.json", json.dumps(report)), **settings)[1]


def test_a_task_or_an_evaluator_that_raised_makes_its_row_errored():
    results, pairs = read_with_answers(REPORT)
    details = [json.loads(answer)["detail"] for _, answer in pairs]

    assert [row.outcome for row, _ in pairs] == ["passed", "failed", "errored", "errored"]
    assert "LLMJudge: It is the wrong city." in details[1]
    assert all("the model refused the request" in detail for detail in details[2:])
    assert (results.status, results.planned) == ("succeeded", None)


def test_a_row_has_its_tokens_cost_latency_and_metadata():
    row, answer = read_with_answers(REPORT)[1][0]
    metadata = json.loads(answer)["metadata"]

    assert (row.input_tokens, row.output_tokens, row.latency_ms, row.cost_usd) == (12, 3, 559, "0.002")
    assert (metadata["topic"], metadata["labels"]) == ("capitals", {"tone": "plain"})


def test_the_cost_is_complete_only_if_no_judge_was_called():
    assert not read(REPORT)[1][0].cost_complete
    assert read(REPORTS / "repeated.json")[1][0].cost_complete


@pytest.mark.parametrize(
    ("settings", "outcomes", "passed"),
    [
        ({}, ["passed", "failed"], None),
        ({"pass_at": "0.9"}, ["failed", "failed"], False),
        ({"scorer": "brevity", "pass_at": "0.6"}, ["passed", "passed"], True),
        ({"scorer": "absent"}, ["unscored", "unscored"], None),
    ],
)
def test_a_numeric_score_decides_only_when_it_is_named_or_has_a_pass_mark(settings, outcomes, passed):
    rows = read(REPORT, **settings)[1]

    assert [row.outcome for row in rows] == [*outcomes, "errored", "errored"]
    assert (rows[0].scores["brevity"].value, rows[0].scores["brevity"].passed) == ("0.8", passed)


def test_a_case_without_assertions_is_unscored(report):
    report["cases"][0]["assertions"] = {}

    assert rows_of(report)[0].outcome == "unscored"


def test_a_score_that_is_not_a_number_keeps_its_row_from_passing(report):
    report["cases"][0]["scores"]["brevity"]["value"] = float("nan")

    assert rows_of(report)[0].outcome == "unscored"


def test_repeats_are_trials_of_the_case_that_a_single_run_has():
    once, repeated = read(REPORT)[1], read(REPORTS / "repeated.json")[1]

    assert [(row.case, row.definition, row.twin, row.trial) for row in repeated] == [
        (row.case, row.definition, 1, trial) for row in (once[0], once[3]) for trial in (1, 2)
    ]


def test_a_case_without_a_name_is_known_by_its_input_and_not_its_position():
    report = json.loads((REPORTS / "unnamed.json").read_text())
    before = rows_of(report)
    report["cases"][0]["name"], report["cases"][1]["name"] = "Case 2", "Case 1"

    assert [row.outcome for row in before] == ["passed", "failed", "passed", "errored"]
    assert rows_of(report) == before


def test_another_rubric_is_another_grader(report):
    before = rows_of(report)[0]
    report["cases"][0]["assertions"]["LLMJudge"]["source"]["arguments"]["rubric"] = "Says anything"

    assert rows_of(report)[0].grader != before.grader


def test_a_report_evaluator_that_raised_keeps_the_run_from_succeeding(report):
    report["report_evaluator_failures"] = [{"name": "Accuracy", "error_message": "KeyError: 'label'"}]
    results, _ = read(write("report.json", json.dumps(report)))

    assert results.status == "runner_error"
    assert "Accuracy raised KeyError" in results.explanation


def test_a_report_in_which_every_task_raised_is_recognised(report):
    assert [row.outcome for row in rows_of({"name": "answer", "cases": [], "failures": report["failures"]})] == [
        "errored"
    ]


def test_a_byte_order_mark_and_crlf_make_no_difference():
    assert read(write("saved.json", "\ufeff" + REPORT.read_text().replace("\n", "\r\n")))[1] == read(REPORT)[1]


def test_saved_answers_with_a_column_of_cases_are_not_taken_for_a_report():
    path = write("answers.jsonl", '{"name": "one", "cases": [{"inputs": 1}], "input": "a", "output": "b"}\n')

    assert framework_of([hashed(path)]) == "dataset"


def test_a_case_that_is_given_twice_is_refused(report):
    report["cases"].append(report["cases"][0])

    assert refusal(write("report.json", json.dumps(report))).code == "duplicate_result"


def test_a_report_that_is_cut_off_before_its_failures_is_refused():
    assert refusal(write("cut.json", REPORT.read_text().partition('"failures"')[0])).code == "truncated_result"


def test_a_score_on_a_larger_scale_does_not_pass_a_mark_below_one(report):
    report["cases"][0]["scores"]["brevity"]["value"] = 2

    assert rows_of(report, pass_at="0.8")[0].outcome == "unscored"
