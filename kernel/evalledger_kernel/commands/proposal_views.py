"""Says where a proposal stands, and which steps a caller can take on it now.

A step is offered only if the rules that would judge it accept it, so this module has no rule of its own.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import get_args

from evalledger_kernel.commands.proposals import StepCommand, check_not_stale, take_step
from evalledger_kernel.events.access import PrincipalState
from evalledger_kernel.governance.gates import GateState
from evalledger_kernel.governance.proposals import ProposalState, evolve, is_stale, live_approvals, party_of
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.governance import GovernanceRules, ProposalBody
from evalledger_schemas.releases import ProposalStatus, ProposalStep, ProposalView, StepRequest

_ANY_REQUEST = "0" * 32
_NEXT_STEPS: dict[ProposalStatus, ProposalStep] = {
    "proposed": "review",
    "reviewed": "approve",
    "partly_approved": "approve",
    "approval_expired": "approve",
    "approved": "publish",
    "published": "activate",
}


@dataclass(frozen=True)
class ProposalReader:
    """Who is looking at proposals, when, and under which rules. `by` and `actor` are None for the operator."""

    by: str | None
    actor: PrincipalState | None
    permissions: Collection[str]
    rules: GovernanceRules
    now: str

    def _refusal(self, proposal: str, state: ProposalState, changes: int, step: ProposalStep) -> str | None:
        """Tries a step without recording it. Returns why it would be refused or would add nothing, or else None."""
        if f"governance.{step}" not in self.permissions:
            return f"it takes someone with the permission `governance.{step}`"
        party = party_of(self.by, self.actor)
        if step == "approve" and any(one.party == party for one in live_approvals(state, self.now)):
            return "your approval is counted, and it takes another person's too"
        asked = StepRequest(digest=state.digest)
        command = StepCommand(proposal, state.change.gate, step, asked, _ANY_REQUEST, self.by)
        try:
            check_not_stale(state, step, changes)
            bodies = take_step(state, self.rules, command, self.now)
            if not bodies:
                return "that has been done"
            assert isinstance(bodies[0], ProposalBody)
            evolve(state, bodies[0], self.now, self.actor, self.rules, changes)
        except LedgerError as error:
            return error.message
        return None

    def _status(self, state: ProposalState, changes: int, is_in_force: bool) -> ProposalStatus:
        if is_stale(state, changes):
            return "stale"
        live = len(live_approvals(state, self.now))
        if state.phase == "approved" and live < self.rules.approvers:
            return "partly_approved" if live == len(state.approvals) else "approval_expired"
        return "superseded" if state.phase == "active" and not is_in_force else state.phase

    def view(self, proposal: str, state: ProposalState, gate: GateState | None) -> ProposalView:
        """Returns a proposal as it stands against its gate's present state."""
        changes = gate.changes if gate else 0
        parts = state.change.parts if gate and state.phase == "active" else []
        in_force = [part for part in parts if getattr(gate, part) == getattr(state.change, part)]
        status = self._status(state, changes, bool(in_force))
        refusals = {step: self._refusal(proposal, state, changes, step) for step in get_args(ProposalStep)}
        next_step = _NEXT_STEPS.get(status)
        # Publishing used the approvals up, and they cannot expire after that.
        counted = state.approvals if state.published_as else live_approvals(state, self.now)
        return ProposalView(
            id=proposal,
            phase=state.phase,
            status=status,
            digest=state.digest,
            change=state.change,
            by=state.by,
            made_at=state.made_at,
            reviewed_by=state.reviewed_by,
            approvals=state.approvals,
            expired_approvals=[one.id for one in state.approvals if one not in counted],
            approvals_needed=None if state.published_as or state.phase == "revoked" else self.rules.approvers,
            in_force=in_force,
            was_active=state.was_active,
            steps=[step for step, refusal in refusals.items() if refusal is None],
            next_step=next_step,
            next_step_refusal=refusals[next_step] if next_step else None,
        )
