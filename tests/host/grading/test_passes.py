"""Grading passes: enrichment, judges, regrading, samples, the gate that reads them, and their cost."""

import json
import shutil
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from evalledger_host.keyfiles import load_or_create_signer
from evalledger_schemas.grading import PassRequest
from tests.support.fake_tool import FOUND, declined, source, structured, verdict
from tests.support.grading_driver import assertion, judge, plan, reply_as_judge, validator
from tests.support.paths import DATASET, MIXED, write
from tests.support.streams import altered, payload_of

pytestmark = pytest.mark.slow

SUPPORTED = {"passRate": {"score": "sources", "min": 1}}


def prompts(model):
    return [json.loads(body)["messages"][1]["content"] for *_, body in model.seen]


def test_dependents_read_the_enrichments_exact_bundle_and_the_others_go_on_without_it(grading_driver, tool):
    tool.replies = {"abstains": structured(declined()), "fails": {"content": [], "isError": True}}
    second = validator("second", "free", arguments={"answer": {"fromPointer": "/evidence/sources/0/content/text"}})
    grading_driver.save(
        validator(),
        assertion("reads", "/evidence/sources/0/id", "equals", value="s1"),
        second,
        judge(template="{{evidence}}"),
        assertion("alone", "/output"),
    )
    grading_driver.answers("yes", "abstains", "fails")
    grading_driver.grade(plan("alone", enrichment="sources", dependents=["reads", "judge", "second"]))
    unavailable = ["enrichment_unavailable"] * 3
    assert grading_driver.outcomes() == [*"11111", "abstained", "1", *unavailable, "tool_failed", "1", *unavailable]
    enriched, _, reads, judged, chained = grading_driver.executions()[:5]
    assert enriched["evidence"] == reads["evidence"] == judged["evidence"] != chained["evidence"]
    assert [json.loads(prompt) for prompt in prompts(grading_driver.model)] == [
        grading_driver.evidence(0, "sources")["evidence"]
    ]
    assert ({"answer": FOUND} in tool.calls, len(grading_driver.evidence(0, "second")["spans"])) == (True, 2)
    assert grading_driver.is_sound()


def test_a_judge_fills_its_template_once_and_only_a_valid_verdict_is_a_score(grading_driver):
    replies = {
        "{{input}} {% raise %}": ('{"reasoning": "r", "value": "good"}', "2"),
        "fenced": ('```json\n{"reasoning": "r", "value": "poor"}\n```', "0"),
        "prose": ("It is good.", "invalid_verdict"),
        "empty": (None, "invalid_verdict"),
        "no reasoning": ('{"value": "good"}', "invalid_verdict"),
        "another label": ('{"reasoning": "r", "value": "great"}', "invalid_measurement"),
        "400": (None, "model_failed"),
        "500": (None, "model_failed"),
        "x" * (1 << 20) + "x": (None, "prompt_too_large"),
    }

    def behave(call):
        asked = json.loads(call.body)["messages"][1]["content"]
        call.send({"error": "no"}, int(asked)) if asked.isdigit() else reply_as_judge(call, replies[asked][0])

    grading_driver.model.behave = behave
    categories = [{"label": "poor", "value": 0}, {"label": "good", "value": 2}]
    grading_driver.save(judge(score={"type": "categorical", "categories": categories, "passAt": 2}))
    grading_driver.answers(*replies)
    graded = grading_driver.grade(plan("judge"))
    assert grading_driver.outcomes() == [due for _, due in replies.values()]
    assert (graded["stages"][0]["passed"], graded["cost"]) == (1, {"knownUsd": "0.0012", "coverage": "partial"})
    asked = json.loads(grading_driver.model.seen[0][3])
    assert asked["response_format"]["json_schema"]["schema"]["properties"]["value"]["enum"] == ["poor", "good"]


def test_a_regrade_keeps_earlier_passes_and_gates_read_only_the_selected_one(grading_driver, tool, cli):
    grading_driver.save(validator())
    assert grading_driver.answers("yes", "bad").exit == 3
    first = grading_driver.grade(plan("sources"))
    tool.replies["bad"] = structured(verdict())
    second = grading_driver.grade(plan("sources"))
    assert (first["selected"], second["selected"], grading_driver.gate(SUPPORTED).exit) == (True, False, 1)
    assert cli("pass", "select", second["passId"][:8]).data["selected"]
    assert (grading_driver.gate(SUPPORTED).exit, grading_driver.gate({"passRate": {"min": 1}}).codes[0]) == (
        0,
        "nothing_scored",
    )
    assert (grading_driver.outcomes(first["passId"]), cli("show").data["gate"]["verdict"]) == (
        ["1", "0"],
        "inconclusive",
    )
    assert grading_driver.is_sound()
    cli("export", "--out", "bundle")
    assert [one["gate"]["verdict"] for one in cli("verify", "bundle").data["decisions"]] == [
        "fail",
        "pass",
        "inconclusive",
    ]
    assert cli("export", "--log", "--out", "log").exit == 0
    assert (cli("audit", "log").data["decisions"], cli("publish", "bundle").data["repeated"]) == (4, True)
    assert not any(FOUND.encode() in file.read_bytes() for file in Path("bundle").rglob("*") if file.is_file())


