"""How activations, revocations and promotions change a gate."""

import pytest

from evalledger_kernel.governance.gates import GateState, approves_suite_change, gate_stream, is_stray
from evalledger_kernel.replay import split_streams
from tests.kernel.governing import (
    BASELINE_RUN,
    GATE,
    OTHER_POLICY,
    OTHER_RUN,
    OTHER_SUITE,
    POLICY,
    RUN,
    SUITE,
    activated,
    append,
    baseline,
    gate,
    governed,
    new_history,
    promoted,
    refused_with,
    revoked,
)


def test_a_gate_is_governed_only_once_a_policy_is_activated():
    assert not gate(promoted(), activated(suite=SUITE)).is_governed
    assert gate(activated(policy=POLICY)).is_governed


def test_governing_a_gate_drops_the_baseline_that_anyone_could_promote():
    assert gate(promoted(), governed()).now.baseline is None


def test_a_change_keeps_the_parts_that_it_does_not_name():
    state = gate(governed(baseline=baseline()), activated(policy=OTHER_POLICY)).now
    assert (state.policy, state.suite, state.baseline) == (OTHER_POLICY, SUITE, baseline())


def test_revoking_the_active_policy_leaves_the_gate_governed_with_none():
    state = gate(governed(), revoked(policy=POLICY)).now
    assert (state.governed, state.policy, state.revoked) == (True, None, [POLICY])


def test_revoking_an_earlier_policy_leaves_the_active_one():
    state = gate(governed(), activated(policy=OTHER_POLICY), revoked(policy=POLICY)).now
    assert (state.policy, state.revoked) == (OTHER_POLICY, [POLICY])


def test_activating_a_revoked_policy_again_lifts_its_revocation():
    assert gate(governed(), revoked(policy=POLICY), governed()).now.revoked == []


def test_the_state_before_a_position_leaves_out_the_event_there():
    history = gate(governed(), activated(policy=OTHER_POLICY))
    assert (history.before(10), history.before(20).policy, history.before(21).policy) == (None, POLICY, OTHER_POLICY)


def test_only_a_new_baseline_counts_as_a_promotion():
    assert list(gate(promoted(), activated(suite=SUITE), promoted(RUN)).promotions()) == [10, 30]


@pytest.mark.parametrize(
    ("events", "suite", "run", "is_approved"),
    [
        ([governed(baseline=baseline(suite=OTHER_SUITE))], SUITE, BASELINE_RUN, True),
        ([governed(baseline=baseline(suite=OTHER_SUITE))], SUITE, OTHER_RUN, False),
        ([governed(baseline=baseline())], OTHER_SUITE, BASELINE_RUN, False),
        ([governed(baseline=baseline())], SUITE, BASELINE_RUN, False),
        ([activated(suite=SUITE), promoted(suite=OTHER_SUITE)], SUITE, BASELINE_RUN, False),
        ([], SUITE, BASELINE_RUN, False),
    ],
)
def test_a_change_of_suite_is_approved_only_from_a_governed_baseline_to_the_active_suite(
    events, suite, run, is_approved
):
    assert approves_suite_change(gate(*events).now, suite, run) == is_approved


@pytest.mark.parametrize(
    ("name", "is_governed", "due"), [("other", True, True), (GATE, True, False), ("other", False, False)]
)
def test_a_gate_is_stray_only_beside_governed_ones(name, is_governed, due):
    assert is_stray(name, [GateState(gate=GATE, governed=is_governed)]) == due


def promote(gate_event, promotion):
    history = new_history()
    history.states[gate_stream(GATE)] = gate(gate_event).now
    append(history, gate_stream(GATE), promotion)
    return history.states[gate_stream(GATE)]


@pytest.mark.parametrize("before", [governed(), governed(baseline=baseline(suite=OTHER_SUITE))])
def test_a_governed_gates_first_baseline_of_a_suite_cannot_be_promoted(before):
    with refused_with("illegal_transition", "must be proposed"):
        promote(before, promoted(RUN))


def test_a_governed_baseline_can_be_replaced_by_one_of_the_same_suite():
    assert promote(governed(baseline=baseline()), promoted(RUN)).baseline.run == RUN


def test_a_promotion_cannot_be_recorded_in_another_gates_stream():
    with refused_with("illegal_transition", "out of place"):
        append(new_history(), gate_stream("other"), promoted())


@pytest.mark.parametrize(("position", "around"), [(5, [0, 10]), (15, [10, 30]), (25, [10, 30]), (35, [30])])
def test_a_position_lies_between_the_promotions_around_it(position, around):
    history = gate(promoted(), activated(suite=SUITE), promoted(OTHER_RUN))
    assert (history.promotions_around(position), history.last_promotion) == (around, 30)


def test_a_gate_that_never_had_a_baseline_counts_from_the_start():
    assert (gate().promotions_around(5), gate().last_promotion) == ([0], 0)


@pytest.mark.parametrize("of_gate", [[], [gate_stream(GATE)]])
def test_the_gates_stream_approves_a_change_of_suite_and_belongs_to_neither_run(of_gate):
    own, of_baseline = [f"control/labels/{RUN}"], [f"run/{BASELINE_RUN}", f"control/labels/{BASELINE_RUN}"]
    assert split_streams(own + of_baseline + of_gate, BASELINE_RUN) == (own, of_baseline, bool(of_gate))
