"""Requests, assigns, cancels, abandons and erases runs."""

from collections.abc import Callable

from evalledger_ingestion.content import destruction
from evalledger_ingestion.control import journal_entries
from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.commands import runs as commands
from evalledger_kernel.events.lifecycle import RunState, run_control_stream, run_stream
from evalledger_kernel.history.team_history import History
from evalledger_schemas.control import ControlBody, RunAbandoned, RunAssigned, RunRequested
from evalledger_schemas.events import StreamHead
from evalledger_schemas.governance import BaselineChosen
from evalledger_schemas.policy import Policy


def _streams(run: str) -> list[str]:
    return [run_stream(run), run_control_stream(run)]


def state_of(writer: ControlWriter, run: str) -> RunState | None:
    """Returns a run's present state, or None if the log has no such run."""
    return writer.history([run_stream(run)]).runs.get(run)


def check_baseline(writer: ControlWriter, baseline: str | None, policy: Policy, run: str | None = None) -> None:
    """Checks that the baseline, if there is one, can serve this policy and this run."""
    if baseline is not None:
        commands.check_baseline(state_of(writer, baseline), baseline, policy, run)


def _record(
    writer: ControlWriter, run: str, decide: Callable[[RunState, StreamHead | None], list[ControlBody]]
) -> WriteResult:
    def drafts(history: History) -> list[EventDraft]:
        if (state := history.runs.get(run)) is None:
            raise commands.not_found(run)
        bodies = decide(state, history.heads.get(run_stream(run)))
        return [EventDraft(run_control_stream(run), body, run, state.workflow) for body in bodies]

    return writer.record(_streams(run), drafts)


def request(
    writer: ControlWriter, run: str, workflow: str, body: RunRequested, baseline: str | None = None
) -> WriteResult:
    """Queues a run for a worker. It does nothing if the run exists."""
    bodies: list[ControlBody] = [body]
    if baseline:
        bodies.append(BaselineChosen(baseline=baseline, by=writer.by))
    drafts = [EventDraft(run_control_stream(run), one, run, workflow) for one in bodies]
    return writer.record(_streams(run), lambda history: [] if run in history.runs else drafts)


def assign(writer: ControlWriter, run: str, host: str) -> WriteResult:
    """Gives an open run to a host, which shuts out the host that had it."""
    return _record(writer, run, lambda state, head: [] if state.closed else [RunAssigned(host=host, head=head)])


def abandon(writer: ControlWriter, run: str, cause: str) -> WriteResult:
    """Closes an open run that its host will not finish."""
    return _record(writer, run, lambda state, head: [] if state.closed else [RunAbandoned(cause=cause, head=head)])


def cancel(writer: ControlWriter, run: str) -> WriteResult:
    """Asks for a run to stop."""
    return _record(writer, run, lambda state, head: commands.cancel(state, run, writer.by))


def erase(writer: ControlWriter, run: str) -> WriteResult:
    """Erases a closed run's content. Admission destroys the content's keys in the event's own transaction."""
    writer.content.binding.require(writer.team)
    written = _record(writer, run, lambda state, head: commands.erase(state, run, writer.by))
    journal_entries.copy(writer, [journal_entries.name_of_run(run)])
    destroy_if_erased(writer, run)
    return written


def destroy_if_erased(writer: ControlWriter, run: str) -> None:
    """Destroys whatever content an erased run has.

    Call it after storing a run's content too: the upload may have been under way when the run was erased.
    """
    if (state := state_of(writer, run)) and state.erased:
        with writer.database.transaction() as sql:
            destruction.destroy_run(sql, writer.team, run)
        writer.content.remove_destroyed_files()
