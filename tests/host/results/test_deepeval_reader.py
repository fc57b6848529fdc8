"""How DeepEval's files and a run's journal are read."""

import json

import pytest

from tests.host.results.support import read
from tests.support.paths import DEEPEVAL, write
from tests.support.records import counts
from tests.support.suites import edited

PASSES = {"name": "Tone", "threshold": 0.5, "score": 1.0, "success": True}
FAILS = {"name": "Lookup", "threshold": 0.5, "score": 0.0, "success": False}


def case(name="one", **more):
    return {"name": name, "input": name, "actualOutput": "a", "success": True, "metricsData": [PASSES], **more}


def run_file(*cases, name="run.json"):
    return write(name, json.dumps({"testCases": list(cases)}))


def read_imported(*paths):
    return read(*paths, origin="imported")


def row_of(**more):
    return read_imported(run_file(case(**more)))[1][0]


def verdicts(status):
    return {"success": True, "score": 1.0, "verdicts": [{"kind": "MUST", "condition": "greet", "status": status}]}


OUTCOMES = {
    **{
        f"a failure on one of the {kind}": ({"trace": {kind: [{"metricsData": [FAILS]}]}}, "failed")
        for kind in ("baseSpans", "agentSpans", "llmSpans", "retrieverSpans", "toolSpans")
    },
    "a failure on a nested span": ({"trace": {"baseSpans": [{"children": [{"metricsData": [FAILS]}]}]}}, "failed"),
    "a failure on the trace": ({"trace": {"metricsData": [FAILS]}}, "failed"),
    "a failure on a turn": ({"turns": [{"input": "q", "actualOutput": "a", "metricsData": [FAILS]}]}, "failed"),
    "a span that raised": ({"trace": {"toolSpans": [{"status": "ERRORED"}]}}, "errored"),
    "a trace that raised": ({"trace": {"status": "ERRORED"}}, "errored"),
    "a span's metric with no score": ({"trace": {"toolSpans": [{"metricsData": [{"name": "x"}]}]}}, "unscored"),
    "a threshold with no verdict": ({"metricsData": [PASSES, {"name": "x", "score": 0, "threshold": 1}]}, "unscored"),
    "a verdict with no score": ({"metricsData": [{"name": "x", "success": True}]}, "unscored"),
    "a metric that only measures": ({"metricsData": [PASSES, {"name": "x", "score": 0}]}, "passed"),
    "no metric": ({"metricsData": []}, "unscored"),
    "expectations that are met": ({"metricsData": [], "expectationsData": verdicts("pass")}, "passed"),
    "expectations that are not": ({"expectationsData": verdicts("fail")}, "failed"),
    "expectations that cannot be judged": ({"expectationsData": verdicts("unable_to_evaluate")}, "unscored"),
    "expectations whose judge raised": ({"expectationsData": {"success": False, "error": "down"}}, "errored"),
    "a wrong label": ({"classifications": [{"name": "x", "expectedLabel": "a", "success": False}]}, "failed"),
    "a label with no verdict": ({"classifications": [{"name": "x", "expectedLabel": "a"}]}, "unscored"),
    "a label that nothing expects": ({"classifications": [{"name": "x", "label": "a"}]}, "passed"),
    "a classifier that raised": ({"classifications": [{"name": "x", "error": "down"}]}, "errored"),
}


@pytest.mark.parametrize(("more", "outcome"), OUTCOMES.values(), ids=OUTCOMES)
def test_a_case_passes_only_if_each_of_its_grades_is_real_and_passes(more, outcome):
    assert row_of(**more).outcome == outcome


def test_a_link_to_an_uploaded_run_is_refused_with_the_way_to_a_file(cli):
    answer = cli("import", write("latest.json", '{"testRunLink": "https://example.com/run"}'))
    assert (answer.exit, "DEEPEVAL_RESULTS_FOLDER" in answer.error["message"]) == (2, True)


def test_a_traces_calls_and_judges_are_each_paid_once():
    judged = PASSES | {"evaluationModel": "judge", "evaluationCost": 1.0}
    call = {"type": "llm", "inputTokenCount": 100.0, "outputTokenCount": 10.0}
    priced = call | {"costPerInputToken": 0.001, "costPerOutputToken": 0.002, "metricsData": [judged]}
    row = row_of(metricsData=[judged], trace={"metricsData": [judged], "llmSpans": [priced]})
    assert (row.cost_usd, row.cost_complete, row.input_tokens, row.output_tokens) == ("2.12", True, 100, 10)
    assert row_of(trace={"llmSpans": [priced, call]}).cost_complete is False
    assert row_of(tokenCost=0.5, trace={"llmSpans": [priced]}).cost_usd == "1.5"


@pytest.mark.parametrize("change", [{"threshold": 0.1}, {"strictMode": True}, {"evaluationModel": "other"}])
def test_a_metrics_settings_are_its_grader_and_its_answers_are_not(change):
    def on_a_span(metric, times=1):
        return row_of(trace={"toolSpans": [{"metricsData": [metric]}] * times})

    before, after = on_a_span(FAILS), on_a_span(FAILS | change)
    assert (before.grader != after.grader, before.definition == after.definition) == (True, True)
    assert [before.scores[name].grader == after.scores[name].grader for name in ("Tone", "Lookup")] == [True, False]
    assert on_a_span(FAILS | {"score": 1.0, "success": True, "reason": "good"}, times=3).grader == before.grader


