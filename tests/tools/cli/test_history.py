"""`history` and `flaky`, which follow cases across runs."""

import json

import pytest

from evalledger_kernel.rows import key_of_name
from tests.support.grading_driver import assertion, plan
from tests.support.paths import write
from tests.support.suites import configure, dataset


def imported(cli, table, name="support"):
    return cli("import", write("rows.csv", table), "--name", name).data["runId"]


def outcomes(result):
    return [(trial["runId"], trial["outcome"]) for trial in result.data["trials"]]


@pytest.mark.slow
def test_history_lists_a_case_newest_first(either):
    first = imported(either, "id,passed,tone\nrefund,true,0.9\nother,true,1\n")
    second = imported(either, "id,passed,tone,error\nrefund,false,0.2,\n")
    billing = imported(either, "id,passed,error\nrefund,,HTTP 503\n", "billing")

    assert outcomes(either("history", "refund")) == [(billing, "errored"), (second, "failed"), (first, "passed")]
    by_key = either("history", key_of_name("refund"), "--name", "Support", "--limit", 1)
    assert (outcomes(by_key), by_key.data["more"]) == ([(second, "failed")], True)
    assert "tone = 0.2" in either.text("history", "refund").out
    assert either("history", "refund", "--name", "sup").error["code"] == "case_not_found"


def test_an_unnamed_case_goes_by_its_input_and_keeps_its_outcome_when_erased(cli):
    run = imported(cli, "input,passed\nWhere is it?,true\n")
    assert cli("history", "Where is it?").data["trials"][0]["names"]["label"] == "Where is it?"

    assert cli("erase", run, "--yes").exit == 0

    (trial,) = cli("history", "Where is it?").data["trials"]
    assert (trial["outcome"], trial["erased"], trial["names"]) == ("passed", True, None)


def test_an_import_shows_flakiness_only_among_its_own_trials(either):
    imported(either, "id,passed\nsteady,false\n")
    trials = ("a,true,,x", "a,false,,x", "b,true,,x", "b,,503,x", "c,true,,x", "c,false,,y", "steady,true,,x")
    run = imported(either, "\n".join(["id,passed,error,model", *trials]))

    found = either("flaky").data

    (case,) = found["cases"]
    assert (case["names"]["label"], case["passed"], case["failed"]) == ("a", 1, 1)
    assert case["lastFailed"] == {"runId": run, "row": 1}
    assert found["runs"] == {"repeated": 0, "single": 0, "unpinned": 2, "tainted": 0, "hasOlder": False}
    assert "2 runs cannot show that nothing changed" in either.text("flaky").out
    assert either("flaky", "--name", "other").error["code"] == "run_not_found"


def test_pages_hold_every_item_once_and_names_need_the_content_permission(remote, team):
    remote("host", "enrol", remote("host", "key").data["file"])
    imported(remote, "id,passed\n" + "a,true\na,false\n" * 2 + "b,true\nb,false\n")

    def get(what, token=..., **params):
        return team.http("GET", f"/api/v1/cases/{what}", token, params=params).json()

    first = get("flaky", limit=1)
    second = get("flaky", limit=1, cursor=first["next"])
    assert [page["items"][0]["names"]["label"] for page in (first, second)] == ["a", "b"]
    assert second["next"] is None
    newer = get("history", case="a", limit=3)
    older = get("history", case="a", cursor=newer["next"])
    assert [trial["row"]["trial"] for trial in newer["items"] + older["items"]] == [4, 3, 2, 1]
    reader = team.token(permissions=["evaluation.read"])
    items = get("flaky", reader)["items"] + get("history", reader, case="b")["items"]
    assert [item["names"] for item in items] == [None] * 4


def test_a_tainted_run_is_marked_and_shows_no_flakiness(cli):
    run = cli("import", write("rows.csv", "id,passed\na,true\na,false\n")).data
    assert len(cli("flaky").data["cases"]) == 1

    cli("host", "revoke", run["host"], "--from", run["position"] - 1)

    found = cli("flaky").data
    assert (found["cases"], found["runs"]["tainted"]) == ([], 1)
    assert [trial["tainted"] for trial in cli("history", "a").data["trials"]] == [True, True]
    assert "passed" not in cli.text("history", "a").out


@pytest.mark.slow
def test_graded_scores_decide_a_trial(grading_driver):
    grading_driver.save(assertion("has-total", "/output/total"))
    outputs = [("a", {"total": 1}), ("a", {}), ("b", {"total": 1}), ("b", {"total": 2})]
    grading_driver.answers(*({"id": name, "output": output} for name, output in outputs))
    grading_driver.grade(plan("has-total"))
    grading_driver.gate({"passRate": {"min": 1, "score": "has-total"}})
    cli = grading_driver.cli

    assert [case["names"]["label"] for case in cli("flaky").data["cases"]] == ["a"]
    assert [outcome for _, outcome in outcomes(cli("history", "a"))] == ["failed", "passed"]


@pytest.mark.slow
def test_flaky_compares_only_runs_of_one_pinned_subject_and_suite(cli, home, sandbox, upstream):
    configure(home, fees={upstream.destination: 0}, network=[upstream.destination])

    def run(version, wrong):
        upstream.behave = lambda call: call.send("no" if json.loads(call.body)["input"] == wrong else "ok")
        return cli("run", dataset({"url": upstream.url, "version": version}, cases=3)).data["runId"]

    passed = run("1", wrong=None)
    failed = run("1", wrong="c0")
    run("2", wrong="c1")
    run(None, wrong=None)
    run(None, wrong="c2")

    found = cli("flaky", "--name", "probe").data
    assert found["runs"] == {"repeated": 2, "single": 1, "unpinned": 2, "tainted": 0, "hasOlder": False}
    assert [outcome for _, outcome in outcomes(cli("history", "c0"))] == ["passed"] * 3 + ["failed", "passed"]
    (case,) = found["cases"]
    assert (case["names"]["label"], case["lastPassed"]["runId"], case["lastFailed"]["runId"]) == ("c0", passed, failed)
    recent = cli("flaky", "--runs", 4).data
    assert (recent["cases"], recent["runs"]["hasOlder"]) == ([], True)

    cli("erase", passed, "--yes")
    cli("erase", failed, "--yes")
    assert [(one["case"], one["names"]) for one in cli("flaky").data["cases"]] == [(key_of_name("c0"), None)]
