"""What decides a sample of an Inspect log, and what its rows say of their grader."""

import json

import pytest

from evalledger_host.files import hash_file
from evalledger_host.results.collect import read_results
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite
from tests.support.places import shared, write
from tests.support.records import counts
from tests.support.suites import suite, workflow

NAN = float("nan")
JUDGE = {"model": "openai/judge", "config": {}, "base_url": "http://127.0.0.1:4001/v1", "model_args": {}}


def log(*scores, scorers=None, metrics=(), sample=None, **spec):
    """A log with one sample for each dict of scores. A score that has no `value` key is itself the value."""
    samples = [
        {
            "id": f"s{number}",
            "input": f"q{number}",
            "scores": {
                name: score if isinstance(score, dict) and "value" in score else {"value": score}
                for name, score in given.items()
            },
            **(sample or {}),
        }
        for number, given in enumerate(scores)
    ]
    listed = [{"name": one} if isinstance(one, str) else one for one in scorers or scores[0]]
    header = {"task": "shop", "model": "m", "dataset": {"samples": len(samples)}, "scorers": listed, **spec}
    results = {"scores": [{"scorer": scorer, "name": name} for scorer, name in metrics]}
    return write("log.json", json.dumps({"status": "success", "eval": header, "results": results, "samples": samples}))


def rows(path, **settings):
    pinned = PinnedSuite(origin="imported", runner=PinnedRunner(framework="inspect", **settings))
    with read_results([hash_file(path, path.name, 1 << 30)], pinned) as results:
        return sorted((row for row, _ in results.rows), key=lambda row: row.index)


def outcomes(path, **settings):
    return [row.outcome for row in rows(path, **settings)]


def test_every_scorer_must_pass_unless_some_are_named():
    path = log(
        {"a": "C", "b": True, "c": 1},
        {"a": "C", "b": False, "c": 1},
        {"a": "C", "b": True, "c": NAN},
        {"a": "C", "b": True},
        {"a": "I"},
        {"a": "C", "b": True, "c": 1, "from_the_solver": "I"},
    )
    assert outcomes(path) == ["passed", "failed", "unscored", "unscored", "failed", "failed"]
    assert outcomes(path, scorer="a") == ["passed", "passed", "passed", "passed", "failed", "passed"]
    assert outcomes(path, scorer=["a", "b"]) == ["passed", "failed", "passed", "passed", "failed", "passed"]


def test_listed_scorers_are_found_under_the_names_that_inspect_gives_their_scores():
    scorers = ["package/match", "match", {"name": "f1", "score_name": "overlap"}]
    whole = {"match": "C", "match1": "C", "overlap": 1, "later": "C"}
    each_without_one = [{name: whole[name] for name in whole if name != lacking} for lacking in whole]
    path = log(whole, *each_without_one, scorers=scorers, metrics=[("later", "later")])
    assert outcomes(path) == ["passed", "unscored", "unscored", "unscored", "unscored"]


def test_each_member_of_a_dict_must_pass_except_text_that_the_suite_does_not_measure():
    values = [
        {"right": "C", "safe": 1, "note": "fine"},
        {"right": "C", "safe": 0},
        {"right": "C", "safe": None},
        {"right": "C", "safe": "maybe"},
        {"right": "C"},
        NAN,
    ]
    scores = [{"both": value} for value in values]
    path = log(*scores, metrics=[("both", "right"), ("both", "safe")])
    assert outcomes(path) == outcomes(path, scorer="both") == ["passed", "failed", *["unscored"] * 4]
    assert outcomes(path, scorer="both.right") == [*["passed"] * 5, "unscored"]
    assert outcomes(log(scores[0])) == ["unscored"]


@pytest.mark.parametrize(
    "score",
    [
        {"value": "I", "explanation": "Grade not found in model output: GRAED: C"},
        {"value": 0, "explanation": "Grade not found in model output after 3 attempts"},
        {"value": "C", "explanation": "GRADE: Cannot tell"},
        {"value": "I", "explanation": "Not GRADE: C, but GRADE: Inconclusive"},
        {"value": "I", "metadata": {"unscored_reason": "grade_parse_failure"}},
        {"value": "I", "reason": "grader_failed"},
        {"value": "C", "reason": "scoring_failed"},
        {"value": "I", "reason": "timeout"},
        {"value": "C", "reason": "zeroed"},
        {"value": {"toxic": 0}, "reason": "the_judge_was_busy"},
    ],
)
def test_a_scorers_fault_is_unscored_and_has_no_value(score):
    (row,) = rows(log({"model_graded_qa": score}))
    assert (row.outcome, [(one.value, one.passed) for one in row.scores.values()]) == ("unscored", [(None, None)])


def test_the_subjects_fault_and_a_spelt_out_grade_count():
    given = [{"value": "I", "reason": reason} for reason in ("invalid_response_format", "refusal", "no_response")]
    given.append({"value": "C", "explanation": "GRADE: Correct"})
    assert outcomes(log(*({"model_graded_qa": score} for score in given))) == ["failed", "failed", "failed", "passed"]


