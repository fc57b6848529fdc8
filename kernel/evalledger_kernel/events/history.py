"""A team's streams, and the checks that an authenticated event must pass to extend one.

Admission and the verifier both go through `History.apply`, so they cannot disagree on a rule.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from evalledger_kernel.errors import NotAuthorisedError, RefusedError
from evalledger_kernel.events import access, keyring, lifecycle, team, work
from evalledger_kernel.events.envelope import Event, authenticate
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring, check_active
from evalledger_kernel.events.lifecycle import RunState, require
from evalledger_kernel.events.team import FUNDS, SETTINGS, evaluator_stream
from evalledger_kernel.events.work import PASSES, DecisionState, PassState, Work, baseline_in, id_of, work_stream
from evalledger_kernel.governance import events as governing
from evalledger_kernel.governance.gates import GATES, LABELS, SCORES, GateState, approves_suite_change
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, ProposalState
from evalledger_schemas.base import Document
from evalledger_schemas.control import AccessBody, ControlBody, KeyRotated, RunAbandoned, RunAssigned, RunRequested
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.events import AttemptStarted, Body, GateDecided, MeasurementsProjected, StreamHead
from evalledger_schemas.governance import (
    GateBody,
    GovernanceRules,
    GovernanceSet,
    LabelRecorded,
    ProposalBody,
    ScoreDefined,
)
from evalledger_schemas.grading import Funds, Settings
from evalledger_schemas.passes import (
    CostAdjusted,
    DecisionRequested,
    EvaluatorSaved,
    EvaluatorVersion,
    FundsSet,
    PaidCallBody,
    PaidCallStarted,
    PassPlanned,
    PassRequested,
    PassSelected,
    TeamBody,
    WorkAbandoned,
    WorkAssigned,
)
from evalledger_schemas.retention import ContentErased, EvidenceExpired, EvidenceRead, FilesErased

State = TypeVar("State", bound=Document)

_STATES: dict[str, type[Document]] = {
    **access.STATES,
    PASSES: PassState,
    work.DECISIONS: DecisionState,
    team.EVALUATORS: EvaluatorVersion,
    SETTINGS: Settings,
    FUNDS: Funds,
    PROPOSALS: ProposalState,
    GOVERNANCE: GovernanceRules,
    GATES: GateState,
    SCORES: ScoreDefinition,
}
_STATELESS: dict[type[Body], str] = {
    ContentErased: team.ERASED,
    FilesErased: team.ERASED,
    EvidenceExpired: team.EXPIRY,
    EvidenceRead: team.READS,
    LabelRecorded: LABELS,
}


def read_state(stream: str, text: str) -> Document:
    """Of any stream but a run's and the keys'."""
    return next(model for start, model in _STATES.items() if stream.startswith(start)).model_validate_json(text)


def run_stream(run: str) -> str:
    return f"run/{run}"


def run_control_stream(run: str) -> str:
    return control_stream(run_stream(run))


def control_stream(stream: str) -> str:
    return f"control/{stream}"


def _versions_in(body: Body) -> list[EvaluatorVersion]:
    plan = body.plan if isinstance(body, PassRequested) else body
    return [stage.evaluator for stage in plan.stages] if isinstance(plan, PassPlanned) else []


def streams_read_by(events: Iterable[Event]) -> set[str]:
    """What a `History` must hold to judge these events."""
    names = {KEYS_STREAM}
    for event in events:
        names.add(work_stream(stream := event.header.stream) or stream)
        names.add(stream)
        if event.header.run:
            names.add(run_stream(event.header.run))
        match event.body:
            case MeasurementsProjected():  # By far the commonest.
                pass
            case PaidCallBody() | CostAdjusted():
                names.update((SETTINGS, FUNDS))
            case PassSelected(pass_id=chosen) | DecisionRequested(pass_id=str(chosen)):
                names.add(PASSES + chosen)
            case EvaluatorSaved(evaluator=saved):
                names.add(evaluator_stream(saved.evaluator_id, saved.version - 1))
            case GateDecided(inputs=inputs):
                names.update(head.stream for head in inputs if head.stream.startswith(GATES))
            case ProposalBody() | GateBody():
                names.update(governing.streams_read_by(event))
            case PassRequested() | PassPlanned():
                names.update(evaluator_stream(one.evaluator_id, one.version) for one in _versions_in(event.body))
    return names


@dataclass
class History:
    """Holds the streams that the coming events touch; one that is absent is taken not to exist yet.

    `keys_are_later` is for a bundle, which is judged by keys that may have retired since it was signed, and has none
    of the team's evaluators, settings or funds.
    """

    team: str
    keys: Keyring
    heads: dict[str, StreamHead] = field(default_factory=dict)
    runs: dict[str, RunState] = field(default_factory=dict)
    states: dict[str, Document] = field(default_factory=dict)
    keys_are_later: bool = False

    def state(self, stream: str, kind: type[State]) -> State | None:
        return state if isinstance(state := self.states.get(stream), kind) else None

    @property
    def settings(self) -> Settings:
        return self.state(SETTINGS, Settings) or Settings()

    @property
    def settings_head(self) -> int:
        return head.seq if (head := self.heads.get(SETTINGS)) else 0

    @property
    def funds(self) -> Funds:
        return self.state(FUNDS, Funds) or Funds()

    def apply(self, event: Event) -> None:
        header = event.header
        if header.team != self.team:
            raise RefusedError("wrong_team", f"the event is for team {header.team}, not {self.team}")
        self._check_signer(event)
        if isinstance(event.body, GateDecided):
            self._check_basis(event, event.body)
        if stream := work_stream(header.stream):
            self._apply_to_work(stream, event)
        elif not isinstance(event.body, ControlBody):
            self._apply_to_run(event)
        elif header.stream == KEYS_STREAM:
            self._check_place_outside_runs(event)
            self.keys = keyring.evolve(self.keys, event)
        elif isinstance(event.body, AccessBody):
            self._check_place_outside_runs(event)
            self.states[header.stream] = access.evolve(self.states.get(header.stream), event)
        elif start := _STATELESS.get(type(event.body)):
            self._check_place_outside_runs(event)
            require(header.stream.startswith(start), f"{header.type} is not of {header.stream}")
        elif isinstance(event.body, ProposalBody | GateBody | GovernanceSet | ScoreDefined):
            self._check_place_outside_runs(event)
            self.states[header.stream] = governing.evolve(self.states, event)
        elif isinstance(event.body, TeamBody):
            self._check_place_outside_runs(event)
            self.states[header.stream] = self._team_state_after(event)
        else:
            self._apply_to_run(event)
        self.heads[header.stream] = event.head

    def _check_basis(self, event: Event, body: GateDecided) -> None:
        run, baseline = self.runs.get(event.header.run or ""), baseline_in(body.inputs, event.header.run)
        if run and run.baseline not in (None, baseline) and not work_stream(event.header.stream):
            raise RefusedError("decision_mismatch", "this is not the baseline that was asked for")
        suite = run.opened.suite if run and run.opened else ""
        for gate in (head.stream for head in body.inputs if head.stream.startswith(GATES) and not self.keys_are_later):
            if not approves_suite_change(self.state(gate, GateState), suite, baseline):
                raise RefusedError("decision_mismatch", "the gate has approved no such change of suite")

    def _check_signer(self, event: Event) -> None:
        signer, body = event.header.signer, event.body
        if isinstance(body, KeyRotated):
            roles: tuple[str, ...] = (body.role, "recovery")
        else:
            roles = ("control",) if isinstance(body, ControlBody) else ("host",)
        if (key := self.keys.key(signer)) is None or key.role not in roles:
            raise RefusedError("wrong_host", f"{signer} is the wrong kind of key for {body.TYPE}")
        if not self.keys_are_later:
            check_active(signer, key.status)

    def _check_place_outside_runs(self, event: Event) -> None:
        if event.header.run or event.header.workflow:
            raise RefusedError("wrong_run", f"{event.header.stream} concerns no run")
        self._check_chain(event)

    def _apply_to_run(self, event: Event) -> None:
        header, body = event.header, event.body
        stream_of = run_control_stream if isinstance(body, ControlBody) else run_stream
        if header.run is None or header.stream != stream_of(header.run):
            raise RefusedError("wrong_run", f"the event's run does not own {header.stream}")
        if header.workflow is None:
            raise RefusedError("wrong_workflow", "the event names no workflow version")
        state = self.runs.get(header.run)
        if isinstance(body, RunRequested):
            state = state or RunState(host=None, workflow=header.workflow, requested_at=header.time)
        elif isinstance(body, ControlBody):
            if state is None:
                raise RefusedError("wrong_run", f"there is no run {header.run}")
        else:
            state = state or RunState(host=header.signer, workflow=header.workflow)
            if header.signer != state.host:
                raise RefusedError("wrong_host", f"the run belongs to {state.host or 'no host yet'}")
        if header.workflow != state.workflow:
            raise RefusedError("wrong_workflow", f"the run is of workflow version {state.workflow}")
        self._check_chain(event)
        if isinstance(body, AttemptStarted) and not self.keys.hosts[header.signer].may_claim(body.host_scope):
            raise RefusedError("wrong_host", f"{header.signer} is not enrolled as a {body.host_scope} host")
        if isinstance(body, RunAssigned):
            self._check_assignee(body.host, is_requested=state.request is not None)
        if isinstance(body, RunAssigned | RunAbandoned) and body.head != self.heads.get(run_stream(header.run)):
            raise RefusedError("conflict", "the run has moved on since the head that the event names")
        if isinstance(body, PassSelected):
            chosen = self.state(PASSES + body.pass_id, PassState)
            is_fit = chosen and (chosen.run, chosen.phase, chosen.plan.sample) == (header.run, "completed", None)
            require(bool(is_fit) and state.phase == "sealed", "only a completed pass of a sealed run is selected")
            self.runs[header.run] = state.model_copy(update={"selected": body.pass_id})
        else:
            self.runs[header.run] = lifecycle.evolve(state, body)

    def _check_assignee(self, host: str, is_requested: bool) -> None:
        if (assignee := self.keys.hosts.get(host)) is None:
            raise RefusedError("unknown_key", f"{host} is not enrolled")
        if assignee.status != "active" and not self.keys_are_later:
            raise NotAuthorisedError("key_inactive", f"{host} is {assignee.status}")
        if is_requested and not assignee.may_claim("managed"):
            raise RefusedError("wrong_host", f"{host} is not a managed host, and the run was requested")

    def _team_state_after(self, event: Event) -> Document:
        stream, body = event.header.stream, event.body
        if isinstance(body, EvaluatorSaved):
            name, number = body.evaluator.evaluator_id, body.evaluator.version
            is_next = number == 1 or evaluator_stream(name, number - 1) in self.states
            is_new = stream == evaluator_stream(name, number) and stream not in self.states
            require(is_next and is_new, "this is not the evaluator's next version")
            return body.evaluator
        require(stream == (FUNDS if isinstance(body, FundsSet) else SETTINGS), f"{body.TYPE} is not of {stream}")
        if isinstance(body, FundsSet):
            return self.funds.model_copy(update={"limit_usd": body.limit_usd, "allow_unpriced": body.allow_unpriced})
        return team.settings_after(self.settings, event)

    def _apply_to_work(self, stream: str, event: Event) -> None:
        header, body, before = event.header, event.body, self.state(stream, Work)
        run = self.runs.get(header.run or "")
        if not header.run or run is None or (before and before.run != header.run) or stream.count("/") != 1:
            raise RefusedError("wrong_run", f"the event's run does not own {header.stream}")
        if header.workflow != run.workflow:
            raise RefusedError("wrong_workflow", f"the run is of workflow version {run.workflow}")
        if isinstance(body, ControlBody) == (header.stream == stream):
            raise RefusedError("wrong_host", f"{header.signer} is the wrong kind of key for {header.stream}")
        owner = before.host if before and before.requested else run.host
        if header.stream == stream and header.signer != owner:
            raise RefusedError("wrong_host", f"{stream} belongs to {owner or 'no host yet'}")
        self._check_chain(event)
        if isinstance(body, WorkAssigned):
            self._check_assignee(body.host, is_requested=True)
        if isinstance(body, WorkAssigned | WorkAbandoned) and body.head != self.heads.get(stream):
            raise RefusedError("conflict", f"{stream} has moved on since the head that the event names")
        after = work.evolve(before, event)
        run = self._run_after(run, stream, before, after, body)
        if not self.keys_are_later:
            self._hold_to_team(after, body)
        self.states[stream], self.runs[header.run] = after, run

    def _run_after(self, run: RunState, stream: str, before: Work | None, after: Work, body: Body) -> RunState:
        if isinstance(body, CostAdjusted):
            require(after.closed or (run.closed and not after.requested), "the pass is still open")
            return run
        require(run.phase == ("sealed" if after.requested else "measured"), f"the run is {run.phase}")
        if before and not after.closed:
            return run
        if isinstance(after, DecisionState) and not before:
            chosen = self.state(PASSES + (after.pass_id or ""), PassState)
            require(after.pass_id == run.selected, "a decision reads the selected pass")
            require(chosen is None or chosen.closed, "the selected pass is still open")
        elif isinstance(after, PassState) and not before:
            require(not run.erased, "the run's answers were erased")
            require(after.requested or not (run.selected or after.plan.sample), "a workflow pins one whole pass")
            run = run.model_copy(update={"selected": run.selected or (None if after.plan.sample else id_of(stream))})
        if after.requested:
            return run.model_copy(update={"open_work": run.open_work + (-1 if after.closed else 1)})
        return run.model_copy(update={"is_grading": not after.closed})

    def _hold_to_team(self, state: Work, body: Body) -> None:
        for version in _versions_in(body):
            if self.states.get(evaluator_stream(version.evaluator_id, version.version)) != version:
                raise RefusedError(
                    "evaluator_not_found", f"the team has no such version of evaluator {version.evaluator_id}"
                )
        if isinstance(body, PaidCallStarted) and isinstance(state, PassState):
            evaluator = state.plan.stages[body.stage].evaluator
            team.check_permit(self.settings, self.settings_head, self.funds, evaluator, body)
        if isinstance(body, PaidCallBody | CostAdjusted):
            self.states[FUNDS] = team.funds_after(self.funds, body)

    def _check_chain(self, event: Event) -> None:
        header = event.header
        head = self.heads.get(header.stream)
        due = head.seq + 1 if head else 1
        if header.seq < due:
            raise RefusedError("conflict", f"event {header.seq} of {header.stream} already exists")
        if header.seq > due:
            raise RefusedError("sequence_gap", f"{header.stream} needs event {due} next, not {header.seq}")
        if header.prev != (head.hash if head else None):
            raise RefusedError("broken_chain", f"event {header.seq} does not follow from the one before it")


def replay_keys(team: str, lines: Iterable[bytes]) -> Keyring:
    """The keys that a team's `control/keys` stream establishes, from its first event on."""
    history = History(team, Keyring())
    for number, line in enumerate(lines, 1):
        try:
            if number == 1:
                history.keys = Keyring.founded_by(line)
            if (event := authenticate(line, history.keys.find)).header.stream != KEYS_STREAM:
                raise RefusedError("wrong_run", f"the event is not of {KEYS_STREAM}")
            history.apply(event)
        except RefusedError as error:
            raise error.at(number) from None
    return history.keys
