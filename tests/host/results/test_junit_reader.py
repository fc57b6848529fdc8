"""JUnit XML, as pytest 9, Vitest 3, jest-junit, Node 20 and gotestsum wrote it, with stack traces shortened."""

import json

import pytest

from evalledger_host.results.junit import elements
from tests.host.results.support import read, read_with_answers, refusal
from tests.support.paths import REPOSITORY, write
from tests.support.records import counts, exit_status_cause

FIXTURES = REPOSITORY / "tests/fixtures/results/junit"
PYTEST = FIXTURES / "pytest.xml"

OUTCOMES = {
    "pytest": {
        "test_agent::test_capital": "passed",
        "test_agent::test_wrong": "failed",
        "test_agent::test_judge": "errored",
        "test_agent::test_setup": "errored",
        "test_agent::test_teardown": "errored",
        "test_agent::test_wrong_and_leaky": "failed",
        "test_agent::test_skipped": "unscored",
        "test_agent::test_known": "unscored",
        "test_agent::test_flaky": "errored",
        "test_agent::test_parts": "failed",
    },
    "vitest": {
        "v/agent.test.mjs::agent > knows the capital": "passed",
        "v/agent.test.mjs::agent > is wrong": "failed",
        "v/agent.test.mjs::agent > asks a judge": "errored",
        "v/agent.test.mjs::agent > needs a key": "unscored",
        "v/agent.test.mjs::agent > is polite": "unscored",
        "v/agent.test.mjs::agent > in French > knows the capital": "passed",
        "v/agent.test.mjs::database > finds an order": "unscored",
        "v/agent.test.mjs::database": "failed",
        "v/broken.test.mjs": "failed",
    },
    "jest": {
        "agent knows the capital": "passed",
        "agent is wrong": "failed",
        "agent asks a judge": "errored",
        "agent needs a key": "unscored",
        "agent is polite": "passed",
        "agent in French knows the capital": "passed",
        "agent::database finds an order": "failed",
        "jest tests (suite)": "unscored",
    },
    "node": {
        "agent::test::knows the capital": "passed",
        "agent::test::is wrong": "failed",
        "agent::test::asks a judge": "errored",
        "agent::test::needs a key": "unscored",
        "agent::test::is polite": "unscored",
        "agent::in French::test::knows the capital": "passed",
        "database::test::finds an order": "errored",
    },
    "gotestsum": {
        "agent::TestWrong/French": "failed",
        "agent::TestWrong": "failed",
        "agent::TestKey": "unscored",
        "agent::TestCapital": "passed",
        "the whole file (suite)": "errored",
    },
}


def outcomes(*paths):
    return [(json.loads(answer)["label"], row.outcome) for row, answer in read_with_answers(*paths)[1]]


def report(inside, totals="", name="report.xml"):
    return write(name, f'<testsuite name="Agent" {totals}>{inside}</testsuite>')


@pytest.mark.parametrize("tool", OUTCOMES)
def test_each_tools_file_gives_one_row_a_test_and_no_plan(tool):
    assert outcomes(FIXTURES / f"{tool}.xml") == list(OUTCOMES[tool].items())
    assert read(FIXTURES / f"{tool}.xml")[0].planned is None


def test_properties_become_the_input_the_output_scores_and_metadata():
    (row, answer), (_, wrong), *_ = read_with_answers(PYTEST)[1]
    saved = [json.loads(answer)[key] for key in ("input", "output", "expected_output", "metadata")]
    assert saved == ["Capital of France?", "Paris", "Paris", {"category": "geography"}]
    scores = {name: (score.value, score.passed) for name, score in row.scores.items()}
    assert scores == {"relevance": ("0.9", None), "polite": ("1", True), "brevity": ("0.5", None)}
    assert "'Lyon' == 'Paris'" in json.loads(wrong)["detail"]


@pytest.mark.parametrize(
    ("properties", "value"),
    [
        ({"Scores": '{"a": true}'}, "1"),
        ({"scores": "{'a': np.float64(-0.5)}"}, "-0.5"),
        ({"a": " 1e-2 "}, "0.01"),
        ({"a": "nan"}, None),
        ({"scores": '{"a": null}'}, None),
        ({"scores": "{'a': 'timeout'}"}, None),
        ({"scores": "{'a': 1}", "a": "None"}, None),
    ],
)
def test_a_score_that_is_no_number_is_unknown_and_leaves_a_passing_test_unscored(properties, value):
    inside = "".join(f'<property name="{name}">{text}</property>' for name, text in properties.items())
    (row,) = read(report(f'<testcase name="a"><properties>{inside}</properties></testcase>'))[1]
    assert (row.scores["a"].value, row.outcome) == (value, "passed" if value else "unscored")


