"""Requests, hands over, cancels, abandons and erases runs."""

from collections.abc import Callable

from evalledger_ingestion.content import destruction
from evalledger_ingestion.control import journalling
from evalledger_ingestion.control.plane import ControlPlane, Draft, Written
from evalledger_kernel.errors import BadInputError, run_open
from evalledger_kernel.events.history import History, run_control_stream, run_stream
from evalledger_kernel.events.lifecycle import RunState
from evalledger_schemas.control import CancelRequested, ControlBody, RunAbandoned, RunAssigned, RunErased, RunRequested
from evalledger_schemas.events import StreamHead
from evalledger_schemas.governance import BaselineChosen
from evalledger_schemas.policy import Policy


def _streams(run: str) -> list[str]:
    return [run_stream(run), run_control_stream(run)]


def not_found(run: str) -> BadInputError:
    return BadInputError("run_not_found", f"no run matches {run!r}; `evalledger runs` lists them")


def state_of(plane: ControlPlane, run: str) -> RunState | None:
    return plane.history([run_stream(run)]).runs.get(run)


def check_baseline(plane: ControlPlane, baseline: str | None, policy: Policy, run: str | None = None) -> None:
    if baseline is None:
        return
    if not policy.reads_baseline:
        raise BadInputError("usage", "no rule of the policy reads a baseline; add `regressions` or `nonInferior`")
    if (state := state_of(plane, baseline)) is None:
        raise not_found(baseline)
    if state.phase != "sealed" or baseline == run:
        raise BadInputError(
            "not_sealed", f"run {baseline} cannot be the baseline: it must be another run, and finished"
        )


def _record(
    plane: ControlPlane, run: str, decide: Callable[[RunState, StreamHead | None], list[ControlBody]]
) -> Written:
    def drafts(history: History) -> list[Draft]:
        if (state := history.runs.get(run)) is None:
            raise not_found(run)
        bodies = decide(state, history.heads.get(run_stream(run)))
        return [Draft(run_control_stream(run), body, run, state.workflow) for body in bodies]

    return plane.record(_streams(run), drafts)


def request(plane: ControlPlane, run: str, workflow: str, body: RunRequested, baseline: str | None = None) -> Written:
    """Does nothing if the run exists."""
    bodies = [body, *([BaselineChosen(baseline=baseline, by=plane.by)] if baseline else [])]
    drafts = [Draft(run_control_stream(run), one, run, workflow) for one in bodies]
    return plane.record(_streams(run), lambda history: [] if run in history.runs else drafts)


def assign(plane: ControlPlane, run: str, host: str) -> Written:
    return _record(plane, run, lambda state, head: [] if state.closed else [RunAssigned(host=host, head=head)])


def abandon(plane: ControlPlane, run: str, cause: str) -> Written:
    return _record(plane, run, lambda state, head: [] if state.closed else [RunAbandoned(cause=cause, head=head)])


def cancel(plane: ControlPlane, run: str) -> Written:
    """A run that no host has taken up is closed at once. Any other is for its host to stop and seal."""

    def decide(state: RunState, head: StreamHead | None) -> list[ControlBody]:
        if state.cancel_requested:
            return []
        if state.closed:
            raise BadInputError("run_closed", f"run {run} has already ended")
        closing = [] if state.host else [RunAbandoned(cause="cancelled", head=None)]
        return [CancelRequested(by=plane.by), *closing]

    return _record(plane, run, decide)


def erase(plane: ControlPlane, run: str) -> Written:
    """Admission destroys the content's keys in the event's own transaction."""

    def decide(state: RunState, head: StreamHead | None) -> list[ControlBody]:
        if not state.closed:
            raise run_open(run)
        if state.open_work:
            raise BadInputError(
                "run_open", f"run {run} is being graded or decided; `evalledger pass cancel` stops a pass"
            )
        return [] if state.erased else [RunErased(by=plane.by)]

    plane.admission.content.placement.require(plane.team)
    written = _record(plane, run, decide)
    journalling.note(plane, [journalling.name_of_run(run)])
    keep_erased(plane, run)
    return written


def keep_erased(plane: ControlPlane, run: str) -> None:
    """After storing a run's content, too: the upload may have been under way when the run was erased."""
    if (state := state_of(plane, run)) and state.erased:
        with plane.admission.database.transaction() as sql:
            destruction.of_run(sql, plane.team, run)
        plane.admission.content.unlink_destroyed()
