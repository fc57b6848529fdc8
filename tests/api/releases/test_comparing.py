"""`compare`, the rules that read a baseline, and one person's releases."""

import uuid

import pytest

from tests.support.fake_tool import declined, structured
from tests.support.grading_driver import assertion, plan, validator
from tests.support.many_runs import assert_filters_agree_with_verdicts
from tests.support.paths import CANCELLED, DEEPEVAL, INSPECT, MIXED, shared_file
from tests.support.releases import NO_REGRESSION, imported, is_sound, matrix, policy, refusal
from tests.support.suites import edited, shell

pytestmark = pytest.mark.slow


def changes(answer):
    return {name: count for name, count in answer.data["counts"].items() if count}


def compared(cli, before, after, *options):
    return cli("compare", before.data["runId"], after.data["runId"], *options)


def test_one_person_promotes_compares_and_checks_on_the_embedded_ledger(embedded, sandbox):
    gate = policy({"passRate": {"min": 0.5}}, NO_REGRESSION)

    def run(script):
        return embedded("run", shell(script), "--gate", gate)

    first = run("[ $case = c3 ] && echo no && exit")
    assert (first.exit, first.codes) == (3, ["baseline_missing"])
    promoted = embedded.text("promote", "latest")
    assert (promoted.exit, "not governed" in promoted.out) == (0, True)
    assert embedded("check", "suite", "--gate", gate).exit == 0
    worse = run("[ $case = c0 ] && echo no && exit")
    assert (worse.exit, worse.codes) == (1, ["regressions_above_max"])
    assert changes(compared(embedded, first, worse)) == {"regressed": 1, "improved": 1}
    refused = [embedded("check", "suite", "--gate", gate), embedded("promote", "latest")]
    assert [(one.exit, one.data["refusal"]) for one in refused] == [(1, "not_passed")] * 2
    better = run("")
    checked = embedded("check", better.data["subject"], "--gate", "release")
    assert (checked.exit, checked.data["governed"], checked.data["gateTries"]["runs"]) == (0, False, 2)
    assert embedded("check", "sha256:" + "0" * 64, "--gate", "release").data["refusal"] == "no_decision"
    assert is_sound(embedded, better.data["runId"])


def test_every_kind_of_change_is_listed_with_its_statistics(either):
    before = imported(either, "++--+")
    after = imported(either, "+-+-+", names=["c0", "c1", "c2", "c3", "new"])
    answer = compared(either, before, after)
    assert [(case["change"], case["label"]) for case in answer.data["cases"]] == [
        ("regressed", "c1"), ("vanished", "c4"), ("improved", "c2"), ("appeared", "new"),
    ]  # fmt: skip
    paired = answer.data["paired"]
    assert (answer.exit, paired["pairs"], paired["delta"], paired["mcnemar"]) == (1, 4, 0, 1)
    assert paired["tango95"][0] == pytest.approx(-paired["tango95"][1])
    shown = either.text("compare", before.data["runId"][:8], "latest").out
    assert all(word in shown for word in ("FAIL", "regressed", "c1", "McNemar"))


def spoil_promptfoo(document, kind):
    rows = document["results"]["results"]
    if kind == "reordered":
        rows.reverse()
        document["config"]["tests"].reverse()
    for number, row in enumerate(rows):
        row["testIdx"] = number
        if kind == "re-prompted":
            row |= {"prompt": {"raw": "Be brief.", "label": "brief"}, "promptId": "0" * 64}
    if kind == "repeated":
        rows += [row | {"id": str(uuid.uuid4()), "testIdx": row["testIdx"] + len(rows)} for row in rows]
        document["runtimeOptions"] = {"repeat": 2}
    row = next(row for row in rows if row["testCase"]["description"] == "T02")
    row |= {"success": False, "failureReason": 1, "gradingResult": row["gradingResult"] | {"pass": False}}
    return "T02"


def spoil_deepeval(document, kind):
    rows = document["testCases"]
    if kind == "reordered":
        rows.reverse()
    if kind == "re-prompted":
        document["hyperparameters"] = {"prompt": "Be brief."}
        rows[:] = [row | {"actualOutput": f"Briefly: {row['actualOutput']}"} for row in rows]
    if kind == "repeated":
        rows += [row | {"order": row["order"] + len(rows)} for row in rows]
    row = next(row for row in rows if row["success"])
    row |= {"success": False, "metricsData": [metric | {"success": False} for metric in row["metricsData"]]}
    return row["name"]


