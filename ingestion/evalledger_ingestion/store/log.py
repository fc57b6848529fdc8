"""The log's read side: the stored lines, by position or by stream."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from evalledger_ingestion.store.database import Database, Sql
from evalledger_kernel.errors import RefusedError, UnavailableError
from evalledger_kernel.events.envelope import MAX_BATCH_BYTES, Event, read_admitted
from evalledger_kernel.events.keyring import KEYS_STREAM

# A page of the largest events is 8 MiB.
_STREAM_PAGE = 128


class Entry(NamedTuple):
    position: int
    line: bytes


def originator(team: str, stream: str) -> str:
    """The recorder's name for a stream."""
    return f"{team}/{stream}"


def damaged(position: int) -> UnavailableError:
    return UnavailableError(
        "log_damaged", f"events after position {position} are gone from the database, or altered; restore a backup"
    )


def teams(sql: Sql) -> list[str]:
    return [row["team"] for row in sql.execute("SELECT team FROM evalledger.logs WHERE size > 0 ORDER BY team")]


def lock(sql: Sql, team: str) -> int:
    """Makes this the team's only writer until the transaction ends. Returns the log's size."""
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
    row = sql.execute("SELECT size FROM evalledger.logs WHERE team = %s", [team]).fetchone()
    return int(row["size"]) if row else 0


def entries_after(sql: Sql, team: str, position: int, limit: int) -> list[Entry]:
    """Whatever is stored, gaps and all, and fewer than `limit` where that would pass the size of a batch."""
    sql.execute(
        """
        SELECT position, state FROM (
            SELECT p.position, e.state, sum(octet_length(e.state)) OVER (ORDER BY p.position) AS bytes
            FROM evalledger.positions p JOIN evalledger.events e USING (notification_id)
            WHERE p.team = %s AND p.position > %s AND p.position <= %s
        ) AS page WHERE bytes <= %s ORDER BY position
        """,
        [team, position, position + limit, MAX_BATCH_BYTES],
    )
    return [Entry(row["position"], row["state"] or b"") for row in sql]


def events_after(sql: Sql, team: str, position: int, limit: int) -> list[tuple[int, Event]]:
    """At least one, and with no gap, for a caller that knows the log to go on."""
    entries = entries_after(sql, team, position, limit)
    if not entries or entries[-1].position != position + len(entries):
        raise damaged(position)
    try:
        return [(entry.position, read_admitted(entry.line)) for entry in entries]
    except RefusedError as error:
        if error.code == "unsupported_protocol":
            raise UnavailableError("database_too_new", f"{error.message}; upgrade this one") from None
        raise damaged(position) from None


def leaves_after(sql: Sql, team: str, position: int, number: int) -> list[bytes]:
    """The RFC 6962 hashes of exactly `number` events, made where the events are."""
    sql.execute(
        """
        SELECT sha256('\\x00'::bytea || e.state) AS leaf
        FROM evalledger.positions p JOIN evalledger.events e USING (notification_id)
        WHERE p.team = %s AND p.position > %s AND p.position <= %s AND e.state IS NOT NULL ORDER BY p.position
        """,
        [team, position, position + number],
    )
    if len(leaves := [row["leaf"] for row in sql]) < number:
        raise damaged(position)
    return leaves


def entry_at(sql: Sql, team: str, stream: str, seq: int) -> Entry:
    if not (found := stream_page(sql, team, stream, seq - 1, 1)):
        raise UnavailableError("log_damaged", f"event {seq} of {stream} is gone from the database; restore a backup")
    return found[0]


def stream_page(sql: Sql, team: str, stream: str, after: int, limit: int) -> list[Entry]:
    sql.execute(
        """
        SELECT p.position, e.state
        FROM evalledger.events e JOIN evalledger.positions p USING (notification_id)
        WHERE e.originator_id = %s AND e.originator_version > %s AND e.originator_version <= %s
        ORDER BY e.originator_version
        """,
        [originator(team, stream), after, after + limit],
    )
    return [Entry(row["position"], row["state"] or b"") for row in sql]


def stream_entries(database: Database, team: str, stream: str) -> Iterator[Entry]:
    seen = 0
    while True:
        with database.reading() as sql:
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
    """As lines, each with its newline, up to the position `end`."""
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
    """As it was before that position, or as it is."""
    sql.execute(
        """
        SELECT coalesce(max(e.originator_version), 0) AS length
        FROM evalledger.events e JOIN evalledger.positions p USING (notification_id)
        WHERE e.originator_id = %s AND p.position < %s
        """,
        [originator(team, stream), 2**63 - 1 if before is None else before],
    )
    return int(sql.fetchall()[0]["length"])
