"""Writes checked events to the log, together with the streams' new heads and states."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from evalledger_ingestion.admission.streams import StreamRow
from evalledger_ingestion.store.database import Database, Sql
from evalledger_ingestion.store.log import originator
from evalledger_kernel.events.envelope import Event

Rows = Mapping[str, StreamRow | None]


class Append(NamedTuple):
    """Checked events, with what must still hold when they are written.

    `seen` has the streams as the events were checked against them, and `changed` as the events leave them.
    """

    seen: Rows
    changed: Rows
    events: Sequence[Event]


def _as_json(rows: Rows) -> str:
    return to_json([{"stream": name, **(row._asdict() if row else {})} for name, row in rows.items()]).decode()


def insert(database: Database, sql: Sql, team: str, append: Append) -> int | None:
    """Writes the append and returns the log's size before it, or writes nothing and returns None if it is stale."""
    events = [
        (originator(team, event.header.stream), event.header.seq, event.header.type, event.line)
        for event in append.events
    ]
    reservation = {"team": team, "seen": _as_json(append.seen), "changed": _as_json(append.changed)}
    return database.events.append(sql.connection, events, reservation)
