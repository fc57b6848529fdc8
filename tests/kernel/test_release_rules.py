"""When a subject may ship, be rolled back to, or become the baseline."""

from dataclasses import replace

import pytest

from evalledger_kernel.events.work import signed_verdict
from evalledger_kernel.facts import no_verdict
from evalledger_kernel.governance.authority import check_authority
from evalledger_kernel.governance.release import ReleaseCandidate, ReleaseRules, ReleaseTarget, TryCounts
from evalledger_schemas.releases import Tries
from tests.kernel.governing import (
    BASELINE_RUN,
    COMPARING,
    OTHER_ENTRY,
    OTHER_POLICY,
    OTHER_RUN,
    OTHER_SUITE,
    POLICY,
    RUN,
    SUITE,
    activated,
    baseline,
    compared_with,
    decision,
    find_workflow,
    gate,
    governed,
    promoted,
    revoked,
)
from tests.support.streams import ALL_PASS

NEWEST_FIRST = [RUN, OTHER_RUN, BASELINE_RUN]


class Gate:
    """A gate with events at positions 10, 20 and so on. A decision is at 15 unless a test says otherwise."""

    def __init__(self, *events, tries=1):
        self.history = gate(*events)
        count = Tries(runs=tries, passes=0)
        self.rules = ReleaseRules(
            self.history, find_workflow, lambda *_: TryCounts(count, count, count), "2026-01-01T00:00:00Z"
        )

    def _candidates(self, decisions, **changes):
        found = []
        for one in decisions:
            authority = check_authority(one, self.history.before(one.position), lambda stream: 0, find_workflow)
            found.append(replace(ReleaseCandidate(one, authority, signed_verdict(one.body), lambda: True), **changes))
        return found

    def _refusal(self, ruling):
        release = self.rules.release(ruling, None)
        assert release.allowed == (release.refusal is None)
        assert release.message
        return release.refusal

    def ship(self, *decisions, wanted=None, **changes):
        found = self._candidates(decisions, **changes)
        return self._refusal(self.rules.may_ship(found, NEWEST_FIRST, wanted or ReleaseTarget()))

    def roll_back(self, *decisions, wanted=None, **changes):
        return self._refusal(
            self.rules.may_roll_back(self._candidates(decisions, **changes), wanted or ReleaseTarget())
        )

    def promote(self, *decisions, reset=False, is_tainted=False):
        return self._refusal(self.rules.may_promote(self._candidates(decisions), NEWEST_FIRST, RUN, reset, is_tainted))


@pytest.mark.parametrize("events", [[], [governed()]], ids=["ungoverned", "governed"])
def test_a_subject_that_passed_may_ship(events):
    assert Gate(*events).ship(decision(), wanted=ReleaseTarget(SUITE, POLICY)) is None


def test_a_subject_with_no_decision_cannot_ship():
    assert Gate().ship() == "no_decision"


@pytest.mark.parametrize("marks", ["F", "E"])
def test_a_fail_or_an_inconclusive_verdict_cannot_ship(marks):
    assert Gate().ship(decision(marks=marks)) == "not_passed"


def test_a_pass_that_a_revoked_key_signed_cannot_ship():
    assert Gate().ship(decision(), verdict=no_verdict("tainted")) == "not_passed"


def test_an_advisory_pass_cannot_ship_under_a_governed_gate():
    assert Gate(governed()).ship(decision(scope="ci")) == "no_authoritative_decision"


def test_an_advisory_pass_does_not_hide_an_authoritative_fail():
    assert Gate(governed()).ship(decision(scope="ci"), decision(marks="F", run=OTHER_RUN)) == "not_passed"


def test_deciding_an_old_run_again_does_not_hide_a_newer_runs_fail():
    assert Gate().ship(decision(run=OTHER_RUN, position=16), decision(marks="F")) == "not_passed"


def test_a_newer_runs_pass_replaces_an_older_runs_fail():
    assert Gate().ship(decision(position=16), decision(marks="F", run=OTHER_RUN)) is None


@pytest.mark.parametrize(
    ("wanted", "refusal"),
    [
        (ReleaseTarget(suite=OTHER_SUITE), "suite_differs"),
        (ReleaseTarget(policy=OTHER_POLICY), "policy_differs"),
        (ReleaseTarget(suite=SUITE, run=OTHER_RUN), "no_decision"),
    ],
)
def test_only_what_was_tested_may_ship(wanted, refusal):
    assert Gate().ship(decision(), wanted=wanted) == refusal


@pytest.mark.parametrize(
    ("later", "refusal"),
    [
        (revoked(policy=POLICY), "policy_revoked"),
        (revoked(suite=SUITE), "suite_revoked"),
        (activated(policy=OTHER_POLICY), "decision_superseded"),
        (activated(suite=OTHER_SUITE), "suite_superseded"),
        (activated(suite=SUITE, workflow=OTHER_ENTRY), "suite_superseded"),
    ],
)
def test_a_pass_cannot_ship_once_its_policy_or_suite_is_withdrawn(later, refusal):
    assert Gate(governed(), later).ship(decision()) == refusal


