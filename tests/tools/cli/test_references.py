"""Commands take prefixes, `latest`, upper-case ids and large limits, on their own ledger and on a server alike.

The operations behind them take less: a change needs a whole id in lower case, and a page has at most 1,000 items.
"""

import os

import pytest

from tests.support.grading_driver import assertion, judge, plan
from tests.support.releases import NO_REGRESSION, imported, policy, refusal

pytestmark = pytest.mark.slow


def prefix(identifier):
    return identifier[:10].upper()


def failures(cli, *commands):
    answers = [cli(*command) for command in commands]
    return [answer.out for answer in answers if answer.exit]


@pytest.fixture(params=["grading_driver", "served"])
def grading(request):
    """A run of two answers that an assertion and a judge have graded, on each kind of ledger."""
    driver = request.getfixturevalue(request.param)
    if "EVALLEDGER_SERVER" in os.environ:
        driver.worker()
    driver.save(assertion("polite", "/output"), judge())
    driver.answers("a", "b")
    driver.grade(plan("polite", "judge"), "--select")
    return driver


def test_a_run_is_named_by_a_prefix_in_upper_case_or_as_latest(deciding):
    gate = policy(NO_REGRESSION, name="paired")
    baseline = prefix(imported(deciding, "++").data["runId"])
    run = imported(deciding, "++", "--gate", gate, "--baseline", baseline).data["runId"]
    for number, name in enumerate((prefix(run), run.upper(), "latest")):
        assert not failures(
            deciding,
            ["show", name],
            ["cost", name],
            ["compare", baseline, name],
            ["gate", name, "--baseline", baseline],
            ["report", name, "--decision", prefix(run), "--csv", "report.csv"],
            ["attest", name, "--decision", run.upper()],
            ["export", name, "--out", f"bundle-{number}"],
            ["label", "queue", name],
            ["label", "add", name, "pass", "--row", 0],
            ["label", "list", name],
            ["pass", "list", name],
        )
    assert not failures(deciding, ["erase", prefix(run), "--row", 0, "--yes"], ["erase", "latest", "--yes"])


def test_a_run_is_promoted_and_checked_by_a_prefix(either):
    run = prefix(imported(either, "++", "--gate", policy({"passRate": {"min": 1}})).data["runId"])
    assert not failures(either, ["promote", run], ["check", run, "--gate", "release"])


@pytest.mark.parametrize("command", ["cancel", "retry"])
def test_a_prefix_gets_the_same_refusal_as_the_whole_id(either, sandbox, command):
    run = imported(either, "+").data["runId"]
    assert either(command, prefix(run)).error == either(command, run).error


def test_a_grading_pass_is_named_by_a_prefix_in_upper_case(grading):
    cli = grading.cli
    name = prefix(grading.last)
    assert not failures(
        cli,
        ["pass", "show", name],
        ["evidence", "latest", "--pass", name, "--all"],
        ["grade", "latest", "--plan", grading.file(plan("polite", "judge")), "--carry-over", name],
        ["sample", prefix(grading.run), "--row", 0, "--evaluator", "POLITE@v1"],
        ["pass", "select", name],
        ["funds", "adjust", name, "0.5", "--row", 0, "--evaluator", "judge"],
    )
    assert cli("pass", "cancel", name).error == cli("pass", "cancel", grading.last).error


def test_evidence_of_a_score_that_the_grading_pass_lacks_is_not_found(grading):
    answer = grading.cli("evidence", "--row", 0, "--score", "Right queue")
    assert refusal(answer) == (2, "execution_not_found")


def test_a_proposal_is_named_by_a_prefix_in_upper_case(either):
    imported(either, "+")
    gate = policy(NO_REGRESSION)
    name = prefix(either("proposal", "create", "--policy", gate, "--baseline", "latest", "--new-gate").data["id"])
    assert not failures(
        either,
        ["proposal", "edit", name, "--policy", gate],
        ["proposal", "show", name],
        ["proposal", "review", name],
        ["proposal", "revoke", name],
    )


def test_members_roles_and_tokens_are_named_in_any_letter_case(either):
    assert either("team", "role", "Reader", "--permission", "EVALUATION.READ").exit == 0
    assert either("team", "add", "Ada", "--role", "READER").exit == 0
    token = either("token", "create", "ADA").data["id"]
    assert not failures(
        either,
        ["team", "grant", "ADA", "--role", "Viewer"],
        ["token", "revoke", token.upper()],
        ["team", "remove", "ADA"],
    )


def test_a_limit_may_be_larger_than_a_page(either):
    imported(either, "-" * 1_001)
    lists = [["runs"], ["trace", "list"], ["retention", "reads"]]
    assert not failures(either, *([*command, "--limit", 5_000] for command in lists))
    assert len(either("show", "--limit", 5_000).data["rows"]) == 1_001
    assert len(either("label", "queue", "--limit", 5_000).data["rows"]) == 1_001


def test_the_largest_limits_that_the_help_offers_are_taken(grading):
    assert not failures(
        grading.cli,
        ["pass", "show", grading.last, "--limit", 1_000_000],
        ["evidence", "--limit", 1_000_000],
        ["cost", "--days", 366],
    )
    assert grading.cli("compare", "latest", "latest", "--limit", 1_000).exit == 0
