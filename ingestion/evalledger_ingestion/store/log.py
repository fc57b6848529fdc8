"""The log's read side: the stored lines, by position or by stream."""

from collections.abc import Iterator
from typing import NamedTuple

from evalledger_ingestion.store.database import Database, Sql

# A page of the largest events is 8 MiB.
_STREAM_PAGE = 128


class Entry(NamedTuple):
    position: int
    line: bytes


def originator(team: str, stream: str) -> str:
    """The recorder's name for a stream."""
    return f"{team}/{stream}"


def size(sql: Sql, team: str) -> int:
    row = sql.execute("SELECT size FROM evalledger.logs WHERE team = %s", [team]).fetchone()
    return int(row["size"]) if row else 0


def entries_after(sql: Sql, team: str, position: int, limit: int) -> list[Entry]:
    sql.execute(
        """
        SELECT p.position, e.state
        FROM evalledger.positions p JOIN evalledger.events e USING (notification_id)
        WHERE p.team = %s AND p.position > %s AND p.position <= %s
        ORDER BY p.position
        """,
        [team, position, position + limit],
    )
    return [Entry(row["position"], row["state"]) for row in sql]


def entry_at(sql: Sql, team: str, stream: str, seq: int) -> Entry:
    row = sql.execute(
        """
        SELECT p.position, e.state
        FROM evalledger.events e JOIN evalledger.positions p USING (notification_id)
        WHERE e.originator_id = %s AND e.originator_version = %s
        """,
        [originator(team, stream), seq],
    ).fetchall()[0]
    return Entry(row["position"], row["state"])


def stream_lines(database: Database, team: str, stream: str) -> Iterator[bytes]:
    seen = 0
    while True:
        with database.transaction() as sql:
            page = sql.execute(
                """
                SELECT state FROM evalledger.events WHERE originator_id = %s AND originator_version > %s
                ORDER BY originator_version LIMIT %s
                """,
                [originator(team, stream), seen, _STREAM_PAGE],
            ).fetchall()
        yield from (row["state"] for row in page)
        if len(page) < _STREAM_PAGE:
            return
        seen += len(page)