@pytest.mark.parametrize(
    ("later", "refusal"),
    [
        (revoked(baseline=baseline()), "baseline_revoked"),
        (activated(baseline=baseline(OTHER_RUN)), "decision_superseded"),
        (promoted(OTHER_RUN), None),
    ],
)
def test_a_comparison_outlasts_a_promotion_but_not_a_proposed_or_revoked_baseline(later, refusal):
    passed = compared_with(BASELINE_RUN, decision(COMPARING))
    assert Gate(governed(COMPARING, baseline=baseline()), later).ship(passed) == refusal


def test_a_pass_cannot_ship_while_it_is_being_decided_again():
    passed = decision()
    assert Gate().ship(replace(passed, facts=passed.facts.model_copy(update={"awaited": "1"}))) == "decision_pending"


def test_a_pass_that_is_out_of_date_cannot_ship():
    assert Gate().ship(decision(), is_current=lambda: False) == "decision_outdated"


@pytest.mark.parametrize(
    ("limit", "tries", "refusal"),
    [
        ("maxTries", 2, None),
        ("maxTries", 3, "too_many_tries"),
        ("maxGateTries", 2, None),
        ("maxGateTries", 3, "too_many_gate_tries"),
    ],
)
def test_a_pass_cannot_ship_after_more_tries_than_the_policy_allows(limit, tries, refusal):
    assert Gate(tries=tries).ship(decision(ALL_PASS | {limit: 2})) == refusal


def test_the_baseline_may_ship_with_nothing_to_be_compared_with():
    assert Gate(promoted(RUN)).ship(decision(COMPARING)) is None


PROMOTED = [governed(baseline=baseline()), promoted(RUN)]


def test_a_promoted_run_may_be_rolled_back_to_whatever_is_active_now():
    assert Gate(*PROMOTED, activated(policy=OTHER_POLICY), promoted(OTHER_RUN)).roll_back(decision()) is None


def test_a_run_that_was_never_promoted_cannot_be_rolled_back_to():
    assert Gate(governed()).roll_back(decision()) == "never_promoted"


def test_a_promotion_from_before_the_gate_was_governed_allows_no_rollback():
    assert Gate(promoted(RUN), governed()).roll_back(decision(position=5)) == "never_promoted"


@pytest.mark.parametrize(
    ("later", "refusal"),
    [
        (revoked(baseline=baseline(RUN)), "baseline_revoked"),
        (revoked(policy=POLICY), "policy_revoked"),
        (revoked(suite=SUITE), "suite_revoked"),
    ],
)
def test_what_rests_on_something_revoked_cannot_be_rolled_back_to(later, refusal):
    assert Gate(*PROMOTED, later).roll_back(decision()) == refusal


def test_a_revoked_command_cannot_be_rolled_back_to_when_its_suite_is_approved_with_another():
    passed = decision()
    later = [revoked(suite=SUITE, workflow=passed.workflow.digest), activated(suite=SUITE, workflow=OTHER_ENTRY)]
    assert Gate(*PROMOTED, *later).roll_back(passed) == "suite_revoked"


def test_a_rollback_must_be_to_the_suite_that_was_tested():
    assert Gate(*PROMOTED).roll_back(decision(), wanted=ReleaseTarget(suite=OTHER_SUITE)) == "suite_differs"


def test_a_tainted_run_cannot_be_rolled_back_to():
    assert Gate(*PROMOTED).roll_back(decision(), verdict=no_verdict("tainted")) == "not_passed"


def test_an_ungoverned_gates_first_baseline_needs_no_comparison():
    assert Gate().promote(decision(COMPARING)) is None


@pytest.mark.parametrize(("reset", "refusal"), [(False, "not_passed"), (True, None)])
def test_replacing_an_ungoverned_baseline_without_a_comparison_needs_a_reset(reset, refusal):
    assert Gate(promoted()).promote(decision(COMPARING), reset=reset) == refusal


def test_a_reset_does_not_promote_a_fail():
    assert Gate().promote(decision(marks="F"), reset=True) == "not_passed"


def test_a_run_is_not_promoted_while_its_subjects_latest_decision_fails():
    assert Gate().promote(decision(marks="F", run=OTHER_RUN, position=16), decision()) == "not_passed"


@pytest.mark.parametrize(
    ("current", "is_tainted", "refusal"),
    [
        (baseline(), False, None),
        (None, False, "baseline_reset_needed"),
        (baseline(suite=OTHER_SUITE), False, "baseline_reset_needed"),
        (baseline(), True, "baseline_reset_needed"),
    ],
)
def test_a_governed_gate_promotes_only_over_a_sound_baseline_of_the_same_suite(current, is_tainted, refusal):
    assert Gate(governed(baseline=current)).promote(decision(), is_tainted=is_tainted) == refusal


def test_a_governed_baseline_is_not_replaced_by_a_run_that_was_compared_with_an_older_one():
    passed = compared_with(BASELINE_RUN, decision(COMPARING))
    assert Gate(governed(COMPARING, baseline=baseline()), promoted(OTHER_RUN)).promote(passed) == "decision_superseded"