def spoil_inspect(document, kind):
    rows = document["samples"]
    if kind == "reordered":
        rows.reverse()
    if kind == "re-prompted":
        document["eval"] |= {"model": "mockllm/other", "task_args": {"prompt": "Be brief."}}
    if kind == "repeated":
        rows += [row | {"epoch": 2, "uuid": uuid.uuid4().hex} for row in rows]
        document["eval"]["config"]["epochs"] = 2
        document["results"] |= {"total_samples": len(rows), "completed_samples": len(rows)}
    row = next(row for row in rows if all(score["value"] == "C" for score in row["scores"].values()))
    row["scores"] = {name: score | {"value": "I"} for name, score in row["scores"].items()}
    return str(row["id"])


@pytest.mark.parametrize("spoil", [spoil_promptfoo, spoil_deepeval, spoil_inspect])
def test_reordered_repeated_and_reprompted_runs_pair_case_by_case(cli, spoil):
    """Each has one trial of one case made to fail, which must be the only change."""
    source = {spoil_promptfoo: MIXED, spoil_deepeval: DEEPEVAL}.get(spoil) or shared_file("results/inspect/mixed.json")
    before = cli("import", source, "--expect-cases", 10)
    for kind in ("reordered", "repeated", "re-prompted"):
        spoiled = []
        file = edited(source, lambda document: spoiled.append(spoil(document, kind)))  # noqa: B023
        answer = compared(cli, before, cli("import", file, "--expect-cases", 20 if kind == "repeated" else 10))
        assert [(case["change"], case["label"]) for case in answer.data["cases"]] == [("regressed", *spoiled)], kind
        assert (answer.data["paired"]["pairs"], answer.codes) == (10, ["regressions_above_max"]), kind


def test_variants_pair_by_their_labels_where_a_run_has_several(cli):
    source = shared_file("results/promptfoo/matrix.json")
    before = cli("import", source)
    answer = compared(cli, before, cli("import", edited(source, lambda file: file["results"]["results"].reverse())))
    assert (changes(answer), answer.exit) == ({}, 0)
    assert answer.data["paired"]["pairs"] > len({row["case"] for row in cli("show", "--all").data["rows"]})


def test_a_drop_that_is_merely_not_significant_is_never_a_pass(cli):
    gate = policy({"nonInferior": {"margin": 0.05}})

    def decided(before, after):
        return imported(cli, after, "--gate", gate, "--baseline", imported(cli, before).data["runId"])

    few = decided("+" * 51, "+" * 51)
    assert (few.exit, few.codes, "52" in few.data["gate"]["messages"][0]) == (3, ["non_inferior_undecided"], True)
    assert decided("+" * 52, "+" * 52).exit == 0
    assert decided("+" * 52, "+" * 49 + "---").codes == ["non_inferior_undecided"]
    worse = decided("+" * 52, "+" * 40 + "-" * 12)
    assert (worse.exit, worse.codes, is_sound(cli, worse.data["runId"])) == (1, ["inferior"], True)


def test_runs_that_cannot_be_compared_say_why_and_never_pass(cli):
    before = imported(cli, "+++")

    def why(other, baseline=before):
        answer = compared(cli, baseline, other)
        assert (answer.exit, len(answer.data["gate"]["messages"])) == (3, len(answer.codes))
        return answer.codes

    assert why(imported(cli, "+++", names="xyz")) == ["no_common_cases"]
    assert why(before, imported(cli, "+++", "--scorer", "equals")) == ["grader_changed"]
    assert why(imported(cli, "++")) == ["cases_vanished"]
    easier = edited(MIXED, lambda file: file["results"]["results"][0]["testCase"].update({"assert": [{"type": "x"}]}))
    assert why(cli("import", easier), cli("import", MIXED)) == ["cases_edited"]
    assert "baseline_incomplete" in why(cli("import", INSPECT), cli("import", CANCELLED))
    cli("host", "revoke", cli("host", "key").data["keyId"], "--from", 0)
    assert why(before)[0] in ("tainted", "baseline_tainted")


def test_a_tainted_baseline_takes_the_pass_from_what_was_compared_with_it(remote, team, monkeypatch, tmp_path):
    gate, keys = policy(NO_REGRESSION), []
    for name in ("first", "second"):
        monkeypatch.setenv("EVALLEDGER_HOME", str(tmp_path / name))
        keys.append(remote("host", "key").data)
        remote("host", "enrol", keys[-1]["file"])
        run = imported(remote, "++", "--gate", gate).data["runId"]
        assert (remote("promote", run) if name == "first" else remote("check", run, "--gate", gate)).exit == 0
    bad = imported(remote, "--", "--gate", gate).data["runId"]
    remote("host", "revoke", keys[0]["keyId"])
    assert remote("promote", bad, "--reset").data["refusal"] == "not_passed"
    checked = remote("check", run, "--gate", gate)
    assert (checked.exit, checked.data["verdict"]["reasons"][0]["code"]) == (3, "baseline_tainted")
    again = imported(remote, "++", "--gate", gate)
    assert (again.exit, again.codes) == (3, ["baseline_tainted"])
    assert_filters_agree_with_verdicts(team)
    assert (remote("promote", "latest").exit, remote("promote", "latest", "--reset").exit) == (3, 0)
    assert imported(remote, "++", "--gate", gate).exit == remote("audit").exit == 0


