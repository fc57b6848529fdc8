"""Requests, assigns, cancels and abandons work on finished runs: grading passes and later decisions.

It also selects a run's grading pass, and adjusts the cost of a call.
"""

from collections.abc import Callable

from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.commands import runs as commands
from evalledger_kernel.events.lifecycle import RunState, control_stream, run_control_stream, run_stream
from evalledger_kernel.events.work import PASSES, PassState, WorkState, id_of
from evalledger_kernel.history.team_history import History
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import StreamHead
from evalledger_schemas.passes import (
    CostAdjusted,
    DecisionRequested,
    PassPlanned,
    PassRequested,
    WorkAbandoned,
    WorkAssigned,
)


def state_of(writer: ControlWriter, stream: str) -> WorkState | None:
    """Returns the present state of the work that has this stream, or None if there is none."""
    return writer.history([stream]).state(stream, WorkState)


def _run_state(history: History, run: str) -> RunState:
    if (state := history.runs.get(run)) is None:
        raise commands.not_found(run)
    return state


def _request(writer: ControlWriter, run: str, stream: str, make: Callable[[RunState], ControlBody]) -> WriteResult:
    """Queues work on a finished run. It does nothing if the work exists."""

    def drafts(history: History) -> list[EventDraft]:
        state = _run_state(history, run)
        commands.require_sealed(state, run)
        if stream in history.states:
            return []
        return [EventDraft(control_stream(stream), make(state), run, state.workflow)]

    return writer.record([run_stream(run), run_control_stream(run), stream, control_stream(stream)], drafts)


def request_pass(writer: ControlWriter, run: str, stream: str, plan: PassPlanned) -> WriteResult:
    """Queues a grading pass over a finished run's answers."""

    def make(state: RunState) -> ControlBody:
        if state.erased:
            raise BadInputError("content_erased", f"the answers of run {run} were erased, so it cannot be graded")
        writer.content.require_room(writer.team)
        return PassRequested(plan=plan, by=writer.by)

    return _request(writer, run, stream, make)


def request_decision(writer: ControlWriter, run: str, stream: str, policy: str, baseline: str | None) -> WriteResult:
    """Queues a new gate decision on a finished run, under this policy and its selected grading pass."""

    def make(state: RunState) -> ControlBody:
        chosen = state_of(writer, PASSES + state.selected) if state.selected else None
        if chosen and not chosen.closed:
            raise BadInputError("pass_open", f"the selected pass, {state.selected}, is still open; wait for it")
        return DecisionRequested(policy=policy, pass_id=state.selected, baseline=baseline, by=writer.by)

    return _request(writer, run, stream, make)


def _record(
    writer: ControlWriter, stream: str, decide: Callable[[WorkState, StreamHead | None], list[ControlBody]]
) -> WriteResult:
    def drafts(history: History) -> list[EventDraft]:
        if (state := history.state(stream, WorkState)) is None:
            raise BadInputError("pass_not_found", f"there is no pass {id_of(stream)}")
        bodies = decide(state, history.heads.get(stream))
        return [EventDraft(control_stream(stream), body, state.run, state.workflow) for body in bodies]

    return writer.record([stream, control_stream(stream)], drafts)


def assign(writer: ControlWriter, stream: str, host: str) -> WriteResult:
    """Gives open work to a host, which shuts out the host that had it."""
    return _record(writer, stream, lambda state, head: [] if state.closed else [WorkAssigned(host=host, head=head)])


def abandon(writer: ControlWriter, stream: str, cause: str) -> WriteResult:
    """Closes open work that its host will not finish."""
    return _record(writer, stream, lambda state, head: [] if state.closed else [WorkAbandoned(cause=cause, head=head)])


def cancel(writer: ControlWriter, stream: str) -> WriteResult:
    """Asks for a grading pass or a decision to stop."""
    return _record(writer, stream, lambda state, head: commands.cancel_work(state, stream, writer.by))


def adjust(writer: ControlWriter, stream: str, make: Callable[[], CostAdjusted | None]) -> WriteResult:
    """Records a change to a call's cost.

    `make` reads the call as it stands, and is asked again if another adjustment comes first.
    """

    def decide(state: WorkState, head: StreamHead | None) -> list[ControlBody]:
        body = make()
        return [body] if body else []

    return _record(writer, stream, decide)


def select(writer: ControlWriter, run: str, pass_id: str) -> WriteResult:
    """Makes a completed grading pass the one whose scores count for its run."""

    def drafts(history: History) -> list[EventDraft]:
        state = _run_state(history, run)
        bodies = commands.select_pass(state, run, history.state(PASSES + pass_id, PassState), pass_id, writer.by)
        return [EventDraft(run_control_stream(run), body, run, state.workflow) for body in bodies]

    return writer.record([run_stream(run), run_control_stream(run), PASSES + pass_id], drafts)
