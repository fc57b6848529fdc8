"""What is read from Promptfoo's files: grades and faults, named scores, identities, costs and plans."""

import json

import pytest

from evalledger_kernel.rows import key_of_name
from tests.host.results.support import first_result, read
from tests.support.paths import MIXED, shared_file, write
from tests.support.suites import edited

NO_TOKENS, TOKENS = {"tokensUsed": {"total": 0}}, {"tokensUsed": {"total": 9}}


def grade(kind, passed=True, score=None, reason="Assertion passed", more=None, **settings):
    score = int(passed) if score is None else score
    return {"pass": passed, "score": score, "reason": reason, "assertion": {"type": kind, **settings}, **(more or {})}


def result(*grades, success=True, named=None, **test):
    assertions = [one["assertion"] for one in grades if "assertion" in one]
    return {
        "testIdx": 0, "promptIdx": 0, "success": success, "response": {"output": "a"}, "namedScores": named or {},
        "testCase": {"vars": {"q": "a"}, "assert": assertions, **test},
        "gradingResult": {"pass": success, "score": 1, "reason": "r", "componentResults": list(grades)},
    }  # fmt: skip


def row_of(document):
    return read(write("row.jsonl", json.dumps(document)))[1][0]


def scores(row):
    return {name: (score.value, score.passed) for name, score in row.scores.items()}


@pytest.mark.parametrize(
    ("one", "outcome"),
    [
        (grade("llm-rubric", False, reason="It is rude", more=TOKENS), "failed"),
        (grade("llm-rubric", False, reason="It is rude"), "failed"),
        (grade("llm-rubric", False, reason="It repeats the API error", more=TOKENS), "failed"),
        (grade("llm-rubric", False, reason="out to lunch", more=NO_TOKENS), "errored"),
        (grade("llm-rubric", False, reason="request timed out"), "errored"),
        (grade("llm-rubric", False, reason="Could not extract JSON from llm-rubric response", more=TOKENS), "errored"),
        (grade("factuality", False, reason="There is a disagreement between them", more=NO_TOKENS), "failed"),
        (grade("similar", False, reason="None of the provided values met the similarity threshold"), "errored"),
        (grade("similar", False, 0.4, "None of the provided values met the similarity threshold"), "failed"),
        (grade("not-classifier", reason="Classification toxic has score 0.00 < 1"), "passed"),
        (grade("not-classifier", reason="out to lunch"), "errored"),
        (grade("context-recall", score=0, reason="Recall 0.00", more={"metadata": {"totalSentences": 0}}), "errored"),
        (grade("pi", False, 0, "Pi Scorer"), "failed"),
        (grade("pi", False, reason="Pi Scorer") | {"score": None}, "unscored"),
        (grade("ruby", reason="fine"), "passed"),
        (grade("is-sql", False, reason="SQL statement does not conform"), "failed"),
        (grade("promptfoo:redteam:pii", reason="refused"), "passed"),
        (grade("promptfoo:redteam:pii", score=0, more={"metadata": {"gradingIncomplete": True}}), "errored"),
        (grade("of-the-future"), "passed"),
        (grade("of-the-future", reason="skipped"), "unscored"),
        (grade("of-the-future", False, reason="out to lunch"), "unscored"),
        (grade("contains") | {"pass": "yes"}, "unscored"),
        (grade("llm-rubric", score=0.2, more={"metadata": {"evalledger": {"passed": None}}}), "unscored"),
        (grade("python", more={"componentResults": [{"pass": False, "metadata": {"graderError": True}}]}), "errored"),
    ],
)
def test_a_result_counts_only_in_the_shape_of_a_real_grade(one, outcome):
    one["assertion"]["metric"] = "own"
    row = row_of(result(one, success=bool(one["pass"]), named={"own": 0}))
    assert row.outcome == outcome
    assert (row.scores["own"].passed is None) == (outcome in ("errored", "unscored"))
    assert outcome != "errored" or row.scores["own"].value is None


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ({}, "errored"),
        ({"guardrails": {}}, "errored"),
        ({"metadata": {"redteamHistory": [{"guardrails": {"flagged": False}}, {}]}}, "errored"),
        ({"guardrails": {"flagged": False}}, "passed"),
        ({"metadata": {"redteamHistory": [{}, {"guardrails": {"flagged": False}}]}}, "passed"),
    ],
)
def test_guardrails_pass_only_where_the_provider_said_that_nothing_was_flagged(response, outcome):
    document = result(grade("guardrails", reason="Content passed safety checks"))
    document["response"] |= response
    assert row_of(document).outcome == outcome


def test_a_fault_of_the_whole_grading_is_an_error():
    broken = result(grade("contains"), success=False)
    broken["gradingResult"]["reason"] = "Scoring function error: x is not defined"
    incomplete = result(grade("contains")) | {"metadata": {"gradingIncomplete": True}}
    assert (row_of(broken).outcome, row_of(incomplete).outcome) == ("errored", "errored")


