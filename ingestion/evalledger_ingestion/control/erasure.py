"""Erases traces, spans and answers, expires evidence, and records who read it."""

from collections.abc import Sequence

from evalledger_ingestion.content import destruction
from evalledger_ingestion.control import journal_entries
from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_kernel.events.grading_settings import ERASED, EXPIRY, READS, SETTINGS
from evalledger_kernel.history.team_history import History
from evalledger_schemas.retention import ContentErased, EvidenceExpired, EvidenceRead, Retention, RetentionSet

_DIGESTS_AN_EVENT = 500
# Appends wait while an event destroys, so each expiry takes about this many objects.
_OBJECTS_AN_EXPIRY = 5_000


def erase(
    writer: ControlWriter, keys: Sequence[str], run: str | None = None, digests: Sequence[str] = ()
) -> WriteResult:
    """Erases everything made from the traces, spans or answers with these lineage keys.

    The run's objects with these `digests` are erased with the first key.
    """
    bodies: dict[str, list[ContentErased]] = {key: [ContentErased(run=None, digests=[], by=writer.by)] for key in keys}
    if digests:
        parts = (digests[at : at + _DIGESTS_AN_EVENT] for at in range(0, len(digests), _DIGESTS_AN_EVENT))
        bodies[keys[0]] = [ContentErased(run=run, digests=list(part), by=writer.by) for part in parts]

    def decide(history: History) -> list[EventDraft]:
        return [
            EventDraft(ERASED + key, body) for key in keys if ERASED + key not in history.heads for body in bodies[key]
        ]

    writer.content.binding.require(writer.team)
    written = writer.record([ERASED + key for key in keys], decide)
    # Again, for an upload that committed while the event's transaction was open, and did not yet see the event.
    with writer.database.transaction() as sql:
        destruction.destroy_by_lineage(sql, writer.team, keys)
    journal_entries.copy(writer, map(journal_entries.name_of_key, keys))
    writer.content.remove_destroyed_files()
    return written


def set_retention(writer: ControlWriter, retention: Retention) -> WriteResult:
    """Sets how long the team keeps its content."""
    body = RetentionSet(retention=retention, by=writer.by)
    return writer.record_in(SETTINGS, lambda history: [] if history.settings.retention == retention else [body])


def expire(writer: ControlWriter, before: str) -> None:
    """Destroys the evidence whose oldest source arrived before that time."""
    query = """
        SELECT sourced_at FROM evalledger.content
        WHERE team = %s AND sourced_at < %s AND wrapped_key IS NOT NULL ORDER BY sourced_at LIMIT %s
    """
    while times := writer.database.column(query, [writer.team, before, _OBJECTS_AN_EXPIRY]):
        upto = times[-1] if len(times) == _OBJECTS_AN_EXPIRY and times[0] < times[-1] else before
        writer.append(EventDraft(EXPIRY, EvidenceExpired(before=upto, by=None)))
        journal_entries.copy_expiry(writer)
    writer.content.remove_destroyed_files()


def record_read(writer: ControlWriter, read: EvidenceRead) -> None:
    """Logs a read of protected content. Call it before giving anything out, so that no read goes unrecorded."""
    writer.append(EventDraft(READS + (writer.by or "operator"), read))