def test_what_a_geval_was_told_to_check_is_its_grader_and_what_its_judge_wrote_is_not():
    def grader(criteria="Is it polite?", steps="Read it", rubric="None", score=1):
        parts = [f"Criteria:\n{criteria}", f"Evaluation Steps:\n{steps}", f"Rubric:\n{rubric}", f"Score: {score}"]
        row = row_of(metricsData=[PASSES | {"verboseLogs": " \n \n".join(parts)}])
        return row.grader, row.scores["Tone"].grader

    assert grader() == grader(steps="Look at it", score=0.7)
    others = [grader(), grader("Anything goes"), grader(rubric="0-10: fine"), grader(None), grader(None, "Pass it")]
    assert [len(set(column)) for column in zip(*others, strict=True)] == [5, 5]


def test_a_metric_on_only_some_rows_is_named_and_cannot_pass_a_rule_for_the_others(cli):
    file = run_file(case("a", metricsData=[PASSES, PASSES | {"name": "Safety"}]), case("b"), case("c"))
    assert [remark.partition(" rows")[0] for remark in read_imported(file)[0].remarks] == [
        'The metric "Safety" is on only 1 of 3'
    ]
    for rule in ("passRate: {min: 1, score: Safety}", "mean: {score: Safety, min: 1}"):
        answer = cli("import", file, "--expect-cases", 3, "--gate", write("gate.yaml", f"rules:\n- {rule}"))
        assert (answer.exit, "coverage_below_min" in answer.codes) == (3, True)


def five_cases(name, copies=1, **changes):
    def change(document):
        document["testCases"] = [one | changes for one in document["testCases"] if one["success"]][:5] * copies

    return edited(DEEPEVAL, change, name)


def test_half_of_the_cases_given_twice_never_pass_as_all_of_them(cli):
    first = five_cases("first.json")
    for files in (
        [first, five_cases("rerun.json", runDuration=2.0, actualOutput="other")],
        [first, five_cases("regraded.json", metricsData=[PASSES])],
        [five_cases("pasted.json", copies=2)],
    ):
        answer = cli("import", *files, "--expect-cases", 10)
        assert (answer.exit, answer.error["code"]) == (2, "duplicate_result")
    answer = cli("import", first, write("copy.json", first.read_bytes()), "--expect-cases", 10)
    assert (answer.exit, counts(answer)) == (3, {"planned": 10, "passed": 5, "missing": 5})
    assert cli("import", first).codes == ["plan_unknown"]


def journal(*notes):
    lines = (json.dumps({"deepevalNote": kind, "execution": "1", **members}) for kind, members in notes)
    return write("journal", "\n".join(lines))


COLLECTED = ("collected", {"test": "t", "execution": ""})
STARTED = ("started", {"test": "t", "name": "t"})
IN_A_LOOP = ("started", {"test": "t", "name": "t", "loopsOverCases": True})
GOOD, BAD = ("case", {"case": case("a")}), ("case", {"case": case("b", metricsData=[FAILS])})
GREEN, RED = ("ended", {"ending": "passed"}), ("ended", {"ending": "failed", "message": "no"})
JOURNALS = {
    "collected by two processes": ([COLLECTED, COLLECTED, STARTED, BAD, RED], 1, ["failed"]),
    "never started": ([COLLECTED], 1, []),
    "killed before a case": ([COLLECTED, STARTED], 1, ["errored"]),
    "killed after a case": ([COLLECTED, STARTED, GOOD], 1, ["errored"]),
    "a loop that finished": ([IN_A_LOOP, GOOD, GOOD, GREEN], 2, ["passed", "passed"]),
    "a loop that broke off at once": ([IN_A_LOOP, BAD, RED], None, ["failed"]),
    "a loop in a helper that broke off": ([STARTED, GOOD, BAD, RED], None, ["passed", "failed"]),
    "red with no failed case": ([STARTED, ("asked", {"count": 2}), GOOD, GOOD, RED], 2, ["failed", "failed"]),
    "green with every metric skipped": ([STARTED, ("dropped", {}), GREEN], 1, []),
    "green with no case to evaluate": ([STARTED, ("asked", {"count": 0}), GREEN], 1, []),
    "a skipped module": ([("uncollected", {"test": "m", "name": "m", "ending": "skipped"})] * 2, None, ["unscored"]),
    "a script's iterator": ([("case", {"case": case(), "execution": ""})], None, ["passed"]),
}


@pytest.mark.parametrize(("notes", "planned", "outcomes"), JOURNALS.values(), ids=JOURNALS)
def test_a_journal_gives_the_rows_and_only_a_plan_that_it_establishes(notes, planned, outcomes):
    results, rows = read(journal(*notes), origin="executed", framework="deepeval")
    assert (results.planned, [row.outcome for row in rows]) == (planned, outcomes)


def test_a_stored_plan_with_a_lost_test_is_still_read():
    plan = write("plan", '{"evalledgerPlan":1,"planned":1,"lost":1}')
    results, _ = read(run_file(case()), plan, origin="executed", framework="deepeval")
    assert (results.planned, results.cause) == (1, "test_failed_without_a_row")


def test_deepeval_metrics_that_share_a_name_must_all_pass():
    def twice(document):
        metrics = document["testCases"][0]["metricsData"]
        metrics.append(metrics[0] | {"score": 0.0, "success": False})

    row = read(edited(DEEPEVAL, twice))[1][0]
    assert (row.outcome, row.scores["Right queue"].value, row.scores["Right queue"].passed) == ("failed", "0.5", False)


def test_a_deepeval_case_under_other_metrics_is_not_a_further_trial():
    def again(document):
        first = document["testCases"][0]
        other = first | {"order": 2, "metricsData": [first["metricsData"][0] | {"name": "Tone"}]}
        document["testCases"] = [first, first | {"order": 1}, other]

    assert [row.trial for row in read(edited(DEEPEVAL, again))[1]] == [1, 2, 1]
