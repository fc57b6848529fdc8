"""What decides a sample of an Inspect log, and what its rows say of their grader."""

import json

import pytest

from evalledger_kernel.rows import key_of_name
from evalledger_schemas.workflow import PinnedRunner
from tests.host.results.support import read
from tests.support.paths import CANCELLED, write
from tests.support.suites import edited, suite, workflow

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
    return read(path, origin="imported", **settings)[1]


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


@pytest.mark.parametrize("reason", ["invalid_response_format", "refusal", "no_response"])
def test_a_score_that_blames_the_subject_is_a_failure(reason):
    assert outcomes(log({"model_graded_qa": {"value": "I", "reason": reason}})) == ["failed"]


def test_a_grade_that_the_judge_spelt_out_counts():
    assert outcomes(log({"model_graded_qa": {"value": "C", "explanation": "GRADE: Correct"}})) == ["passed"]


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


def test_the_command_takes_several_scorers_in_any_order(cli):
    path = log({"a": "C", "b": "C", "c": "I"})
    assert cli("import", path).exit == 1
    chosen = cli("import", path, "--scorer", "b", "--scorer", "a", "--out", "bundle")
    assert (chosen.exit, cli("verify", "bundle").exit) == (0, 0)
    assert cli("import", path, "--scorer", "a", "--scorer", "b").data["runId"] == chosen.data["runId"]


def test_the_command_names_a_scorer_that_the_log_lacks(cli):
    path = log({"a": "C", "b": "C", "c": "I"})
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


def test_an_inspect_replay_is_marked(inspect_log):
    def replayed(document):
        document["samples"][0] |= {
            "events": [{"event": "model", "cache": "read"}],
            "model_usage": {"m": {"total_cost": 0.0}},
        }

    row = read(edited(inspect_log, replayed))[1][0]
    assert (row.cached, row.cost_complete) == (True, False)


@pytest.mark.parametrize(
    ("value", "pass_at", "outcome"),
    [
        ("C", "2", "passed"),
        (True, "1", "passed"),
        (1, "1", "passed"),
        (0.7, "0.7", "passed"),
        (0.9999999999999999, "1", "failed"),
        ("P", "1", "failed"),
        ("I", "0", "failed"),
        ("N", "0", "failed"),
        (False, "0", "failed"),
        (float("nan"), "0", "unscored"),
        (float("inf"), "0", "unscored"),
        (None, "0", "unscored"),
        ("great", "0", "unscored"),
        ({"a": 1}, "0", "passed"),
        ({}, "0", "unscored"),
        (["C"], "0", "unscored"),
    ],
)
def test_what_passes_in_inspect(inspect_log, value, pass_at, outcome):
    path = edited(inspect_log, lambda document: document["samples"][0]["scores"]["match"].update(value=value))
    assert read(path, pass_at=pass_at)[1][0].outcome == outcome


def test_a_second_scorer_does_not_stand_in_for_the_first(inspect_log):
    path = edited(inspect_log, lambda document: document["samples"][0].update(scores={"other": {"value": "C"}}))
    row = read(path)[1][0]
    assert (row.outcome, list(row.scores)) == ("unscored", ["other"])


def test_a_samples_error_voids_its_score(inspect_log):
    path = edited(inspect_log, lambda document: document["samples"][1].update(error={"message": "boom"}))
    row = read(path)[1][1]
    assert (row.outcome, list(row.scores)) == ("errored", [])


def test_shards_of_one_inspect_run_share_a_plan_and_other_tasks_add_to_it(inspect_log):
    def shard(part, task="tickets"):
        def change(document):
            document["samples"], document["eval"]["task"] = document["samples"][part], task

        return edited(inspect_log, change, f"{task}{part.start}.json")

    assert read(shard(slice(0, 4)), shard(slice(4, 10)))[0].planned == 10
    assert read(inspect_log, shard(slice(0, 10), "other"))[0].planned == 20
    assert read(shard(slice(0, 10), "other"), CANCELLED)[0].status == "cancelled"


def test_samples_that_look_the_same_are_still_as_many_cases(inspect_log):
    def alike(document):
        first = document["samples"][0]
        document["samples"] = [first | {"id": at, "epoch": epoch} for at in range(1, 6) for epoch in (2, 1)]
        document["eval"]["config"]["epochs"] = 2

    rows = read(edited(inspect_log, alike))[1]
    assert [(row.twin, row.trial) for row in rows] == [(twin, trial) for twin in range(1, 6) for trial in (2, 1)]


def test_numbers_name_cases_only_where_they_cannot_be_positions(inspect_log):
    def numbered(numbers):
        def change(document):
            document["eval"]["dataset"]["sample_ids"] = numbers
            document["samples"] = [sample | {"id": at} for at, sample in zip(numbers, document["samples"], strict=True)]

        return read(edited(inspect_log, change))[1][0].case

    assert numbered(list(range(1, 11))) == numbered([*range(1, 10), 100]) != key_of_name("1")
    assert numbered(list(range(501, 511))) == key_of_name("501")