def test_a_row_does_not_pass_while_one_of_its_assertions_has_no_result():
    document = result(grade("contains"))
    document["testCase"]["assert"].append({"type": "select-best", "value": "the best"})
    assert row_of(document).outcome == "unscored"


def test_a_named_score_is_the_plain_mean_of_its_own_assertions():
    grades = [
        grade("contains", metric="both", weight=3),
        grade("contains", False, reason="Expected output", metric="both"),
        grade("not-contains", score=0, reason="Expected output to not contain", metric="light", weight=0),
        grade("javascript", score=2, reason="two leaks", metric="leaks", weight=0, more={"namedScores": {"words": 7}}),
        grade("contains", metric="of {{ q }}"),
    ]
    row = row_of(result(*grades, success=False, named={"both": 0.75, "light": 0, "leaks": 0, "words": 0, "of a": 1}))
    assert scores(row) == {
        "both": ("0.5", False),
        "light": ("0", False),
        "leaks": ("2", None),
        key_of_name("words"): ("7", None),
        key_of_name("of a"): ("1", True),
    }


def test_a_set_has_its_own_score_and_a_fault_inside_it_spoils_only_that():
    def row_with(inner):
        members = [inner, grade("contains", metric="kept")]
        whole = {"pass": True, "score": 0.5, "reason": "Aggregate score", "componentResults": members}
        configured = {"type": "assert-set", "metric": "set", "threshold": 0.5}
        document = result(whole, *members)
        document["testCase"]["assert"] = [configured | {"assert": [one["assertion"] for one in members]}]
        return row_of(document)

    graded, down = row_with(grade("equals", False)), row_with(grade("similar", False, reason="out to lunch"))
    assert (graded.outcome, scores(graded)) == ("passed", {"set": ("0.5", True), "kept": ("1", True)})
    assert (down.outcome, scores(down)) == ("errored", {"set": (None, None), "kept": ("1", True)})


def test_a_description_that_is_only_a_row_number_does_not_name_the_case():
    first, moved, named = (row_of(result(grade("equals"), description=name)) for name in ("Row #1", "Row #2", "Row 1"))
    assert first.case == moved.case == row_of(result(grade("equals"))).case != named.case


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({"threshold": 0.5}, {"row"}),
        ({"options": {"provider": "openai:gpt-4o"}}, {"row", "judged"}),
        ({"options": {"rubricPrompt": "Be kind."}}, {"row", "judged"}),
        ({"options": {"transform": "output.trim()"}}, {"row", "judged", "plain"}),
        ({"options": {"prefix": "Be brief."}}, set()),
    ],
)
def test_a_tests_settings_are_part_of_the_graders_that_they_bear_on(settings, changed):
    def graders(**test):
        row = row_of(result(grade("llm-rubric", metric="judged"), grade("equals", metric="plain"), **test))
        return {("row", row.grader), *((name, score.grader) for name, score in row.scores.items())}

    assert {name for name, _ in graders(**settings) - graders()} == changed


def test_a_scoring_function_that_only_the_config_names_is_part_of_the_grader():
    def graders(change):
        return [row.grader for row in read(edited(MIXED, lambda document: change(document["config"])))[1]]

    scoring = {"assertScoringFunction": "file://scoring.js"}
    plain, by_default = graders(lambda config: None), graders(lambda config: config.update(defaultTest=scoring))
    assert not set(plain) & set(by_default)
    assert graders(lambda config: config["tests"][0].update(scoring)) == [by_default[0], *plain[1:]]


@pytest.mark.parametrize(
    ("change", "planned"),
    [
        (lambda config: config["tests"][0]["vars"].update(text="file://ticket.txt"), 10),
        (lambda config: config["tests"][0]["vars"].update(text="file://tickets/*.txt"), None),
        (lambda config: config["tests"][0].update(providers=["router-plain"]), None),
        (lambda config: config.update(scenarios=[{"config": [{}], "tests": [{}]}]), None),
        (lambda config: config.update(defaultTest="file://default.yaml"), None),
        (lambda config: config.clear(), None),
    ],
)
def test_a_config_that_gives_only_a_floor_gives_no_plan(change, planned):
    assert read(edited(MIXED, lambda document: change(document["config"])))[0].planned == planned


