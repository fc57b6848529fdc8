"""Applies the events of a run's own stream, and of its control stream."""

from evalledger_kernel.events import lifecycle
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import RunState, require_legal, run_control_stream, run_stream
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.history.snapshot import Snapshot
from evalledger_schemas.control import ControlBody, RunAbandoned, RunAssigned, RunRequested
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import AttemptStarted, Body
from evalledger_schemas.passes import PassSelected


def check_place(snapshot: Snapshot, event: Event) -> tuple[str, RunState]:
    """Checks the event's run, workflow, host and place in the chain. Returns the run's id, and its state so far."""
    header, body = event.header, event.body
    is_control = isinstance(body, ControlBody)
    stream_of = run_control_stream if is_control else run_stream
    if header.run is None or header.stream != stream_of(header.run):
        raise RefusedError("wrong_run", f"the event's run does not own {header.stream}")
    if header.workflow is None:
        raise RefusedError("wrong_workflow", "the event names no workflow version")
    state = snapshot.runs.get(header.run)
    if not is_control:
        state = state or RunState(host=header.signer, workflow=header.workflow)
        if header.signer != state.host:
            raise RefusedError("wrong_host", f"the run belongs to {state.host or 'no host yet'}")
    elif state is None:
        if not isinstance(body, RunRequested):
            raise RefusedError("wrong_run", f"there is no run {header.run}")
        state = RunState(host=None, workflow=header.workflow, requested_at=header.time)
    if header.workflow != state.workflow:
        raise RefusedError("wrong_workflow", f"the run is of workflow version {state.workflow}")
    snapshot.check_chain(event)
    return header.run, state


def advance(snapshot: Snapshot, event: Event, body: Body) -> None:
    """Applies an event that needs only the run's lifecycle."""
    run, state = check_place(snapshot, event)
    snapshot.runs[run] = lifecycle.evolve(state, body)


def start_attempt(snapshot: Snapshot, event: Event, body: AttemptStarted) -> None:
    run, state = check_place(snapshot, event)
    signer = event.header.signer
    if not snapshot.keys.hosts[signer].may_claim(body.host_scope):
        raise RefusedError("wrong_host", f"{signer} is not enrolled as a {body.host_scope} host")
    snapshot.runs[run] = lifecycle.evolve(state, body)


def assign(snapshot: Snapshot, event: Event, body: RunAssigned) -> None:
    run, state = check_place(snapshot, event)
    snapshot.check_assignee(body.host, is_requested=state.request is not None)
    snapshot.check_head(run_stream(run), body.head)
    snapshot.runs[run] = lifecycle.evolve(state, body)


def abandon(snapshot: Snapshot, event: Event, body: RunAbandoned) -> None:
    run, state = check_place(snapshot, event)
    snapshot.check_head(run_stream(run), body.head)
    snapshot.runs[run] = lifecycle.evolve(state, body)


def select_pass(snapshot: Snapshot, event: Event, body: PassSelected) -> None:
    run, state = check_place(snapshot, event)
    chosen = snapshot.state(PASSES + body.pass_id, PassState)
    is_whole = chosen is not None and (chosen.run, chosen.phase, chosen.plan.sample) == (run, "completed", None)
    require_legal(is_whole and state.phase == "sealed", "only a completed pass of a sealed run is selected")
    snapshot.runs[run] = state.model_copy(update={"selected": body.pass_id})
