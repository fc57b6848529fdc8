"""Holds each event of a proposal, a gate or a score definition to the streams that it depends on."""

from collections.abc import Mapping
from typing import TypeVar

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.access import PRINCIPALS, PrincipalState
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import require
from evalledger_kernel.governance import proposals
from evalledger_kernel.governance.gates import SCORES, GateState, gate_after, gate_stream, stream_named
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState
from evalledger_schemas.base import Document
from evalledger_schemas.governance import (
    BaselinePromoted,
    GateChanged,
    GovernanceRules,
    GovernanceSet,
    ProposalBody,
    ScoreDefined,
)

State = TypeVar("State", bound=Document)


def streams_read_by(event: Event) -> list[str]:
    if isinstance(body := event.body, ProposalBody):
        return [GOVERNANCE, gate_stream(body.gate), *([PRINCIPALS + body.by] if body.by else [])]
    return [PROPOSALS + body.proposal] if isinstance(body, GateChanged) else []


def _makes(proposal: ProposalState | None, body: GateChanged, changes: int) -> bool:
    if not (proposal and proposal.was_active and proposal.change == body.change):
        return False
    return proposal.phase == "revoked" if body.revoked else (proposal.phase, proposal.base) == ("active", changes)


def evolve(states: Mapping[str, Document], event: Event) -> Document:
    def state(name: str, kind: type[State]) -> State | None:
        return found if isinstance(found := states.get(name), kind) else None

    stream = event.header.stream
    match body := event.body:
        case GovernanceSet() if stream == GOVERNANCE:
            return body.rules
        case ScoreDefined() if stream == stream_named(SCORES, body.score.name):
            return body.score
        case ProposalBody() if stream.startswith(PROPOSALS):
            actor, gate = state(PRINCIPALS + (body.by or ""), PrincipalState), state(gate_stream(body.gate), GateState)
            require(body.by is None or bool(actor and not actor.removed), "there is no such principal")
            rules = state(GOVERNANCE, GovernanceRules) or GovernanceRules()
            return proposals.evolve(state(stream, ProposalState), event, actor, rules, gate.changes if gate else 0)
        case GateChanged() if stream == gate_stream(body.change.gate):
            gate, proposal = state(stream, GateState), state(PROPOSALS + body.proposal, ProposalState)
            require(_makes(proposal, body, gate.changes if gate else 0), "no proposal makes this change")
            return gate_after(gate, body)
        case BaselinePromoted() if stream == gate_stream(body.gate):
            gate = state(stream, GateState)
            is_reset = gate and gate.governed and (gate.baseline is None or gate.baseline.suite != body.baseline.suite)
            require(not is_reset, "a governed gate's first baseline, or one of another suite, must be proposed")
            return gate_after(gate, body)
    raise RefusedError("illegal_transition", f"{body.TYPE} is out of place in {stream}")
