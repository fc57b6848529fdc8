"""Says what activating or revoking a proposal does to its gate. Each effect is read from `gate_after`'s own result."""

from collections.abc import Iterator

from evalledger_kernel.governance.gates import GateState, gate_after
from evalledger_kernel.governance.policy_words import quoted
from evalledger_schemas.governance import Change, GateChanged
from evalledger_schemas.proposal_changes import Effect

_ANY_PROPOSAL = "0" * 32

_WARNINGS = {
    "gate_created": "It makes a new gate, {gate}.",
    "baseline_dropped": "It drops the baseline, run {old_baseline}, which nobody had to approve. "
    "Rules that read a baseline cannot pass until one is proposed.",
    "baseline_of_other_suite": "The baseline stays a run of another suite. Until a new one is proposed, runs are "
    "compared with it only on the cases that both have.",
    "no_policy": "The gate has no active policy afterwards, so no new decision can release anything until one is "
    "activated.",
    "no_suite": "The gate has no active suite afterwards, so no new decision can release anything until one is "
    "activated.",
    "not_governed": "The gate stays ungoverned, and holds no run to a suite, until a policy is activated for it.",
    "revocation_lifted": "It brings back a policy, a suite or a baseline that was revoked.",
    "policy_cleared": "It clears the active policy.",
    "suite_cleared": "It clears the active suite.",
    "baseline_cleared": "It clears the baseline, run {old_baseline}.",
    "decisions_revoked": "Nothing that was decided under its {parts} may ship, or be rolled back to.",
}
_NOTICES = {
    "gate_governed": "The gate becomes governed, for good. From then on only authoritative decisions release "
    "anything, and earlier ones do not.",
    "policy_replaced": "It replaces the active policy. A subject that passed earlier must be decided again.",
    "suite_replaced": "It replaces the active suite. A subject that passed earlier must be run again.",
    "policy_set": "Its policy becomes the active one.",
    "suite_set": "Its suite becomes the active one.",
    "baseline_set": "Run {new_baseline} becomes the baseline.",
    "baseline_replaced": "Run {new_baseline} replaces run {old_baseline} as the baseline. A subject that was compared "
    "with the old one must be decided again.",
    "others_stale": "Any other open proposal for the gate becomes stale.",
    "withdrawn": "It withdraws the proposal for good, and leaves the gate as it is.",
}


def _lacks(gate: GateState) -> Iterator[str]:
    if not gate.governed:
        yield "not_governed"
        return
    if gate.policy is None:
        yield "no_policy"
    if gate.suite is None:
        yield "no_suite"


def _activation_codes(before: GateState, after: GateState, change: Change) -> Iterator[str]:
    if after.governed and not before.governed:
        yield "gate_governed"
    for part in change.parts:
        if getattr(before, part) != getattr(after, part):
            yield f"{part}_replaced" if getattr(before, part) else f"{part}_set"
    if before.baseline and not after.baseline:
        yield "baseline_dropped"
    if change.suite and after.baseline and after.baseline.suite != change.suite:
        yield "baseline_of_other_suite"
    if before.revoked != after.revoked:
        yield "revocation_lifted"


def _revocation_codes(before: GateState, after: GateState, change: Change) -> Iterator[str]:
    yield from (f"{part}_cleared" for part in change.parts if getattr(before, part) and not getattr(after, part))
    yield "decisions_revoked"


def _effect(code: str, **names: object) -> Effect:
    return Effect(code=code, words=(_WARNINGS | _NOTICES)[code].format(**names), is_warning=code in _WARNINGS)


def effects_of(gate: GateState | None, change: Change, *, is_revoked: bool) -> list[Effect]:
    """Returns what it does to a gate in this state to activate a change, or to revoke one that was activated."""
    before = gate or GateState(gate=change.gate)
    after = gate_after(gate, GateChanged(proposal=_ANY_PROPOSAL, change=change, revoked=is_revoked, by=None))
    own = _revocation_codes if is_revoked else _activation_codes
    codes = [*([] if gate else ["gate_created"]), *own(before, after, change), *_lacks(after), "others_stale"]
    names = {
        "gate": quoted(change.gate),
        "parts": " or ".join(change.parts),
        "old_baseline": before.baseline and before.baseline.run[:12],
        "new_baseline": after.baseline and after.baseline.run[:12],
    }
    return [_effect(code, **names) for code in codes]


def withdrawal() -> list[Effect]:
    """Returns what it does to revoke a proposal that was never activated."""
    return [_effect("withdrawn")]
