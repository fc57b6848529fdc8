"""Erases traces, spans and answers, expires evidence, and records reads."""

from collections.abc import Sequence

from evalledger_ingestion.content import destruction
from evalledger_ingestion.control import journalling
from evalledger_ingestion.control.plane import ControlPlane, Draft, Written
from evalledger_kernel.events.history import History
from evalledger_kernel.events.team import ERASED, EXPIRY, READS, SETTINGS
from evalledger_schemas.retention import ContentErased, EvidenceExpired, EvidenceRead, Retention, RetentionSet

_DIGESTS_AN_EVENT = 500
# Appends wait while an event destroys, so each expiry takes about this many objects.
_OBJECTS_AN_EXPIRY = 5_000


def erase(plane: ControlPlane, keys: Sequence[str], run: str | None = None, digests: Sequence[str] = ()) -> Written:
    """The run's `digests` go with the first key."""
    bodies: dict[str, list[ContentErased]] = {key: [ContentErased(run=None, digests=[], by=plane.by)] for key in keys}
    if digests:
        parts = (digests[at : at + _DIGESTS_AN_EVENT] for at in range(0, len(digests), _DIGESTS_AN_EVENT))
        bodies[keys[0]] = [ContentErased(run=run, digests=list(part), by=plane.by) for part in parts]

    def decide(history: History) -> list[Draft]:
        return [Draft(ERASED + key, body) for key in keys if ERASED + key not in history.heads for body in bodies[key]]

    plane.admission.content.placement.require(plane.team)
    written = plane.record([ERASED + key for key in keys], decide)
    # Again, for an upload that committed while the event's transaction was open, and did not yet see the event.
    with plane.admission.database.transaction() as sql:
        destruction.with_lineage(sql, plane.team, keys)
    journalling.note(plane, map(journalling.name_of_key, keys))
    plane.admission.content.unlink_destroyed()
    return written


def set_retention(plane: ControlPlane, retention: Retention) -> Written:
    draft = Draft(SETTINGS, RetentionSet(retention=retention, by=plane.by))
    return plane.record([SETTINGS], lambda history: [] if history.settings.retention == retention else [draft])


def expire(plane: ControlPlane, before: str) -> None:
    while True:
        with plane.admission.database.reading() as sql:
            sql.execute(
                """
                SELECT sourced_at FROM evalledger.content
                WHERE team = %s AND sourced_at < %s AND wrapped_key IS NOT NULL ORDER BY sourced_at LIMIT %s
                """,
                [plane.team, before, _OBJECTS_AN_EXPIRY],
            )
            times = [row["sourced_at"] for row in sql]
        if not times:
            return plane.admission.content.unlink_destroyed()
        upto = times[-1] if len(times) == _OBJECTS_AN_EXPIRY and times[0] < times[-1] else before
        plane.append(Draft(EXPIRY, EvidenceExpired(before=upto, by=None)))
        journalling.note_expiry(plane)


def record_read(plane: ControlPlane, read: EvidenceRead) -> None:
    """Before anything is given, so that no read goes unrecorded."""
    plane.append(Draft(READS + (plane.by or "operator"), read))
