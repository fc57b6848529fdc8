"""Reads a team's stored log, by position or by stream."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from evalledger_ingestion.store.database import Database, Sql
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_schemas.api import MAX_BATCH_BYTES
from evalledger_schemas.errors import RefusedError, UnavailableError

# A page of the largest events is 8 MiB.
_STREAM_PAGE = 128


class LogLine(NamedTuple):
    """An event's signed line, with its position in the team's log. Positions count from 1."""

    position: int
    line: bytes


def originator(team: str, stream: str) -> str:
    """Returns the name under which eventsourcing's recorder keeps a team's stream."""
    return f"{team}/{stream}"


def damage_error(position: int) -> UnavailableError:
    """Returns the error for a log whose events after `position` are missing or unreadable."""
    return UnavailableError(
        "log_damaged", f"events after position {position} are gone from the database, or altered; restore a backup"
    )


def teams(sql: Sql) -> list[str]:
    """Returns the teams that have a log, in order."""
    return [row["team"] for row in sql.execute("SELECT team FROM evalledger.logs WHERE size > 0 ORDER BY team")]


def lock(sql: Sql, team: str) -> int:
    """Locks the team's log against other writers until the transaction ends, and returns its size."""
    row = sql.execute(
        """
        INSERT INTO evalledger.logs AS log VALUES (%s, 0)
        ON CONFLICT (team) DO UPDATE SET size = log.size RETURNING size
        """,
        [team],
        prepare=True,
    ).fetchall()[0]
    return int(row["size"])


def size(sql: Sql, team: str) -> int:
    """Returns the number of events in the team's log."""
    row = sql.execute("SELECT size FROM evalledger.logs WHERE team = %s", [team]).fetchone()
    return int(row["size"]) if row else 0


def entries_after(sql: Sql, team: str, position: int, limit: int) -> list[LogLine]:
    """Returns the stored entries after `position`, without checking for gaps.

    It returns fewer than `limit` if their bytes would be more than a batch may have.
    """
    sql.execute(
        """
        SELECT position, state FROM (
            SELECT p.position, e.state, sum(octet_length(e.state)) OVER (ORDER BY p.position) AS bytes
            FROM evalledger.positions p JOIN evalledger.events e USING (notification_id)
            WHERE p.team = %s AND p.position > %s AND p.position <= %s
        ) AS page WHERE bytes <= %s ORDER BY position
        """,
        [team, position, position + limit, MAX_BATCH_BYTES],
        binary=True,
    )
    return [LogLine(row["position"], row["state"] or b"") for row in sql]


def events_after(sql: Sql, team: str, position: int, limit: int) -> list[tuple[int, Event]]:
    """Returns up to `limit` parsed events after `position`, each with its position.

    The caller knows that the log goes on, so a gap or an empty result is reported as damage.
    """
    entries = entries_after(sql, team, position, limit)
    if not entries or entries[-1].position != position + len(entries):
        raise damage_error(position)
    try:
        return [(entry.position, read_admitted(entry.line)) for entry in entries]
    except RefusedError as error:
        if error.code == "unsupported_protocol":
            raise UnavailableError("database_too_new", f"{error.message}; upgrade this one") from None
        raise damage_error(position) from None


def leaves_after(sql: Sql, team: str, position: int, number: int) -> list[bytes]:
    """Returns the RFC 6962 leaf hashes of exactly `number` events after `position`.

    The database computes them, so the events need not be sent.
    """
    sql.execute(
        """
        SELECT sha256('\\x00'::bytea || e.state) AS leaf
        FROM evalledger.positions p JOIN evalledger.events e USING (notification_id)
        WHERE p.team = %s AND p.position > %s AND p.position <= %s AND e.state IS NOT NULL ORDER BY p.position
        """,
        [team, position, position + number],
    )
    leaves = [row["leaf"] for row in sql]
    if len(leaves) < number:
        raise damage_error(position)
    return leaves


def entry_at(sql: Sql, team: str, stream: str, seq: int) -> LogLine:
    """Returns the stream's event with that sequence number, which must exist."""
    found = stream_page(sql, team, stream, seq - 1, 1)
    if not found:
        raise UnavailableError("log_damaged", f"event {seq} of {stream} is gone from the database; restore a backup")
    return found[0]


def stream_page(sql: Sql, team: str, stream: str, after: int, limit: int) -> list[LogLine]:
    """Returns up to `limit` entries of a stream, after the sequence number `after`."""
    sql.execute(
        """
        SELECT p.position, e.state
        FROM evalledger.events e JOIN evalledger.positions p USING (notification_id)
        WHERE e.originator_id = %s AND e.originator_version > %s AND e.originator_version <= %s
        ORDER BY e.originator_version
        """,
        [originator(team, stream), after, after + limit],
        binary=True,
    )
    return [LogLine(row["position"], row["state"] or b"") for row in sql]


def stream_entries(database: Database, team: str, stream: str) -> Iterator[LogLine]:
    """Yields a stream's lines in order, each with its position, which the recorder does not know."""
    seen = 0
    while True:
        with database.autocommit() as sql:
            page = stream_page(sql, team, stream, seen, _STREAM_PAGE)
        yield from page
        if len(page) < _STREAM_PAGE:
            return
        seen += len(page)


def stream_lines(database: Database, team: str, stream: str) -> Iterator[bytes]:
    """Yields a stream's lines in order. No connection is held between pages."""
    if stream == KEYS_STREAM:  # Every local command reads this one, and most have no other reason to load the recorder.
        yield from (entry.line for entry in stream_entries(database, team, stream))
        return
    for seen in count(0, _STREAM_PAGE):
        page = database.events.select_events(originator(team, stream), gt=seen, lte=seen + _STREAM_PAGE)
        for event in page:
            yield event.state
        if len(page) < _STREAM_PAGE:
            return


def stream_bytes(sql: Sql, team: str, streams: Sequence[str], end: int) -> int:
    """Returns the size of the streams up to the position `end`, as lines with their newlines."""
    sql.execute(
        """
        SELECT sum(octet_length(e.state) + 1) AS bytes
        FROM evalledger.events e JOIN evalledger.positions p USING (notification_id)
        WHERE e.originator_id = ANY(%s) AND p.position <= %s
        """,
        [[originator(team, stream) for stream in streams], end],
    )
    return int(sql.fetchall()[0]["bytes"] or 0)


def stream_length(sql: Sql, team: str, stream: str, before: int | None) -> int:
    """Returns how many events the stream had before a position, or has at present if that is None."""
    sql.execute(
        """
        SELECT coalesce(max(e.originator_version), 0) AS length
        FROM evalledger.events e JOIN evalledger.positions p USING (notification_id)
        WHERE e.originator_id = %s AND p.position < %s
        """,
        [originator(team, stream), 2**63 - 1 if before is None else before],
    )
    return int(sql.fetchall()[0]["length"])
