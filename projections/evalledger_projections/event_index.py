"""Indexes the log's events by type, time, actor and object, and searches them. The events stay in the log."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import NamedTuple

from psycopg.sql import SQL

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.mentions import actor_of, mentions_of
from evalledger_kernel.events.work import PASSES
from evalledger_schemas.retention import EvidenceRead

# `time` has all six decimal places, so that it sorts as text.
TABLE = """
    CREATE TABLE evalledger.view_events (
        team text COLLATE "C" NOT NULL,
        position bigint NOT NULL,
        type text COLLATE "C" NOT NULL,
        time text COLLATE "C" NOT NULL,
        actor text COLLATE "C" NOT NULL,
        PRIMARY KEY (team, position)
    );
    CREATE INDEX ON evalledger.view_events (team, type, position);
    CREATE INDEX ON evalledger.view_events (team, actor, position);
    CREATE INDEX ON evalledger.view_events (team, time);
"""
MENTIONS_TABLE = """
    CREATE TABLE evalledger.view_mentions (
        team text COLLATE "C" NOT NULL,
        object text COLLATE "C" NOT NULL,
        position bigint NOT NULL,
        PRIMARY KEY (team, object, position)
    );
"""

_CONDITIONS = {
    "actor": SQL("AND actor = %(actor)s"),
    "type": SQL("AND type = %(type)s"),
    "object": SQL("AND object = %(object)s"),
    "start": SQL("AND time >= %(start)s"),
    "end": SQL("AND time < %(end)s"),
}
_SEARCH = SQL("""
    SELECT position, type, time, actor, (
        SELECT state FROM evalledger.positions AS placed JOIN evalledger.events USING (notification_id)
        WHERE placed.team = %(team)s AND placed.position = found.position
    ) AS line
    FROM (
        SELECT position, type, time, actor FROM evalledger.view_events {join}
        WHERE team = %(team)s AND position < %(before)s {conditions}
        ORDER BY position DESC LIMIT %(limit)s
    ) AS found ORDER BY position DESC
""")


@dataclass(frozen=True)
class EventFilter:
    """What an event must have. `start` and `end` are in UTC."""

    actor: str | None
    type: str | None
    object: str | None
    start: datetime | None
    end: datetime | None


class FoundEvent(NamedTuple):
    """An indexed event. Its `line` is None if that is gone from the database."""

    position: int
    type: str
    time: str
    actor: str
    line: bytes | None


def sortable_time(time: str) -> str:
    return f"{time[:19]}.{time[20:-1]:0<6}Z"


def _runs_read(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> set[tuple[str, int]]:
    """Returns the run and the position of each read of evidence, whose event names only the grading pass."""
    reads = {
        position: PASSES + event.body.pass_id
        for position, event in events
        if type(event.body) is EvidenceRead and event.body.pass_id
    }
    if not reads:
        return set()
    query = "SELECT stream, run FROM evalledger.view_work WHERE team = %s AND stream = ANY(%s)"
    runs = {row["stream"]: row["run"] for row in sql.execute(query, [team, list(reads.values())])}
    return {(runs[stream], position) for position, stream in reads.items() if stream in runs}


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Indexes the events. Their grading passes must have been projected."""
    mentions = {(name, position) for position, event in events for _, name in mentions_of(event)}
    mentions |= _runs_read(sql, team, events)
    with sql.copy("COPY evalledger.view_events FROM STDIN") as copy:
        for position, event in events:
            copy.write_row((team, position, event.header.type, sortable_time(event.header.time), actor_of(event)))
    with sql.copy("COPY evalledger.view_mentions FROM STDIN") as copy:
        for name, position in sorted(mentions):
            copy.write_row((team, name, position))


def objects_starting(sql: Sql, team: str, prefix: str) -> list[str]:
    """Returns the first and the last of the objects whose ids start with this, or only one if they are the same."""
    sql.execute(
        """
        SELECT min(object) AS first, max(object) AS last FROM evalledger.view_mentions
        WHERE team = %s AND object >= %s AND object < %s
        """,
        [team, prefix, f"{prefix}\U0010ffff"],
    )
    return sorted({name for name in sql.fetchall()[0].values() if name})


def search(sql: Sql, team: str, wanted: EventFilter, before: int | None, limit: int) -> list[FoundEvent]:
    """Lists a page of the matching events before a position, newest first."""
    values = {
        name: value.replace(tzinfo=None).isoformat(timespec="microseconds") if isinstance(value, datetime) else value
        for name, value in asdict(wanted).items()
        if value
    }
    query = _SEARCH.format(
        join=SQL("JOIN evalledger.view_mentions USING (team, position)" if wanted.object else ""),
        conditions=SQL(" ").join(_CONDITIONS[name] for name in values),
    )
    page = {"team": team, "before": 2**63 - 1 if before is None else before, "limit": limit}
    # It is planned each time, since the best index depends on how common the values are.
    return [FoundEvent(**row) for row in sql.execute(query, values | page, prepare=False)]


def last_times(sql: Sql, team: str, actors: Sequence[str]) -> dict[str, str]:
    """Returns the time of the last event of each of these actors that has one."""
    sql.execute(
        """
        SELECT wanted, time FROM unnest(%s::text[]) AS wanted, LATERAL (
            SELECT time FROM evalledger.view_events WHERE team = %s AND actor = wanted ORDER BY position DESC LIMIT 1
        ) AS last
        """,
        [list(actors), team],
    )
    return {row["wanted"]: row["time"] for row in sql}


def run_names(sql: Sql, team: str, runs: Sequence[str]) -> dict[str, str]:
    """Returns the name of each of these runs that exists."""
    sql.execute(
        """
        SELECT run, facts::json #>> '{opened,name}' AS name FROM evalledger.view_runs
        WHERE team = %s AND run = ANY(%s)
        """,
        [team, list(runs)],
    )
    return {row["run"]: row["name"] for row in sql}