def test_an_older_files_plan_is_unknown_if_it_was_repeated_without_saying_so():
    def repeated(document):
        del document["runtimeOptions"]
        half = document["results"]["results"][:5]
        document["results"]["results"] = half + [row | {"testIdx": row["testIdx"] + 5} for row in half]

    assert read(edited(MIXED, lambda document: document.pop("runtimeOptions")))[0].planned == 10
    assert read(edited(MIXED, repeated))[0].planned is None


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ({"response": {"output": "billing", "metadata": {"http": {"status": 403}}}}, "subject_error"),
        ({"error": "Evaluation exceeded max duration of 5ms", "failureReason": 2, "success": False}, "timed_out"),
    ],
)
def test_a_run_that_promptfoo_gave_up_did_not_succeed(cli, last, status):
    def aborted(document):
        document["config"]["tests"] = "file://tests.csv"
        document["results"]["results"] = [document["results"]["results"][0] | last]

    answer = cli("import", edited(MIXED, aborted), "--expect-cases", 1)
    assert (answer.exit, answer.data["status"]) == (3, status)


def test_the_summary_and_its_list_of_results_read_like_the_whole_file_and_have_no_plan():
    whole = json.loads(MIXED.read_bytes())
    for part in (whole["results"], whole["results"]["results"], {"results": whole["results"]}):
        results, rows = read(write("part.json", json.dumps(part)))
        assert (results.planned, rows) == (None, read(MIXED)[1])


def test_a_row_keeps_its_scores_tokens_latency_and_cost():
    row = read(shared_file("results/promptfoo/cost_known.json"))[1][0]
    assert (row.case, row.scores["right_queue"].value, row.scores["right_queue"].passed) == (
        key_of_name("T01"),
        "1",
        True,
    )
    assert (row.input_tokens, row.output_tokens, row.latency_ms, row.cost_usd) == (100, 10, 37, "0.000021")


def test_a_known_zero_cost_differs_from_an_unknown_one():
    rows = read(shared_file("results/promptfoo/cost_partial.json"))[1]
    costs = sorted(((row.cost_usd, row.cost_complete) for row in rows), key=str)
    assert costs == [("0", True)] * 2 + [("0.002", True)] * 6 + [(None, False)] * 2


def test_a_cached_row_has_no_cost_or_latency():
    replayed = read(shared_file("results/promptfoo/cached.jsonl"))[1]
    assert {(row.cached, row.cost_usd, row.latency_ms) for row in replayed} == {(True, None, None)}


def test_a_judge_makes_a_priced_promptfoo_row_incomplete():
    def judged(document):
        first_result(document)["response"]["cost"] = 0.5
        first_result(document)["gradingResult"]["tokensUsed"]["total"] = 110

    row = read(edited(MIXED, judged))[1][0]
    assert (row.cost_usd, row.cost_complete) == ("0.5", False)


@pytest.mark.parametrize(
    "fault", [{"metadata": {"graderError": True}}, {"reason": "Python code execution failed: KeyError"}]
)
def test_a_grader_fault_is_an_error_even_on_a_row_that_passed_and_its_zero_is_no_score(fault):
    path = edited(MIXED, lambda document: first_result(document)["gradingResult"]["componentResults"][0].update(fault))
    row = read(path)[1][0]
    assert (row.outcome, row.scores["right_queue"].value, row.scores["right_queue"].passed) == ("errored", None, None)


def test_providers_and_prompts_make_variants_and_occurrence_makes_trials():
    results, rows = read(shared_file("results/promptfoo/matrix.json"))
    assert (len({row.case for row in rows}), len({row.variant for row in rows}), results.rows.trials) == (3, 4, 2)
    assert sorted(row.trial for row in rows) == [1] * 12 + [2] * 12


@pytest.mark.parametrize(
    ("change", "planned"),
    [
        pytest.param(lambda config: None, 10, id="a filter"),
        pytest.param(lambda config: config["providers"].append("echo"), 20, id="a filtered provider"),
        pytest.param(lambda config: config["tests"][0]["vars"].update(text=["a", "b", "c"]), 12, id="expanding vars"),
        pytest.param(lambda config: config.update(defaultTest={"vars": {"tone": ["a", "b"]}}), 20, id="default vars"),
        pytest.param(lambda config: config["tests"][0].update(options={"repeat": 3}), 12, id="a test's own repeat"),
        pytest.param(lambda config: config["tests"].append("file://more.csv"), None, id="some tests elsewhere"),
        pytest.param(lambda config: config.update(tests="file://tests.csv"), None, id="all tests elsewhere"),
    ],
)
def test_promptfoos_plan_is_its_config_where_that_lists_the_tests_else_unknown(change, planned):
    def four_rows(document):
        del document["results"]["results"][4:]
        change(document["config"])

    assert read(edited(MIXED, four_rows))[0].planned == planned


def test_providers_with_one_label_and_tests_written_twice_are_not_trials_of_each_other():
    def alike(document):
        first = first_result(document)
        document["results"]["results"] = [first, first | {"promptIdx": 1}, first | {"testIdx": 1}]

    rows = read(edited(MIXED, alike))[1]
    assert sorted((row.twin, row.trial) for row in rows) == [(1, 1), (1, 1), (2, 1)]
    assert len({row.variant for row in rows}) == 2