def test_a_signed_but_wrong_later_verdict_fails_verification(grading_driver, cli, home):
    grading_driver.save(validator())
    grading_driver.answers("bad")
    grading_driver.grade(plan("sources"))
    grading_driver.gate(SUPPORTED)
    cli("export", "--out", "bundle")
    *lines, last = Path("bundle/events.jsonl").read_bytes().splitlines()
    forged = altered(
        last,
        load_or_create_signer(home.keys / "worker.pem"),
        data=payload_of(last)["data"] | {"verdict": "pass", "reasons": []},
    )
    write("bundle/events.jsonl", b"\n".join([*lines, forged]))
    assert cli("verify", "bundle").error["code"] == "decision_mismatch"


def test_a_new_pass_carries_over_what_finished_and_pays_only_for_what_errored(grading_driver, tool, ledger):
    tool.replies = {"fails": {"content": [], "isError": True}, "abstains": structured(declined())}
    grading_driver.save(validator(), judge(template="{{evidence}}"))
    grading_driver.answers("yes", "fails", "abstains")
    first = grading_driver.grade(whole := plan(enrichment="sources", dependents=["judge"]))
    del tool.replies["fails"]
    second = grading_driver.grade(whole, "--carry-over", first["passId"], "--select")
    assert (len(tool.calls), len(grading_driver.model.seen), second["cost"]["knownUsd"]) == (4, 2, "0.0022")
    assert grading_driver.outcomes() == [*"1111", "abstained", "enrichment_unavailable"]
    assert [one["carried"] for one in grading_driver.executions()] == [True, True, False, False, True, False]
    assert grading_driver.evidence(0, "judge")["evidence"]["sources"] == [source()]
    stopped = ledger.api.passes.request(
        grading_driver.run, PassRequest.model_validate({"plan": whole, "carryOver": second["passId"]})
    )
    third = grading_driver.grade(whole, "--carry-over", ledger.api.passes.cancel(stopped.pass_id).pass_id, "--select")
    assert (len(tool.calls), third["cost"]["knownUsd"]) == (4, "0")
    assert grading_driver.gate({"cost": {"maxUsd": "0.006"}}).data["gate"]["reasons"][0]["observed"] == "0.0064"
    assert grading_driver.is_sound()


def test_a_sample_is_paid_for_and_shows_its_judgment_and_gives_no_score(grading_driver, tool, cli):
    grading_driver.save(validator())
    grading_driver.answers("yes", "bad", "yes")
    sampled = cli("sample", grading_driver.run, "--evaluator", "sources", "--row", 2, "--row", 1).data
    assert [(one["row"], one["value"], one["measurement"]["value"]) for one in sampled["executions"]] == [
        (1, None, 0),
        (2, None, 1),
    ]
    assert (len(tool.calls), cli("cost", grading_driver.run).data["kinds"]["sample"]["knownUsd"]) == (2, "0.004")
    assert (cli("show").data["selectedPass"], grading_driver.gate(SUPPORTED).codes[0]) == (None, "score_missing")
    assert cli("pass", "select", sampled["passId"]).error["code"] == "not_selectable"
    assert cli("sample", grading_driver.run, "--evaluator", "sources", "--row", 3).error["code"] == "row_not_found"


def test_not_applicable_lowers_coverage_unless_the_policy_takes_it_out_and_abstaining_always_does(grading_driver, tool):
    tool.replies = {"other": structured(declined("not_applicable")), "unsure": structured(declined())}
    grading_driver.save(validator())
    found = []
    for outputs in (["yes", "other"], ["yes", "unsure"], ["other"]):
        grading_driver.answers(*outputs)
        grading_driver.grade(plan("sources"))
        mean = {"mean": {"score": "sources", "min": 1}}
        found.append([grading_driver.gate(SUPPORTED, mean, **more).exit for more in ({}, {"notApplicable": "exclude"})])
    assert found == [[3, 0], [3, 3], [3, 3]]


