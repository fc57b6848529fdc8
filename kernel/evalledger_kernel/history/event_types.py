"""The table of event types: the stream that each belongs in, who may sign it, and how it changes the state."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from evalledger_kernel.events.access import PRINCIPALS, ROLES, TOKENS, PrincipalState, RoleState, TokenState
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.grading_settings import ERASED, EVALUATORS, EXPIRY, FUNDS, READS, SETTINGS
from evalledger_kernel.events.keyring import KEYS_STREAM, KeyRole
from evalledger_kernel.events.lifecycle import RUNS, control_stream
from evalledger_kernel.events.work import DECISIONS, PASSES, DecisionState, PassState
from evalledger_kernel.governance.gates import GATES, LABELS, SCORES, GateState
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState
from evalledger_kernel.history import run_events, team_events, work_events
from evalledger_kernel.history.snapshot import Snapshot
from evalledger_schemas import control, events, governance, passes, retention
from evalledger_schemas.base import Document
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.grading import Funds, GradingSettings


class EventType(NamedTuple):
    """How one type of event is admitted. Each function takes the event's body as its last argument."""

    # Where it may appear. A name that ends in "/" stands for every stream that starts with it.
    streams: list[str]
    # Returns the roles of the keys that may sign it.
    signers: Callable[[Any], tuple[KeyRole, ...]]
    # Checks it against the snapshot, and then updates the snapshot.
    apply: Callable[[Snapshot, Event, Any], None]
    # Returns the streams that `apply` needs beside the event's own, its run's and the keys'.
    reads: Callable[[Any], Iterable[str]] | None = None

    def belongs_in(self, stream: str) -> bool:
        return stream in self.streams or any(name[-1] == "/" and stream.startswith(name) for name in self.streams)


def _host(body: events.Body) -> tuple[KeyRole, ...]:
    return ("host",)


def _control(body: events.Body) -> tuple[KeyRole, ...]:
    return ("control",)


def _outgoing_or_recovery(body: control.KeyRotated) -> tuple[KeyRole, ...]:
    return (body.role, "recovery")


_RUN_CONTROL = control_stream(RUNS)
_PASS_CONTROL = control_stream(PASSES)
_DECISION_CONTROL = control_stream(DECISIONS)
_PROPOSAL_STEP = EventType([PROPOSALS], _control, team_events.advance_proposal, team_events.rules_gate_and_actor)