def test_a_run_is_decided_again_against_another_baseline_and_no_measurement_changes(deciding):
    gate = policy(NO_REGRESSION)
    weak, strong, run = (imported(deciding, marks).data["runId"] for marks in ("--", "++", "+-"))
    rows = deciding("show", run, "--all").data["rows"]
    assert [deciding("gate", run, "--gate", gate, "--baseline", other).exit for other in (weak, strong)] == [0, 1]
    assert deciding("show", run, "--all").data["rows"] == rows
    assert refusal(deciding("gate", strong, "--baseline", weak))[0] == 2
    assert deciding("gate", run, "--gate", gate, "--baseline", run).exit == 2
    assert is_sound(deciding, run)


def test_graded_scores_are_compared_and_another_grader_is_pointed_out(grading_driver):
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    first = grading_driver.answers("please a", "please b", options=["--plan", grading_driver.file(plan("polite"))])
    grading_driver.save(assertion("polite", "/output", "contains", value="a"))
    second = grading_driver.answers("please a", "b", options=["--plan", grading_driver.file(plan("polite@2"))])
    answer = compared(grading_driver.cli, first, second, "--score", "polite")
    assert (changes(answer), answer.data["changedGraders"]) == ({"regressed": 1}, ["polite"])
    gate = policy({"regressions": {"max": 0, "score": "polite"}})
    assert grading_driver.cli("gate", grading_driver.run, "--gate", gate, "--baseline", first.data["runId"]).exit == 1
    assert is_sound(grading_driver.cli, grading_driver.run)


def test_a_recorded_decision_does_not_pass_against_a_baseline_that_another_evaluator_scored(grading_driver):
    gate = policy({"regressions": {"max": 0, "score": "polite"}})
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    first = grading_driver.answers("please a", options=["--plan", grading_driver.file(plan("polite")), "--gate", gate])
    assert grading_driver.cli("promote", first.data["runId"]).exit == 0
    grading_driver.save(assertion("polite", "/output"))
    options = ["--plan", grading_driver.file(plan("polite@2")), "--gate", gate]
    assert grading_driver.answers("rude", options=options).codes == ["grader_changed"]
    withheld = grading_driver.run
    assert is_sound(grading_driver.cli, withheld)
    assert [grading_driver.cli("promote", withheld, *reset).exit for reset in ([], ["--reset"])] == [3, 0]
    assert grading_driver.cli("check", withheld, "--gate", gate).exit == 0


def test_a_graded_score_that_no_rule_reads_is_pointed_out(grading_driver):
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    for rule, is_told in (({"min": 0}, True), ({"min": 0, "score": "polite"}, False)):
        options = ["--plan", grading_driver.file(plan("polite")), "--gate", policy({"passRate": rule})]
        assert ("no rule reads polite" in grading_driver.cli.text("import", MIXED, *options).out) == is_told


def test_a_case_that_stops_being_applicable_may_have_regressed(grading_driver, tool):
    tool.replies = {"other": structured(declined("not_applicable"))}
    grading_driver.save(validator())
    runs = [
        grading_driver.answers("yes", last, options=["--plan", grading_driver.file(plan("sources"))])
        for last in ("yes", "other")
    ]
    gate = policy({"regressions": {"max": 0, "score": "sources"}}, notApplicable="exclude")
    assert compared(grading_driver.cli, *runs, "--gate", gate).codes == ["regressions_undecided"]


def test_an_edited_prompt_in_a_matrix_pairs_model_by_model(cli):
    before = cli("import", *matrix({"small": "++-", "large": "+++"}))
    after = cli("import", *matrix({"large": "+-+", "small": "++-"}, prompt="Be brief. Route {{text}}"))
    answer = compared(cli, before, after)
    assert (answer.data["paired"]["pairs"], changes(answer), answer.exit) == (6, {"regressed": 1}, 1)
    assert [one["paired"]["regressed"] for one in answer.data["variants"]] == [1, 0]