@pytest.mark.parametrize(
    ("attributes", "inside", "outcome"),
    [
        ("", '<flakyFailure type="java.lang.AssertionError"><stackTrace>no</stackTrace></flakyFailure>', "failed"),
        ("", '<flakyError type="java.net.ConnectException"/>', "errored"),
        ("", '<failure type="org.opentest4j.AssertionFailedError"/><rerunFailure/><rerunError/>', "failed"),
        ("", '<failure type="java.net.ConnectException"/>', "errored"),
        ("", "<skipped/><error/>", "errored"),
        ("", "<Failure/>", "failed"),
        ("", "<system-out>&lt;failure/&gt;</system-out>", "passed"),
        ('status="notrun"', "", "unscored"),
        ('status="run" result="suppressed"', "", "unscored"),
        ('xmlns:j="junit"', "<j:failure/>", "failed"),
        ('Status="FAIL"', "", "failed"),
        ('status="run" result="completed"', "", "passed"),
    ],
)
def test_every_mark_on_a_test_counts(attributes, inside, outcome):
    file = report(f'<testcase classname="Agent" name="a" {attributes}>{inside}</testcase>')
    assert outcomes(file) == [("Agent::a", outcome)]


@pytest.mark.parametrize(
    ("totals", "inside", "outcome"),
    [
        ('errors="1"', "", "errored"),
        ('skipped="2"', "", "unscored"),
        ('disabled="1"', "", "unscored"),
        ("", '<error message="no key"/>', "errored"),
    ],
)
def test_trouble_that_only_a_suite_shows_is_one_row(totals, inside, outcome):
    suite = f'<testsuite name="inner" {totals}><testcase name="a"/>{inside}</testsuite>'
    assert outcomes(report(suite, totals)) == [("Agent::inner::a", "passed"), ("Agent::inner (suite)", outcome)]


def test_an_interrupted_pytest_run_did_not_succeed_though_its_totals_look_whole():
    results, rows = read(FIXTURES / "pytest-interrupted.xml")
    assert (results.status, [row.outcome for row in rows]) == ("cancelled", ["passed", "errored"])


def test_pytests_entries_for_one_test_are_one_row_wherever_they_are():
    entries = '<testcase name="a"/><testcase name="b"/><testcase name="a"/>'
    file = write("report.xml", f'<testsuite name="pytest">{entries}</testsuite>')
    assert outcomes(file) == [("a", "errored"), ("b", "passed")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    text = "\n" + (FIXTURES / "node.xml").read_text()
    file = write("saved.xml", "")
    file.write_bytes(text.replace("\n", "\r\n\r\n").encode(encoding))
    assert outcomes(file) == list(OUTCOMES["node"].items())


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (PYTEST.read_text()[:1500], "truncated_result", "cut off"),
        ('<testsuites><testsuite><testcase name="a"/></testsuite>', "truncated_result", "cut off"),
        ('<!DOCTYPE testsuite [<!ENTITY a "b">]><testsuite name="&a;"/>', "malformed_result", "DOCTYPE"),
        ('<testsuite name="&a;"/>', "malformed_result", "undefined entity"),
        ("<testsuite>" * 101, "malformed_result", "nested more than 100"),
        ("<testsuite/><testsuite/>", "malformed_result", "as its tool wrote it"),
        ('<testsuite><testcase name="a"><testcase/></testcase></testsuite>', "malformed_result", "only a suite"),
        ('<testsuites name="promptfoo"><testsuite/></testsuites>', "unrecognised_result", "Promptfoo's JUnit"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_its_cause(text, code, words):
    error = refusal(write("bad.xml", text))
    assert (error.code, words in error.message) == (code, True)


def test_only_captured_output_may_pass_the_limit_on_an_element(monkeypatch):
    monkeypatch.setattr(elements, "MAX_ELEMENT_CHARS", 300_000)
    text = "x" * 900_000
    assert outcomes(report(f'<testcase name="a"><system-out>{text}</system-out></testcase>'))[0][1] == "passed"
    assert refusal(report(f'<testcase name="a"><failure>{text}</failure></testcase>')).code == "too_large"
    assert refusal(report(f'<testcase name="{text}"/>')).code == "too_large"


def test_the_files_of_one_run_pass_only_against_a_stated_number_and_never_twice(embedded):
    files = [report(f'<testcase name="{name}"/>', 'tests="1"', f"{name}.xml") for name in "ab"]
    assert exit_status_cause(embedded("import", *files, "--bundle-only", "--out", "unplanned"))[0] == 3
    short = embedded("import", *files, "--expect-cases", "3", "--bundle-only", "--out", "short")
    assert (exit_status_cause(short)[0], counts(short)) == (3, {"planned": 3, "passed": 2, "missing": 1})
    whole = embedded("import", *files, "--expect-cases", "2", "--bundle-only", "--out", "whole")
    assert (exit_status_cause(whole)[0], embedded("verify", "whole").data["counts"]) == (0, whole.data["counts"])
    assert refusal(files[0], report('<testcase name="a"/>', name="again.xml")).code == "duplicate_result"
