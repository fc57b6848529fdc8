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

    `seen` has the streams as the events were checked against them, and `changed` as the events leave them. `assumed`
    has the owners and digests of content that the events name and that nobody has looked up yet.
    """

    seen: Rows
    changed: Rows
    events: Sequence[Event]
    assumed: Sequence[tuple[str, str]] = ()


def _as_json(rows: Rows) -> str:
    return to_json([{"stream": name, **(row._asdict() if row else {})} for name, row in rows.items()]).decode()


def insert(database: Database, sql: Sql, team: str, append: Append) -> int | None:
    """Writes the append and returns the log's size before it.

    If a stream has changed, or assumed content is missing, it writes nothing and returns None.
    """
    events = [
        (originator(team, event.header.stream), event.header.seq, event.header.type, event.line)
        for event in append.events
    ]
    reservation = {
        "team": team,
        "seen": _as_json(append.seen),
        "changed": _as_json(append.changed),
        "owners": " ".join([owner for owner, _ in append.assumed]),
        "digests": " ".join([digest for _, digest in append.assumed]),
    }
    return database.events.append(sql.connection, events, reservation)