def test_one_variants_gain_does_not_make_up_for_anothers_loss(cli):
    before = cli("import", *matrix({"old": "-" * 12 + "+" * 40, "new": "+" * 52}))
    after = matrix({"old": "+" * 52, "new": "-" * 12 + "+" * 40})

    def decided(**more):
        gate = policy({"nonInferior": {"margin": 0.1}}, **more)
        return cli("import", *after, "--gate", gate, "--baseline", before.data["runId"])

    alone = decided()
    assert (alone.codes, "in variant `new: " in alone.data["gate"]["messages"][0]) == (["inferior"], True)
    assert decided(variants="pooled").exit == 0


def lower_thresholds(document):
    for case in document["testCases"]:
        case |= {
            "success": True,
            "metricsData": [one | {"threshold": 0, "success": True} for one in case["metricsData"]],
        }


@pytest.mark.parametrize("score", [None, "Right queue"])
def test_a_lowered_threshold_is_another_grader(cli, score):
    gate = policy({"regressions": {"max": 0, **({"score": score} if score else {})}})
    before = cli("import", DEEPEVAL, "--expect-cases", 10)
    options = ["--expect-cases", 10, "--gate", gate, "--baseline", before.data["runId"]]
    after = cli("import", edited(DEEPEVAL, lower_thresholds), *options)
    assert after.codes == compared(cli, before, after).codes == ["grader_changed"]
    assert compared(cli, before, after).data["changedGraders"] == ["Right queue", "outcome"]


def test_a_lowered_pass_mark_is_another_grader(cli):
    before = cli("import", INSPECT)
    after = cli(
        "import", INSPECT, "--pass-at", "0.5", "--gate", policy(NO_REGRESSION), "--baseline", before.data["runId"]
    )
    assert after.codes == ["grader_changed"]


def test_a_comparison_covers_every_score_that_the_policy_reads_and_any_that_is_named(grading_driver):
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))

    def run(output, *rules, options=()):
        options = [
            "--scorer",
            "contains",
            "--plan",
            grading_driver.file(plan("polite")),
            "--gate",
            policy(*rules),
            *options,
        ]
        return grading_driver.answers({"output": output, "expected": "ok"}, options=options)

    reads_polite = {"passRate": {"min": 0, "score": "polite"}}
    before = run("ok please", reads_polite)
    answer = compared(grading_driver.cli, before, run("ok", reads_polite))
    assert (answer.exit, answer.data["score"], changes(answer)) == (1, "polite", {"regressed": 1})
    by_outcome = run("ok then", NO_REGRESSION, options=["--baseline", before.data["runId"]])
    exits = [
        compared(grading_driver.cli, before, by_outcome, *named).exit
        for named in ([], ["--score", "polite"], ["--score", "outcome"])
    ]
    assert exits == [0, 1, 0]


def test_where_every_case_must_pass_its_graded_scores_must_too(grading_driver):
    grading_driver.save(
        assertion("polite", "/output", "contains", value="please"), assertion("broken", "/output/reply")
    )

    def codes(output, evaluator):
        options = ["--scorer", "contains", "--plan", grading_driver.file(plan(evaluator))]
        return grading_driver.answers({"output": output, "expected": "ok"}, options=options).codes

    assert codes("ok please", "polite") == []
    assert codes("ok", "polite") == ["graded_score_failed"]
    assert codes("ok", "broken") == ["graded_score_undecided"]


def test_an_added_variant_may_not_fail_what_the_baseline_passed(cli):
    gate = policy(NO_REGRESSION)
    cli("promote", cli("import", *matrix({"old": "++-"}), "--gate", gate).data["runId"])
    added = [cli("import", *matrix({"old": "++-", "new": marks}), "--gate", gate) for marks in ("++-", "+-+")]
    assert [answer.codes for answer in added] == [[], ["variant_not_compared"]]


def test_a_graded_score_that_decides_beside_a_baseline_rule_keeps_its_grader(grading_driver):
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    grading_driver.save(assertion("polite", "/output"))
    options = ["--scorer", "contains", "--gate", policy({"passRate": {"min": 1}}, NO_REGRESSION)]
    grading_driver.answers(
        {"output": "ok please", "expected": "ok"}, options=[*options, "--plan", grading_driver.file(plan("polite"))]
    )
    assert grading_driver.cli("promote", grading_driver.run).exit == 0
    for graded in (["--plan", grading_driver.file(plan("polite@2"))], []):
        assert grading_driver.answers({"output": "ok", "expected": "ok"}, options=[*options, *graded]).codes == [
            "grader_changed"
        ]