@pytest.mark.parametrize("options", [(), ("--managed",)])
def test_a_workflow_pins_a_plan_and_its_pass_comes_before_its_gate(grading_driver, cli, sandbox, options):
    grading_driver.save(validator(), assertion("alone", "/output"))
    suite = Path(shutil.copytree(DATASET, "suite"))
    unpinned = cli("validate", suite).data["suite"]
    write(
        suite / "evalledger.yaml",
        (suite / "evalledger.yaml").read_text() + f"grading: {json.dumps(plan('alone', 'sources'))}\n",
    )
    gate = grading_driver.file({"rules": [SUPPORTED, {"cost": {"maxUsd": "0.001"}}]})
    made = cli("run", suite, "--gate", gate, "--out", "bundle", *options)
    assert (made.codes, made.data["pass"]["counts"]["scored"], made.data["suite"] != unpinned) == (
        ["cost_above_max"],
        10,
        True,
    )
    types = [payload_of(line)["type"] for line in Path("bundle/events.jsonl").read_bytes().splitlines()]
    assert types[-3:] == ["pass.completed", "gate.decided", "workflow.completed"]
    assert (cli("verify", "bundle").data["gate"], cli("audit").exit) == (made.data["gate"], 0)
    assert cli("run", suite, "--bundle-only").error["code"] == "usage"


def test_a_bundle_with_a_paid_call_is_not_published_and_one_with_assertions_alone_is(grading_driver, cli, sql):
    grading_driver.save(validator(), assertion("alone", "/output"))
    for name in ("sources", "alone"):
        grading_driver.answers("yes", options=["--plan", grading_driver.file(plan(name)), "--out", name])
    sql("DROP SCHEMA evalledger CASCADE")
    assert cli("publish", "alone").error["code"] == "evaluator_not_found"
    grading_driver.save(validator(), assertion("alone", "/output"))
    assert "grade against the server" in cli("publish", "sources").error["message"]
    assert (
        cli("publish", "alone").exit,
        cli("show").data["pass"]["counts"]["scored"],
        cli("audit", "--reset").exit,
    ) == (0, 1, 0)


def test_execution_detail_the_pass_the_run_and_the_week_agree_to_the_digit(grading_driver, tool, cli):
    tool.replies["fails"] = {"content": [], "isError": True}
    names = ["sources", "free", "unpriced", "judge", "guess", "alone"]
    grading_driver.save(
        validator(),
        validator("free", "free"),
        validator("unpriced", "unpriced"),
        judge(),
        judge("guess", model="unpriced"),
        assertion("alone", "/output"),
    )
    grading_driver.answers("yes", "fails", "bad")
    graded = grading_driver.grade(plan(*names[1:], enrichment="sources"))
    assert [tuple(stage["cost"].values()) for stage in graded["stages"]] == [
        ("0.006", "complete"), ("0", "complete"), ("0", "unknown"),
        ("0.0006", "complete"), ("0", "unknown"), ("0", "complete"),
    ]  # fmt: skip

    def totals():
        details = sum(
            Decimal(call["costUsd"] or 0)
            for one in grading_driver.executions(graded["passId"])
            for call in one["calls"]
        )
        run, week = cli("cost", grading_driver.run).data, cli("cost").data
        views = [
            cli("pass", "show", graded["passId"]).data["cost"],
            run["selectedPassCost"],
            run["total"],
            week["total"],
            cli("show").data["cost"],
        ]
        assert run["parts"] == week["parts"]
        return [str(details.normalize()), *(view["knownUsd"] for view in views), grading_driver.spent()], {
            view["coverage"] for view in views
        }

    assert totals() == (["0.0066"] * 7, {"partial"})
    for name, usd in (("unpriced", "0.000000000000000001"), ("sources", "$0")):
        adjusted = cli("funds", "adjust", graded["passId"], usd, "--row", 1, "--evaluator", name).data
    assert totals() == (["0.004600000000000001"] * 7, {"partial"})
    assert [(one["previousUsd"], one["costUsd"]) for one in adjusted["calls"][0]["adjustments"]] == [("0.002", "0")]
    grading_driver.grade(plan("sources"))
    assert totals()[0] == ["0.004600000000000001"] * 3 + ["0.010600000000000001"] * 4
    before = cli("cost").data
    assert (cli("rebuild").exit, cli("cost").data, grading_driver.is_sound()) == (0, before, True)
    assert "unknown" in cli.text("cost").out


def test_the_week_leaves_out_what_is_older(grading_driver, cli, monkeypatch):
    cli("import", MIXED)
    first = date.fromisoformat(cli("cost").data["parts"][0]["day"])
    for days, due in ((6, 1), (7, 0)):
        monkeypatch.setattr(
            "evalledger._local.ledger.now", lambda days=days: f"{first + timedelta(days)}T23:59:59.000000Z"
        )
        assert len(cli("cost").data["parts"]) == due


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ('view_executions SET facts = replace(facts, \'"value":"0"\', \'"value":"1"\')', "view_executions"),
        ("view_work SET state = replace(state, '\"passed\":0', '\"passed\":1')", "view_work"),
    ],
)
def test_an_audit_finds_a_projection_of_a_pass_that_was_changed(grading_driver, cli, sql, change, what):
    grading_driver.save(validator())
    grading_driver.answers("bad")
    grading_driver.grade(plan("sources"))
    sql(f"UPDATE evalledger.{change}")
    assert what in cli("audit").error["message"]