def test_an_unparsed_grade_does_not_meet_a_mean_with_a_maximum(embedded):
    case = shared("cases/results/inspect-grade-not-found")
    answer = embedded("import", case / "log.json", "--gate", case / "gate.yaml", "--bundle-only")
    assert (answer.exit, counts(answer)) == (3, {"planned": 1, "unscored": 1})


@pytest.mark.parametrize(
    ("version", "usage", "counted"),
    [
        ("0.3.298", {"input_tokens_cache_read": 40, "input_tokens_cache_write": 5, "total_tokens": 155}, 145),
        ("0.3.298", {"input_tokens_cache_read": None}, 100),
        ("0.3.298", {"input_tokens_cache_read": "many"}, None),
        ("0.3.95.dev16", {"input_tokens_cache_read": 40, "total_tokens": 150}, 140),
        ("0.3.95.dev16", {"input_tokens_cache_read": 40, "total_tokens": 110}, 100),
    ],
)
def test_cached_input_tokens_are_counted_once(version, usage, counted):
    used = {"model_usage": {"m": {"input_tokens": 100, "output_tokens": 10, **usage}}}
    assert rows(log({"a": "C"}, sample=used, packages={"inspect_ai": version}))[0].input_tokens == counted


def judged(value="C", options=None, settings=None, **spec):
    scorers = ["match", {"name": "model_graded_qa", "options": options or {}}]
    spec = {"model_roles": {"grader": JUDGE}} | spec
    return rows(log({"match": "C", "model_graded_qa": value}, scorers=scorers, **spec), **(settings or {}))[0]


def test_the_grader_is_the_same_whatever_is_tested_and_wherever_the_judge_listens():
    moved = JUDGE | {"base_url": "http://127.0.0.1:4002/v1"}
    alike = [
        judged(),
        judged("I"),
        judged(NAN),
        judged(model="other", task_args={"tone": "brief"}),
        judged(model_roles={"grader": moved, "customer": JUDGE}),
        judged(settings={"scorer": ["model_graded_qa", "match"]}),
    ]
    assert len({(row.grader, row.scores["model_graded_qa"].grader) for row in alike}) == 1
    assert judged(options={"model": JUDGE}).grader == judged(options={"model": moved}).grader


def test_the_grader_changes_with_a_scorer_its_options_its_judge_and_pass_at():
    other = JUDGE | {"model": "openai/lenient"}
    changed = [
        judged(),
        judged(options={"partial_credit": True}),
        judged(model_roles={"grader": other}),
        judged(options={"model_role": "critic"}, model_roles={"critic": JUDGE}),
        judged(options={"model_role": "critic"}, model_roles={"critic": other}),
    ]
    assert len({row.scores["model_graded_qa"].grader for row in changed}) == 5
    assert len({row.scores["match"].grader for row in changed}) == 1
    changed += [judged(settings={"pass_at": "0.5"}), judged(settings={"scorer": "match"})]
    assert len({row.grader for row in changed}) == 7


def test_a_variants_model_and_task_change_apart():
    first, *others = [
        judged(**spec).variant_parts
        for spec in ({}, {"model": "other"}, {"solver": "cot"}, {"task_args": {"k": 1}}, {"task": "other"})
    ]
    same = [(one.model == first.model, one.prompt == first.prompt) for one in others]
    assert same == [(False, True), (False, True), (False, True), (True, False)]


def test_the_command_takes_several_scorers_and_names_one_that_the_log_lacks(cli):
    path = log({"a": "C", "b": "C", "c": "I"})
    assert cli("import", path).exit == 1
    chosen = cli("import", path, "--scorer", "b", "--scorer", "a", "--out", "bundle")
    assert (chosen.exit, cli("verify", "bundle").exit) == (0, 0)
    assert cli("import", path, "--scorer", "a", "--scorer", "b").data["runId"] == chosen.data["runId"]
    lacking = cli.text("import", path, "--scorer", "a", "--scorer", "bb")
    assert (lacking.exit, 'no score named "bb"; the log has ["a", "b", "c"]' in lacking.out) == (3, True), lacking.out


@pytest.mark.slow
def test_a_server_takes_a_list_of_scorers(remote, team):
    team.worker("worker", "--imports-only")
    path = log({"a": "C", "b": "C", "c": "I"})
    verdicts = [
        team.admin.wait(team.admin.submit_results([path], scorer=scorer).run_id).gate.verdict
        for scorer in (["a", "b"], ("a", "c"), "a")
    ]
    assert verdicts == ["pass", "fail", "pass"]


def test_a_workflow_names_one_scorer_or_a_list(embedded):
    def validated(scorer):
        suite()
        runner = {"framework": "inspect", "version": "0.3.298", "entry": "task.py", "scorer": scorer}
        return embedded("validate", workflow(runner))

    one, listed, two, reordered = [validated(one).data["workflow"] for one in ("a", ["a"], ["a", "b"], ["b", "a"])]
    assert one == listed != two == reordered
    assert PinnedRunner(framework="inspect", scorer=["a"]).model_dump(mode="json")["scorer"] == "a"
    assert [validated(wrong).exit for wrong in ([], {"a": "b"}, [["a"]])] == [2, 2, 2]
