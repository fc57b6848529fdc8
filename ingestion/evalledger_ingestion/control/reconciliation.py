"""Makes the log and the journal of erasures agree, so that a restored backup brings nothing back.

What only the journal has was lost with the end of the log: it is destroyed, and recorded again in new events. What
only the log has was erased just before a crash or an outage, or by a release that kept no journal: it is copied.
"""

from evalledger_ingestion.content import destruction
from evalledger_ingestion.content.journal import JournalEntry
from evalledger_ingestion.control import journal_entries, runs, work
from evalledger_ingestion.control.journal_entries import EXPIRED, last_expiry, name_of_expiry
from evalledger_ingestion.control.writer import ControlWriter, EventDraft
from evalledger_ingestion.store import log
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import run_control_stream, run_stream
from evalledger_schemas.control import ControlBody, RunErased
from evalledger_schemas.retention import ContentErased, EvidenceExpired, FilesErased

_CAUSE = "erased"


def reconcile(writer: ControlWriter, signing: bool = True, run: str = "") -> None:
    """Repeats the erasures that only the journal has, and copies to it those that only the log has.

    It covers the whole log, or one `run`. Without `signing` it only destroys, and leaves the events for later.
    """
    journal = journal_entries.journal_of(writer)
    # The journal is read first: whatever it has by then, a log that lost nothing has too.
    in_journal = journal.names(run)
    in_log = journal_entries.names_in_log(writer, run)
    expiry = None if run else last_expiry(writer)
    expiries = {name for name in in_journal if name.startswith(EXPIRED)}
    journal_expiry = max(expiries, default="")
    log_expiry = name_of_expiry(expiry) if expiry else ""
    names = sorted(in_journal - expiries - in_log)
    if journal_expiry > log_expiry:
        names.append(journal_expiry)
    lost = [entry for entry in map(journal.read, names) if entry and not _is_logged(writer, entry.events[0])]
    for entry in lost:
        with writer.database.transaction() as sql:
            for event in entry.events:
                destruction.apply_erasure(sql, event)
            destruction.erase_traces(sql, writer.team, entry.traces)
    if signing:
        for entry in lost:
            _record_again(writer, entry)
        journal_entries.copy(writer, sorted(in_log - in_journal))
        if log_expiry > journal_expiry:
            journal_entries.copy_expiry(writer)
    if lost or in_log - in_journal:
        writer.content.remove_destroyed_files()


def _is_logged(writer: ControlWriter, event: Event) -> bool:
    """Says whether the log has exactly this event.

    An expiry under a clock that ran ahead is followed by earlier ones, so its name alone would make it look lost.
    """
    with writer.database.autocommit() as sql:
        found = log.stream_page(sql, writer.team, event.header.stream, event.header.seq - 1, 1)
    return [entry.line for entry in found] == [event.line]


def _close(writer: ControlWriter, run: str) -> bool:
    """Abandons a restored run if it is open, and says whether the log has the run at all.

    It had ended before it was erased, so no worker may run it again.
    """
    if runs.state_of(writer, run) is None:
        return False
    runs.abandon(writer, run, _CAUSE)
    return True


def _open_work(writer: ControlWriter, run: str) -> list[str]:
    """Returns the streams of the run's open grading passes and decisions."""
    query = """
        SELECT stream FROM evalledger.streams
        WHERE team = %s AND open_for_host IS NOT NULL AND state::json ->> 'run' = %s
    """
    return writer.database.column(query, [writer.team, run])


def _record_again(writer: ControlWriter, entry: JournalEntry) -> None:
    """Appends new events for an erasure that the log has lost.

    One that names a run that the log lacks waits until the run is published again.
    """
    header = entry.events[0].header
    bodies = [event.body for event in entry.events if isinstance(event.body, ControlBody)]
    run = header.run
    match entry.events[0].body:
        case RunErased() as erased if run and _close(writer, run):
            for stream in _open_work(writer, run):
                work.abandon(writer, stream, _CAUSE)
            writer.record(
                [run_stream(run), run_control_stream(run)],
                lambda history: (
                    []
                    if history.runs[run].erased
                    else [EventDraft(header.stream, erased, run, history.runs[run].workflow)]
                ),
            )
        case ContentErased(run=named) if named is None or _close(writer, named):
            writer.start_stream(header.stream, bodies)
        case FilesErased():
            writer.start_stream(header.stream, bodies)
        case EvidenceExpired() as expired:
            writer.append(EventDraft(header.stream, expired))
            journal_entries.copy_expiry(writer)
