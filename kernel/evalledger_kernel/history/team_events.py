"""Applies the events that concern no run: keys, access, evaluators, settings, funds, proposals and gates."""

from evalledger_kernel.events import access, grading_settings, keyring
from evalledger_kernel.events.access import PRINCIPALS, PrincipalState
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.grading_settings import FUNDS, SETTINGS, evaluator_stream
from evalledger_kernel.events.lifecycle import require_legal
from evalledger_kernel.governance import proposals
from evalledger_kernel.governance.gates import SCORES, GateState, gate_after, gate_stream, stream_named
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState
from evalledger_kernel.history.snapshot import Snapshot
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import Body
from evalledger_schemas.governance import (
    BaselinePromoted,
    GateChanged,
    GovernanceRules,
    GovernanceSet,
    ProposalBody,
    ScoreDefined,
)
from evalledger_schemas.passes import EvaluatorSaved, FundsSet


def check_place(snapshot: Snapshot, event: Event) -> None:
    """Checks that the event names no run, and is the next of its stream."""
    if event.header.run or event.header.workflow:
        raise RefusedError("wrong_run", f"{event.header.stream} concerns no run")
    snapshot.check_chain(event)


def _require_stream(event: Event, stream: str) -> None:
    require_legal(event.header.stream == stream, f"{event.header.type} is out of place in {event.header.stream}")


def record(snapshot: Snapshot, event: Event, body: Body) -> None:
    """Accepts an event whose stream has no state."""
    check_place(snapshot, event)


def change_keys(snapshot: Snapshot, event: Event, body: Body) -> None:
    check_place(snapshot, event)
    snapshot.keys = keyring.evolve(snapshot.keys, event)


def change_access(snapshot: Snapshot, event: Event, body: Body) -> None:
    check_place(snapshot, event)
    stream = event.header.stream
    snapshot.states[stream] = access.evolve(snapshot.states.get(stream), event)


def change_settings(snapshot: Snapshot, event: Event, body: Body) -> None:
    check_place(snapshot, event)
    snapshot.states[SETTINGS] = grading_settings.settings_after(snapshot.settings, event)


def set_funds(snapshot: Snapshot, event: Event, body: FundsSet) -> None:
    check_place(snapshot, event)
    limits = {"limit_usd": body.limit_usd, "allow_unpriced": body.allow_unpriced}
    snapshot.states[FUNDS] = snapshot.funds.model_copy(update=limits)


def save_evaluator(snapshot: Snapshot, event: Event, body: EvaluatorSaved) -> None:
    check_place(snapshot, event)
    stream = event.header.stream
    name, number = body.evaluator.evaluator_id, body.evaluator.version
    is_next = number == 1 or evaluator_stream(name, number - 1) in snapshot.states
    is_new = stream == evaluator_stream(name, number) and stream not in snapshot.states
    require_legal(is_next and is_new, "this is not the evaluator's next version")
    snapshot.states[stream] = body.evaluator


def define_score(snapshot: Snapshot, event: Event, body: ScoreDefined) -> None:
    check_place(snapshot, event)
    _require_stream(event, stream_named(SCORES, body.score.name))
    snapshot.states[event.header.stream] = body.score


def set_governance(snapshot: Snapshot, event: Event, body: GovernanceSet) -> None:
    check_place(snapshot, event)
    snapshot.states[GOVERNANCE] = body.rules


def advance_proposal(snapshot: Snapshot, event: Event, body: ProposalBody) -> None:
    check_place(snapshot, event)
    stream = event.header.stream
    actor = snapshot.state(PRINCIPALS + (body.by or ""), PrincipalState)
    require_legal(body.by is None or bool(actor and not actor.removed), "there is no such principal")
    gate = snapshot.state(gate_stream(body.gate), GateState)
    rules = snapshot.state(GOVERNANCE, GovernanceRules) or GovernanceRules()
    before = snapshot.state(stream, ProposalState)
    changes = gate.changes if gate else 0
    snapshot.states[stream] = proposals.evolve(before, body, event.header.time, actor, rules, changes)


def _makes_change(proposal: ProposalState | None, body: GateChanged, changes: int) -> bool:
    """Returns whether the proposal's activation or revocation calls for this change. The gate has had `changes`."""
    if not (proposal and proposal.was_active and proposal.change == body.change):
        return False
    return proposal.phase == "revoked" if body.revoked else (proposal.phase, proposal.base) == ("active", changes)


def change_gate(snapshot: Snapshot, event: Event, body: GateChanged) -> None:
    check_place(snapshot, event)
    _require_stream(event, gate_stream(body.change.gate))
    gate = snapshot.state(event.header.stream, GateState)
    proposal = snapshot.state(PROPOSALS + body.proposal, ProposalState)
    require_legal(_makes_change(proposal, body, gate.changes if gate else 0), "no proposal makes this change")
    snapshot.states[event.header.stream] = gate_after(gate, body)


def promote_baseline(snapshot: Snapshot, event: Event, body: BaselinePromoted) -> None:
    check_place(snapshot, event)
    _require_stream(event, gate_stream(body.gate))
    gate = snapshot.state(event.header.stream, GateState)
    is_reset = gate and gate.governed and (gate.baseline is None or gate.baseline.suite != body.baseline.suite)
    require_legal(not is_reset, "a governed gate's first baseline, or one of another suite, must be proposed")
    snapshot.states[event.header.stream] = gate_after(gate, body)


def previous_version(body: EvaluatorSaved) -> list[str]:
    return [evaluator_stream(body.evaluator.evaluator_id, body.evaluator.version - 1)]


def rules_gate_and_actor(body: ProposalBody) -> list[str]:
    actor = [PRINCIPALS + body.by] if body.by else []
    return [GOVERNANCE, gate_stream(body.gate), *actor]


def proposal_behind(body: GateChanged) -> list[str]:
    return [PROPOSALS + body.proposal]
