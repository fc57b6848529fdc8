"""An evaluator's agreement with people, as the command shows it and as a gate requires it."""

import json
import uuid

import pytest

from evalledger_api.operations.handler import Handler
from tests.support.grading_driver import assertion, plan
from tests.support.many_runs import assert_filters_agree_with_verdicts
from tests.support.releases import NO_REGRESSION, is_sound, policy, refusal

POLITE = assertion("polite", "/output", "contains", value="please")
BALANCED = "+-" * 5


def agreement(*calibration, least=0.25, score="polite"):
    return {"agreement": {"score": score, "minKappa": least, "calibration": calibration}}


def graded(driver, marks, *options, evaluator="polite"):
    """Imports and grades a run whose answers the evaluator passes (`+`) or fails (`-`)."""
    rows = [{"output": "please" if mark == "+" else "no", "expected": "e"} for mark in marks]
    rows[0]["output"] += f" {uuid.uuid4()}"  # An identical import would be reused.
    return driver.answers(*rows, options=["--scorer", "contains", "--plan", driver.file(plan(evaluator)), *options])


def label(driver, run, marks):
    for row, mark in enumerate(marks):
        answer = driver.cli("label", "add", run, "pass" if mark == "+" else "fail", "--row", row, "--score", "polite")
        assert answer.exit == 0, answer.out


def calibrated(driver, marks=BALANCED, labels=BALANCED):
    """Returns a graded, labelled run and its grading pass."""
    run = graded(driver, marks).data["runId"]
    label(driver, run, labels)
    return run, driver.cli("evaluator", "agreement", "polite").data["passes"][-1]["passId"]


def outcome(answer):
    return answer.exit, [reason["code"] for reason in answer.data["gate"]["reasons"]]


@pytest.fixture
def driver(grading_driver):
    grading_driver.save(POLITE)
    return grading_driver


@pytest.mark.slow
def test_the_command_shows_one_versions_table_and_says_unknown_without_labels(driver):
    def shown(*options):
        return driver.cli("evaluator", "agreement", "polite", *options).data

    run = graded(driver, "+++--").data["runId"]
    assert (shown()["kappa"], shown()["wherePeoplePass"]["wilson95"]) == (None, None)
    label(driver, run, "++---")
    found = shown()
    assert found["table"] == {"bothPass": 2, "onlyPeoplePass": 0, "onlyEvaluatorPasses": 1, "bothFail": 2}
    assert (found["kappa"], found["wherePeopleFail"]["agreed"]) == ("0.615384615384", 2)
    driver.save(assertion("polite", "/output"))
    assert (shown()["version"], shown()["passes"], shown("--version", 1)) == (2, [], found)
    assert refusal(driver.cli("evaluator", "agreement", "absent")) == (2, "evaluator_not_found")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["grading_driver", "served"])
def test_an_unlabelled_run_is_released_on_the_labels_of_an_earlier_one(place, request):
    driver = request.getfixturevalue(place)
    cli = driver.cli
    if place == "served":
        driver.worker()
    driver.save(POLITE)
    earlier, calibration = calibrated(driver)
    gate = policy(agreement(calibration))
    assert outcome(graded(driver, "++", "--gate", policy(agreement()))) == (3, ["agreement_unknown"])
    assert outcome(cli("gate", driver.run, "--gate", gate)) == (0, [])
    assert outcome(cli("gate", driver.run, "--gate", policy(agreement(calibration, least=0.9)))) == (
        3,
        ["agreement_not_shown"],
    )
    assert is_sound(cli, driver.run)
    assert outcome(cli("gate", earlier, "--gate", gate)) == (0, [])
    assert is_sound(cli, earlier)
    assert outcome(graded(driver, "++", "--gate", gate)) == (0, [])
    assert (cli("check", driver.run, "--gate", "release").exit, is_sound(cli, driver.run)) == (0, True)

    label(driver, earlier, "-+" * 5)
    assert cli("check", driver.run, "--gate", "release").data["refusal"] == "decision_outdated"
    assert outcome(cli("gate", driver.run)) == (1, ["agreement_below_min"])
    assert is_sound(cli, driver.run)


