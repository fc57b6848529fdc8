"""Slices and the quarantine, with grading passes, labels, baselines and proposals."""

import pytest

from tests.support.grading_driver import assertion, plan
from tests.support.releases import NO_REGRESSION, imported, is_sound, policy, take_steps

ALL_PASS = {"passRate": {"min": 1}}
SAFETY = {"category": "safety"}


def listing(case):
    return [{"case": case, "reason": "It times out", "expires": "2099-03-31"}]


@pytest.mark.slow
def test_graded_scores_and_labels_are_read_by_slice_and_a_quarantine_leaves_them_out(grading_driver):
    cli = grading_driver.cli
    grading_driver.save(assertion("polite", "/output", "contains", value="please"))
    grading_driver.answers(
        {"output": "ok please", "expected": "ok", "metadata": SAFETY},
        {"output": "ok", "expected": "ok"},
        options=["--scorer", "contains", "--plan", grading_driver.file(plan("polite"))],
    )

    def codes(*rules, **more):
        return cli("gate", grading_driver.run, "--gate", policy(*rules, **more)).codes

    assert codes({"mustPass": {"score": "polite", "where": SAFETY}}) == []
    assert codes({"mustPass": {"score": "polite", "whereNot": SAFETY}}) == ["must_pass_failed"]
    assert codes(ALL_PASS, quarantine=listing("case-1")) == []
    assert codes(ALL_PASS, quarantine=listing("case-0")) == ["graded_score_failed"]
    cli("label", "add", grading_driver.run, "pass", "--row", 0)
    assert codes({"review": {"where": SAFETY}}) == []
    assert codes({"review": {"whereNot": SAFETY}}) == ["review_pending"]
    assert is_sound(cli, grading_driver.run)


def test_a_comparison_leaves_out_what_the_decision_did(cli):
    gate = policy(NO_REGRESSION, quarantine=listing("c1"))
    before = imported(cli, "++", "--gate", gate).data["runId"]
    after = imported(cli, "+-", "--gate", gate, "--baseline", before)
    assert (after.exit, cli("compare", before, after.data["runId"]).exit) == (0, 0)


def test_under_governance_a_quarantine_needs_a_proposal_that_shows_it(team, remote, monkeypatch):
    any_import = {"provenance": {"origin": "imported", "hosts": ["developer"]}}
    remote("host", "enrol", remote("host", "key").data["file"])
    made = remote("proposal", "create", "--policy", policy(ALL_PASS, any_import)).data
    with monkeypatch.context() as patch:
        patch.setenv("EVALLEDGER_TOKEN", team.token("releaser"))
        assert take_steps(remote, made, "review", "approve", "publish", "activate").exit == 0
    lenient = policy(ALL_PASS, any_import, quarantine=listing("c1"))
    run = imported(remote, "+-", "--gate", lenient).data
    assert (run["gate"]["verdict"], run["standing"]["authoritative"]) == ("pass", False)
    assert any("policy" in doubt for doubt in run["standing"]["doubts"])
    proposed = remote("proposal", "create", "--policy", lenient).data
    assert '+    "case": "c1",' in remote("proposal", "show", proposed["id"]).data["differences"]
