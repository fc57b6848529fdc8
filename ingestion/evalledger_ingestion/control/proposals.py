"""Records proposals to change a gate, and their review, approval, publication, activation and revocation.

The kernel judges each step, so the auditor will judge it alike.
"""

from collections.abc import Callable

from evalledger_ingestion.content.store import Lineage
from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.canonical import digest
from evalledger_kernel.commands import proposals as commands
from evalledger_kernel.content import definition_owner, proposal_owner, reason_key
from evalledger_kernel.governance.gates import GateState, gate_stream
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState, digest_of
from evalledger_kernel.history.team_history import History
from evalledger_schemas.errors import BadInputError, NotAuthorisedError, RefusedError, idempotency_mismatch
from evalledger_schemas.governance import (
    Change,
    GateChanged,
    GovernanceRules,
    GovernanceSet,
    Proposed,
)
from evalledger_schemas.proposal_changes import ProposalReason
from evalledger_schemas.releases import ProposalStep, StepRequest


def rules_in(history: History) -> GovernanceRules:
    """Returns the team's governance rules, or the defaults if it has set none."""
    return history.state(GOVERNANCE, GovernanceRules) or GovernanceRules()


def set_rules(writer: ControlWriter, rules: GovernanceRules) -> WriteResult:
    """Sets the team's governance rules."""
    body = GovernanceSet(rules=rules, by=writer.by)
    return writer.record_in(GOVERNANCE, lambda history: [] if rules_in(history) == rules else [body])


def _record(
    writer: ControlWriter, proposal: str, gate: str, decide: Callable[[History], list[EventDraft]]
) -> WriteResult:
    """Records a step, and reports the kernel's refusal of it as the caller's mistake."""
    try:
        return writer.record([PROPOSALS + proposal, gate_stream(gate), GOVERNANCE], decide)
    except RefusedError as error:
        family = NotAuthorisedError if isinstance(error, NotAuthorisedError) else BadInputError
        raise family(error.code, error.message.partition(": ")[2] if error.line else error.message) from None


def propose(
    writer: ControlWriter, proposal: str, change: Change, reason: ProposalReason | None, is_edit: bool
) -> WriteResult:
    """Records a new proposal or, with `is_edit`, replaces the change that one proposes."""
    # Looking for the version also keeps a sweep from taking it before the proposal is in the log.
    workflow = change.workflow
    if workflow and not writer.content.sizes(writer.team, definition_owner(workflow), [workflow]):
        raise BadInputError("workflow_not_found", f"workflow version {workflow} has not been uploaded")
    reason_digest = None
    if reason:
        document = reason.model_dump_json().encode()
        reason_digest = digest(document)
        writer.content.put(writer.team, proposal_owner(proposal), [document], [Lineage([reason_key(reason_digest)])])
    name = digest_of(change, reason_digest)

    def decide(history: History) -> list[EventDraft]:
        state = history.state(PROPOSALS + proposal, ProposalState)
        if state and state.digest == name:
            return []
        if state and not is_edit:
            raise idempotency_mismatch()
        body = Proposed(gate=change.gate, digest=name, change=change, reason=reason_digest, by=writer.by)
        return [EventDraft(PROPOSALS + proposal, body)]

    return _record(writer, proposal, change.gate, decide)


def take_step(
    writer: ControlWriter, proposal: str, gate: str, step: ProposalStep, asked: StepRequest, request: str
) -> WriteResult:
    """Records one step of a proposal, and the gate's change if the step makes one."""
    stream = PROPOSALS + proposal
    command = commands.StepCommand(proposal, gate, step, asked, request, writer.by)
    now = writer.clock()

    def decide(history: History) -> list[EventDraft]:
        state = history.state(stream, ProposalState)
        assert state
        gate_state = history.state(gate_stream(gate), GateState)
        commands.check_not_stale(state, step, gate_state.changes if gate_state else 0)
        bodies = commands.take_step(state, rules_in(history), command, now)
        return [EventDraft(gate_stream(gate) if isinstance(body, GateChanged) else stream, body) for body in bodies]

    return _record(writer, proposal, gate, decide)