@pytest.mark.slow
def test_what_does_not_show_agreement_does_not_release(driver):
    cli = driver.cli
    _, calibration = calibrated(driver)
    run = graded(driver, "+" * 10).data["runId"]

    def decided(*rules, **more):
        return outcome(cli("gate", run, "--gate", policy(*rules, **more)))

    assert decided(agreement(calibration, score="contains")) == (3, ["agreement_no_evaluator"])
    assert decided(agreement(calibration, run)) == (3, ["calibration_missing"])
    label(driver, run, "+")
    assert decided(agreement()) == (3, ["agreement_undefined"])
    label(driver, run, BALANCED)
    assert decided(agreement(least=0.6), preferHumanLabels=True) == (1, ["agreement_below_min"])
    driver.save(assertion("polite", "/output"))
    newer = graded(driver, "++", "--gate", policy(agreement(calibration)), evaluator="polite@2")
    assert outcome(newer) == (3, ["agreement_unknown"])


@pytest.mark.slow
def test_the_rule_goes_with_other_rules_and_loosens_none(driver):
    earlier, calibration = calibrated(driver)
    every_case = graded(driver, "+-", "--gate", policy({"passRate": {"min": 1}}, agreement(calibration)))
    assert "graded_score_failed" in outcome(every_case)[1]
    gate = policy(NO_REGRESSION, agreement(calibration))
    assert outcome(graded(driver, BALANCED, "--gate", gate, "--baseline", earlier)) == (0, [])
    assert is_sound(driver.cli, driver.run)
    assert outcome(driver.cli("compare", earlier, driver.run)) == (0, [])


@pytest.mark.slow
def test_a_host_cannot_choose_flattering_labels(driver, monkeypatch):
    earlier, calibration = calibrated(driver)
    gate = policy(agreement(calibration))
    present = Handler._calibration_heads
    label(driver, earlier, "-+" * 5)

    def only_the_first_labels(handler, rules):
        labels, grading_pass = present(handler, rules)
        return [labels.model_copy(update={"seq": len(BALANCED)}), grading_pass]

    monkeypatch.setattr(Handler, "_calibration_heads", only_the_first_labels)
    assert outcome(graded(driver, "++", "--gate", gate)) == (0, [])
    assert driver.cli("check", driver.run, "--gate", "release").data["refusal"] == "decision_outdated"
    monkeypatch.setattr(Handler, "_calibration_heads", lambda handler, rules: [])
    assert outcome(graded(driver, "++", "--gate", gate)) == (3, ["calibration_missing"])


@pytest.mark.slow
def test_a_revoked_keys_grades_show_nothing(served, team):
    cli = served.cli
    served.worker()
    served.save(POLITE)
    earlier, calibration = calibrated(served)
    run = graded(served, "++", "--managed", "--gate", policy(agreement(calibration))).data["runId"]
    assert cli("check", run, "--gate", "release").exit == 0
    assert (
        cli("gate", run, "--gate", policy(agreement(calibration), {"passRate": {"min": 0, "score": "polite"}})).exit
        == 0
    )
    cli("host", "revoke", cli("host", "key").data["keyId"], "--from", 0)
    found = cli("evaluator", "agreement", "polite").data
    assert (found["taintedRuns"], found["kappa"]) == ([earlier], None)
    refused = cli("check", run, "--gate", "release")
    assert (refused.data["allowed"], "calibration_tainted" in json.dumps(refused.data)) == (False, True)
    assert outcome(cli("show", run))[1] == ["calibration_tainted"]
    assert_filters_agree_with_verdicts(team)
    (later,) = team.http("GET", f"/api/v1/runs/{run}/decisions").json()["items"]
    assert [reason["code"] for reason in later["gate"]["reasons"]] == ["calibration_tainted"]
    assert cli("audit").exit == 0
    assert outcome(cli("gate", run)) == (3, ["calibration_missing"])
