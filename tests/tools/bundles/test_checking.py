"""`check` on a bundle, which says MAY SHIP only of what a bundle can show."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from evalledger_schemas.base import time_text
from tests.support.grading_driver import assertion, plan
from tests.support.paths import FIXTURES, write
from tests.support.releases import NO_REGRESSION, STEPS, imported, policy, refusal, take_steps
from tests.support.suites import shell

HALF = {"passRate": {"min": 0.5}}
ALL = {"passRate": {"min": 1}}


def ruling(answer):
    return answer.exit, answer.data["refusal"]


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", "suite", *identity, *arguments], text=True).strip()


def test_only_a_pass_under_that_gate_and_that_policy_may_ship(embedded, elsewhere):
    gate = policy(HALF)
    imported(embedded, "+-", "--gate", gate, "--bundle-only", "--out", "passed.zip")
    imported(embedded, "--", "--gate", gate, "--bundle-only", "--out", "failed")
    assert ruling(elsewhere("check", "passed.zip", "--gate", "release")) == (0, None)
    assert ruling(embedded("check", "passed.zip", "--gate", gate)) == (0, None)
    assert ruling(elsewhere("check", "passed.zip", "--gate", policy(ALL))) == (3, "policy_differs")
    assert ruling(elsewhere("check", "passed.zip", "--gate", "nightly")) == (3, "no_decision")
    assert ruling(elsewhere("check", "passed.zip", "--gate", gate, "--commit", "a" * 40)) == (3, "commit_not_tested")
    assert refusal(elsewhere("check", "passed.zip", "--gate", gate, "--commit", "")) == (2, "usage")
    assert refusal(elsewhere("check", "passed.zip", "--gate", gate, "--rollback")) == (2, "not_in_bundle")
    assert elsewhere("verify", "failed").exit == 0
    assert ruling(embedded("check", "failed", "--gate", gate)) == (1, "not_passed")


def test_it_says_what_a_bundle_cannot_show_and_which_baseline_it_was_against(embedded, elsewhere):
    weak = imported(embedded, "--", "--bundle-only", "--out", "weak.zip").data
    imported(embedded, "--", "--gate", policy(NO_REGRESSION), "--baseline", "weak.zip", "--bundle-only", "--out", "pr")
    data = elsewhere("check", "pr", "--gate", "release").data
    assert (data["baseline"]["runId"], data["baseline"]["signers"]) == (weak["runId"], [weak["host"]])
    assert [data[name] for name in ("governed", "standing", "subjectTries", "gateTries")] == [None] * 4
    text = elsewhere.text("check", "pr", "--gate", "release").out
    assert f"baseline run {weak['runId'][:12]}, of commit unknown, signed by {weak['host']}" in text
    assert text.count("not shown") == len(data["notShown"]) == 3


@pytest.mark.slow
def test_the_latest_decision_counts_and_a_later_grading_pass_outdates_it(grading_driver, elsewhere):
    cli = grading_driver.cli

    def checked(name):
        cli("export", run, "--out", name)
        cli("trust", "export", "--out", f"{name}.json")
        found = ruling(elsewhere("check", name, "--gate", "release", "--trust", f"{name}.json"))
        assert found == ruling(cli("check", run, "--gate", "release"))
        return found

    run = grading_driver.run = imported(cli, "+-", "--gate", policy(HALF)).data["runId"]
    cli("gate", run, "--gate", policy(ALL))
    assert checked("failed") == (1, "not_passed")
    cli("gate", run, "--gate", policy(HALF))
    assert checked("passed") == (0, None)
    grading_driver.save(assertion("answered", "/output"))
    grading_driver.grade(plan("answered"))
    assert checked("graded") == (3, "decision_outdated")


@pytest.mark.slow
def test_a_governed_gate_is_checked_only_against_its_ledger(remote, team, elsewhere, monkeypatch):
    gate, stray = policy(HALF), policy(HALF, name="mine")
    remote("host", "enrol", remote("host", "key").data["file"])
    proposal = remote("proposal", "create", "--policy", gate).data
    with monkeypatch.context() as patch:
        patch.setenv("EVALLEDGER_TOKEN", team.token("releaser"))
        take_steps(remote, proposal, *STEPS)
    advisory = imported(remote, "++", "--gate", gate, "--out", "advisory.zip")
    assert (advisory.exit, advisory.data["standing"]["authoritative"]) == (0, False)
    assert ruling(elsewhere("check", "advisory.zip", "--gate", "release")) == (3, "gate_governed")
    imported(remote, "++", "--gate", stray, "--out", "stray.zip")
    assert refusal(elsewhere("check", "stray.zip", "--gate", stray)) == (2, "gate_not_governed")


def test_a_bundle_that_does_not_say_whether_its_gate_is_governed_may_not_ship(embedded):
    released = FIXTURES / "format-4"
    answer = embedded("check", released / "bundle", "--gate", "release", "--trust", released / "trust.json")
    assert (answer.data["verdict"]["verdict"], ruling(answer)) == ("pass", (3, "governance_unknown"))


@pytest.mark.parametrize("limit", ["maxTries", "maxGateTries"])
def test_a_limit_on_tries_cannot_be_shown_to_hold(embedded, elsewhere, limit):
    assert imported(embedded, "+", "--gate", policy(ALL, **{limit: 3}), "--bundle-only", "--out", "run").exit == 0
    assert ruling(elsewhere("check", "run", "--gate", "release")) == (3, "tries_unknown")


def test_a_pass_that_rests_on_a_quarantine_ends_with_it(embedded, elsewhere, monkeypatch):
    last_day = datetime.now(UTC) + timedelta(days=2)
    gate = policy(ALL, quarantine=[{"case": "c1", "reason": "It is flaky", "expires": f"{last_day:%Y-%m-%d}"}])
    assert imported(embedded, "+-", "--gate", gate, "--bundle-only", "--out", "run").exit == 0
    assert ruling(elsewhere("check", "run", "--gate", gate)) == (0, None)
    monkeypatch.setattr("evalledger._backend.bundles.releases.now", lambda: time_text(last_day + timedelta(days=1)))
    assert ruling(elsewhere("check", "run", "--gate", gate)) == (3, "quarantine_expired")


@pytest.mark.slow
def test_a_commit_may_ship_only_by_a_run_of_its_own_files(cli, elsewhere, sandbox):
    suite, gate = shell("true"), policy(ALL).rename("suite/gate.yaml")
    git("init", "--initial-branch", "main")
    git("add", ".")
    git("commit", "--message", "Add the suite")
    commit = git("rev-parse", "HEAD")
    cli("run", suite, "--gate", gate, "--out", "clean.zip")
    assert f"commit   {commit[:12]} (main)\n" in elsewhere.text("show", "clean.zip").out
    assert ruling(elsewhere("check", "clean.zip", "--gate", gate, "--commit", commit)) == (0, None)
    assert ruling(elsewhere("check", "clean.zip", "--gate", gate, "--commit", "a" * 40)) == (3, "commit_not_tested")
    assert ruling(cli("check", "--gate", gate, "--commit", commit)) == (0, None)
    assert ruling(cli("check", suite, "--gate", gate, "--commit", "HEAD")) == (0, None)
    assert refusal(cli("check", "--gate", gate)) == (2, "usage")
    write("suite/notes.txt", "not committed")
    cli("run", suite, "--gate", gate, "--bundle-only", "--out", "dirty.zip")
    assert ruling(elsewhere("check", "dirty.zip", "--gate", gate, "--commit", commit)) == (3, "commit_dirty")