EVENT_TYPES: dict[type[events.Body], EventType] = {
    # A run
    events.WorkflowValidated: EventType([RUNS], _host, run_events.advance),
    events.AttemptStarted: EventType([RUNS], _host, run_events.start_attempt),
    events.ArtifactCommitted: EventType([RUNS], _host, run_events.advance),
    events.CallFinished: EventType([RUNS], _host, run_events.advance),
    events.RunnerAnswered: EventType([RUNS], _host, run_events.advance),
    retention.EvidenceLinked: EventType([RUNS], _host, run_events.advance),
    events.AttemptEnded: EventType([RUNS], _host, run_events.advance),
    events.ResultAccepted: EventType([RUNS], _host, run_events.advance),
    events.MeasurementsProjected: EventType([RUNS], _host, run_events.advance),
    events.GateDecided: EventType([RUNS, DECISIONS], _host, work_events.decide, work_events.gates_read),
    events.WorkflowCompleted: EventType([RUNS], _host, run_events.advance),
    control.RunRequested: EventType([_RUN_CONTROL], _control, run_events.advance),
    governance.BaselineChosen: EventType([_RUN_CONTROL], _control, run_events.advance),
    control.RunAssigned: EventType([_RUN_CONTROL], _control, run_events.assign),
    control.CancelRequested: EventType([_RUN_CONTROL], _control, run_events.advance),
    control.RunAbandoned: EventType([_RUN_CONTROL], _control, run_events.abandon),
    passes.PassSelected: EventType([_RUN_CONTROL], _control, run_events.select_pass, work_events.pass_named),
    control.RunErased: EventType([_RUN_CONTROL], _control, run_events.advance),
    # A grading pass, or a later decision
    passes.PassPlanned: EventType([PASSES], _host, work_events.advance, work_events.evaluators_planned),
    passes.PaidCallStarted: EventType([PASSES], _host, work_events.advance, work_events.settings_and_funds),
    passes.PaidCallFinished: EventType([PASSES], _host, work_events.advance, work_events.settings_and_funds),
    passes.EnrichmentPublished: EventType([PASSES], _host, work_events.advance),
    passes.ExecutionEnded: EventType([PASSES], _host, work_events.advance),
    passes.PassCompleted: EventType([PASSES], _host, work_events.advance),
    passes.PassRequested: EventType([_PASS_CONTROL], _control, work_events.advance, work_events.evaluators_planned),
    passes.CostAdjusted: EventType([_PASS_CONTROL], _control, work_events.advance, work_events.settings_and_funds),
    passes.DecisionRequested: EventType([_DECISION_CONTROL], _control, work_events.advance, work_events.pass_named),
    passes.WorkAssigned: EventType([_PASS_CONTROL, _DECISION_CONTROL], _control, work_events.assign),
    passes.WorkCancelRequested: EventType([_PASS_CONTROL, _DECISION_CONTROL], _control, work_events.advance),
    passes.WorkAbandoned: EventType([_PASS_CONTROL, _DECISION_CONTROL], _control, work_events.abandon),
    # Keys
    control.LogOpened: EventType([KEYS_STREAM], _control, team_events.change_keys),
    control.HostEnrolled: EventType([KEYS_STREAM], _control, team_events.change_keys),
    control.HostEnrolledBy: EventType([KEYS_STREAM], _control, team_events.change_keys),
    control.HostRetired: EventType([KEYS_STREAM], _control, team_events.change_keys),
    control.HostRevoked: EventType([KEYS_STREAM], _control, team_events.change_keys),
    control.KeyRotated: EventType([KEYS_STREAM], _outgoing_or_recovery, team_events.change_keys),
    # Access
    control.RoleDefined: EventType([ROLES], _control, team_events.change_access),
    control.PrincipalAdded: EventType([PRINCIPALS], _control, team_events.change_access),
    control.RolesGranted: EventType([PRINCIPALS], _control, team_events.change_access),
    control.PrincipalRemoved: EventType([PRINCIPALS], _control, team_events.change_access),
    control.TokenIssued: EventType([TOKENS], _control, team_events.change_access),
    control.TokenRevoked: EventType([TOKENS], _control, team_events.change_access),
    # Evaluators, settings and funds
    passes.EvaluatorSaved: EventType([EVALUATORS], _control, team_events.save_evaluator, team_events.previous_version),
    passes.ConfigRecorded: EventType([SETTINGS], _control, team_events.change_settings),
    passes.AllowanceSet: EventType([SETTINGS], _control, team_events.change_settings),
    passes.IdentitySet: EventType([SETTINGS], _control, team_events.change_settings),
    passes.RulesSet: EventType([SETTINGS], _control, team_events.change_settings),
    passes.CaptureSet: EventType([SETTINGS], _control, team_events.change_settings),
    retention.RetentionSet: EventType([SETTINGS], _control, team_events.change_settings),
    passes.FundsSet: EventType([FUNDS], _control, team_events.set_funds),
    # Erasures and reads
    retention.ContentErased: EventType([ERASED], _control, team_events.record),
    retention.FilesErased: EventType([ERASED], _control, team_events.record),
    retention.EvidenceExpired: EventType([EXPIRY], _control, team_events.record),
    retention.EvidenceRead: EventType([READS], _control, team_events.record),
    # Labels, proposals and gates
    governance.ScoreDefined: EventType([SCORES], _control, team_events.define_score),
    governance.LabelRecorded: EventType([LABELS], _control, team_events.record),
    governance.GovernanceSet: EventType([GOVERNANCE], _control, team_events.set_governance),
    governance.Proposed: _PROPOSAL_STEP,
    governance.Reviewed: _PROPOSAL_STEP,
    governance.Approved: _PROPOSAL_STEP,
    governance.Published: _PROPOSAL_STEP,
    governance.Activated: _PROPOSAL_STEP,
    governance.Revoked: _PROPOSAL_STEP,
    governance.GateChanged: EventType([GATES], _control, team_events.change_gate, team_events.proposal_behind),
    governance.BaselinePromoted: EventType([GATES], _control, team_events.promote_baseline),
}

# The model of each stream's stored state. Runs and keys are stored apart, and the other streams have no state.
STATE_MODELS: dict[str, type[Document]] = {
    ROLES: RoleState,
    PRINCIPALS: PrincipalState,
    TOKENS: TokenState,
    PASSES: PassState,
    DECISIONS: DecisionState,
    EVALUATORS: passes.EvaluatorVersion,
    SETTINGS: GradingSettings,
    FUNDS: Funds,
    PROPOSALS: ProposalState,
    GOVERNANCE: governance.GovernanceRules,
    GATES: GateState,
    SCORES: ScoreDefinition,
}
