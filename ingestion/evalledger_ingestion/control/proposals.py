"""Records proposals to change a gate, and their review, approval, publication, activation and revocation.

The kernel judges each step, so the auditor will judge it alike.
"""

from collections.abc import Callable
from typing import Any

from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.content import definition_owner
from evalledger_kernel.governance.gates import gate_stream
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState, digest_of
from evalledger_kernel.history.team_history import History
from evalledger_schemas.base import time_after
from evalledger_schemas.errors import BadInputError, NotAuthorisedError, RefusedError, idempotency_mismatch
from evalledger_schemas.governance import (
    Activated,
    Approved,
    Change,
    GateChanged,
    GovernanceRules,
    GovernanceSet,
    Proposed,
    Published,
    Reviewed,
    Revoked,
)
from evalledger_schemas.releases import ProposalStep, StepRequest


def rules_in(history: History) -> GovernanceRules:
    """Returns the team's governance rules, or the defaults if it has set none."""
    return history.state(GOVERNANCE, GovernanceRules) or GovernanceRules()


def set_rules(writer: ControlWriter, rules: GovernanceRules) -> WriteResult:
    """Sets the team's governance rules."""
    draft = EventDraft(GOVERNANCE, GovernanceSet(rules=rules, by=writer.by))
    return writer.record([GOVERNANCE], lambda history: [] if rules_in(history) == rules else [draft])


def _record(
    writer: ControlWriter, proposal: str, gate: str, decide: Callable[[History], list[EventDraft]]
) -> WriteResult:
    """Records a step, and reports the kernel's refusal of it as the caller's mistake."""
    try:
        return writer.record([PROPOSALS + proposal, gate_stream(gate), GOVERNANCE], decide)
    except RefusedError as error:
        family = NotAuthorisedError if isinstance(error, NotAuthorisedError) else BadInputError
        raise family(error.code, error.message.partition(": ")[2] if error.line else error.message) from None


def propose(writer: ControlWriter, proposal: str, change: Change, is_edit: bool) -> WriteResult:
    """Records a new proposal or, with `is_edit`, replaces the change that one proposes."""
    # Looking for the version also keeps a sweep from taking it before the proposal is in the log.
    workflow = change.workflow
    if workflow and not writer.admission.content.sizes(writer.team, definition_owner(workflow), [workflow]):
        raise BadInputError("workflow_not_found", f"workflow version {workflow} has not been uploaded")

    def decide(history: History) -> list[EventDraft]:
        state = history.state(PROPOSALS + proposal, ProposalState)
        if state and state.change == change:
            return []
        if state and not is_edit:
            raise idempotency_mismatch()
        return [
            EventDraft(
                PROPOSALS + proposal, Proposed(gate=change.gate, digest=digest_of(change), change=change, by=writer.by)
            )
        ]

    return _record(writer, proposal, change.gate, decide)


def take_step(
    writer: ControlWriter, proposal: str, gate: str, step: ProposalStep, asked: StepRequest, request: str
) -> WriteResult:
    """Records one step of a proposal, and the gate's change if the step makes one.

    `request` is an id that stays the same when the request is sent again.
    """
    stream = PROPOSALS + proposal
    now = writer.clock()

    def decide(history: History) -> list[EventDraft]:
        state = history.state(stream, ProposalState)
        assert state
        common: dict[str, Any] = {"gate": gate, "digest": asked.digest, "by": writer.by}
        is_same = state.digest == asked.digest
        match step:
            case "review":
                return [] if is_same and writer.by in state.reviewed_by else [EventDraft(stream, Reviewed(**common))]
            case "approve":
                end = time_after(now, rules_in(history).approval_seconds)
                body = Approved(approval=request, expires_at=end, **common)
                return [] if any(one.id == request for one in state.approvals) else [EventDraft(stream, body)]
            case "publish":
                approvals = asked.approvals
                if approvals is None:
                    # If all have expired, they are named anyway, so that the kernel's refusal says why.
                    unexpired = [one for one in state.approvals if one.expires_at > now]
                    approvals = [one.id for one in unexpired or state.approvals]
                published = Published(approvals=approvals, request=request, **common)
                return [] if state.published_as == request else [EventDraft(stream, published)]
        is_revoked = step == "revoke"
        if is_same and state.phase == ("revoked" if is_revoked else "active"):
            return []
        changed = GateChanged(proposal=proposal, change=state.change, revoked=is_revoked, by=writer.by)
        own = EventDraft(stream, Revoked(**common) if is_revoked else Activated(**common))
        return [own] if is_revoked and not state.was_active else [own, EventDraft(gate_stream(gate), changed)]

    return _record(writer, proposal, gate, decide)
