"""Applies the events of work, which is a grading pass or a decision that is requested after the run is sealed."""

from typing import NamedTuple

from evalledger_kernel.events import grading_settings, work
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.grading_settings import FUNDS, SETTINGS, evaluator_stream
from evalledger_kernel.events.lifecycle import RunState, require_legal
from evalledger_kernel.events.work import PASSES, DecisionState, PassState, WorkState, baseline_in, id_of, work_stream
from evalledger_kernel.governance.gates import GATES, GateState, approves_suite_change
from evalledger_kernel.history import run_events
from evalledger_kernel.history.snapshot import Snapshot
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import Body, GateDecided
from evalledger_schemas.passes import (
    CostAdjusted,
    DecisionRequested,
    EvaluatorVersion,
    PaidCallBody,
    PaidCallStarted,
    PassPlanned,
    PassRequested,
    PassSelected,
    WorkAbandoned,
    WorkAssigned,
)


class _Place(NamedTuple):
    """The work that an event belongs to, and its run, as they are before the event."""

    stream: str
    state: WorkState | None
    run_id: str
    run: RunState


def check_place(snapshot: Snapshot, event: Event) -> _Place:
    """Checks the event's run, workflow, host and place in the chain."""
    header = event.header
    stream = work_stream(header.stream)
    assert stream
    before = snapshot.state(stream, WorkState)
    run = snapshot.runs.get(header.run or "")
    if not header.run or run is None or (before and before.run != header.run) or stream.count("/") != 1:
        raise RefusedError("wrong_run", f"the event's run does not own {header.stream}")
    if header.workflow != run.workflow:
        raise RefusedError("wrong_workflow", f"the run is of workflow version {run.workflow}")
    is_hosts_stream = header.stream == stream
    if isinstance(event.body, ControlBody) == is_hosts_stream:
        raise RefusedError("wrong_host", f"{header.signer} is the wrong kind of key for {header.stream}")
    owner = before.host if before and before.requested else run.host
    if is_hosts_stream and header.signer != owner:
        raise RefusedError("wrong_host", f"{stream} belongs to {owner or 'no host yet'}")
    snapshot.check_chain(event)
    return _Place(stream, before, header.run, run)


def _evolve(snapshot: Snapshot, place: _Place, event: Event) -> None:
    after = work.evolve(place.state, event)
    run = _run_after(snapshot, place.run, place.stream, place.state, after, event.body)
    if not snapshot.checks_a_bundle:
        _check_with_team(snapshot, after, event.body)
    snapshot.states[place.stream] = after
    snapshot.runs[place.run_id] = run


def advance(snapshot: Snapshot, event: Event, body: Body) -> None:
    """Applies an event by the work's lifecycle, and its effect on the run and on the team's funds."""
    _evolve(snapshot, check_place(snapshot, event), event)


def assign(snapshot: Snapshot, event: Event, body: WorkAssigned) -> None:
    place = check_place(snapshot, event)
    snapshot.check_assignee(body.host, is_requested=True)
    snapshot.check_head(place.stream, body.head)
    _evolve(snapshot, place, event)


def abandon(snapshot: Snapshot, event: Event, body: WorkAbandoned) -> None:
    place = check_place(snapshot, event)
    snapshot.check_head(place.stream, body.head)
    _evolve(snapshot, place, event)


def decide(snapshot: Snapshot, event: Event, body: GateDecided) -> None:
    """Applies a decision, either the run's own or a later one, after checking its baseline and its gate's approval."""
    is_later = work_stream(event.header.stream) is not None
    run = snapshot.runs.get(event.header.run or "")
    baseline = baseline_in(body.inputs, event.header.run)
    if run and run.baseline not in (None, baseline) and not is_later:
        raise RefusedError("decision_mismatch", "this is not the baseline that was asked for")
    if not snapshot.checks_a_bundle:
        suite = run.opened.suite if run and run.opened else ""
        for gate in gates_read(body):
            if not approves_suite_change(snapshot.state(gate, GateState), suite, baseline):
                raise RefusedError("decision_mismatch", "the gate has approved no such change of suite")
    if is_later:
        advance(snapshot, event, body)
    else:
        run_events.advance(snapshot, event, body)


def _run_after(
    snapshot: Snapshot, run: RunState, stream: str, before: WorkState | None, after: WorkState, body: Body
) -> RunState:
    """Checks that the run allows this step of its work, and returns the run's state after it."""
    if isinstance(body, CostAdjusted):
        require_legal(after.closed or (run.closed and not after.requested), "the pass is still open")
        return run
    require_legal(run.phase == ("sealed" if after.requested else "measured"), f"the run is {run.phase}")
    if before and not after.closed:
        return run
    if isinstance(after, DecisionState) and not before:
        chosen = snapshot.state(PASSES + (after.pass_id or ""), PassState)
        require_legal(after.pass_id == run.selected, "a decision reads the selected pass")
        require_legal(chosen is None or chosen.closed, "the selected pass is still open")
    elif isinstance(after, PassState) and not before:
        require_legal(not run.erased, "the run's answers were erased")
        require_legal(after.requested or not (run.selected or after.plan.sample), "a workflow pins one whole pass")
        run = run.model_copy(update={"selected": run.selected or (None if after.plan.sample else id_of(stream))})
    if after.requested:
        return run.model_copy(update={"open_work": run.open_work + (-1 if after.closed else 1)})
    return run.model_copy(update={"is_grading": not after.closed})


def _check_with_team(snapshot: Snapshot, state: WorkState, body: Body) -> None:
    """Checks a plan against the team's evaluators, and a paid call against its settings, and charges its funds."""
    for version in _versions_in(body):
        if snapshot.states.get(evaluator_stream(version.evaluator_id, version.version)) != version:
            raise RefusedError(
                "evaluator_not_found", f"the team has no such version of evaluator {version.evaluator_id}"
            )
    if isinstance(body, PaidCallStarted) and isinstance(state, PassState):
        evaluator = state.plan.stages[body.stage].evaluator
        grading_settings.check_permit(snapshot.settings, snapshot.settings_head, snapshot.funds, evaluator, body)
    if isinstance(body, PaidCallBody | CostAdjusted):
        snapshot.states[FUNDS] = grading_settings.funds_after(snapshot.funds, body)


def _versions_in(body: Body) -> list[EvaluatorVersion]:
    plan = body.plan if isinstance(body, PassRequested) else body
    return [stage.evaluator for stage in plan.stages] if isinstance(plan, PassPlanned) else []


def evaluators_planned(body: PassPlanned | PassRequested) -> list[str]:
    return [evaluator_stream(one.evaluator_id, one.version) for one in _versions_in(body)]


def settings_and_funds(body: Body) -> list[str]:
    return [SETTINGS, FUNDS]


def pass_named(body: DecisionRequested | PassSelected) -> list[str]:
    return [PASSES + body.pass_id] if body.pass_id else []


def gates_read(body: GateDecided) -> list[str]:
    return [head.stream for head in body.inputs if head.stream.startswith(GATES)]
