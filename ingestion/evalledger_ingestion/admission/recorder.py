"""Writes events to the table of eventsourcing's recorder, under its lock, together with what they change.

The recorder's own `insert_events` opens a transaction of its own and retries it, so it can neither commit our tables
with the events nor tell a lost acknowledgement from a conflict. Contract tests hold the table and the lock to it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from evalledger_ingestion.admission.streams import StreamRow
from evalledger_ingestion.store.database import Sql
from evalledger_ingestion.store.log import originator
from evalledger_kernel.events.envelope import Event

Rows = Mapping[str, StreamRow | None]


class Append(NamedTuple):
    """`seen` has the streams that its events were checked against, and `assumed` the owners and digests of content
    that nobody has looked for yet.
    """

    seen: Rows
    changed: Rows
    events: Sequence[Event]
    assumed: Sequence[tuple[str, str]] = ()


def _as_json(rows: Rows) -> str:
    return to_json([{"stream": name, **(row._asdict() if row else {})} for name, row in rows.items()]).decode()


def insert(sql: Sql, team: str, append: Append) -> int | None:
    """Gives the log's size before it. If anything that it rests on is not so, it writes nothing."""
    headers = [event.header for event in append.events]
    before: int | None = sql.execute(
        "SELECT evalledger.append(%b, %b::json, %b::json, %b, %b, %b, %b, %b, %b) AS size",
        [
            team,
            _as_json(append.seen),
            _as_json(append.changed),
            " ".join([owner for owner, _ in append.assumed]),
            " ".join([digest for _, digest in append.assumed]),
            " ".join([originator(team, header.stream) for header in headers]),
            " ".join([str(header.seq) for header in headers]),
            " ".join([header.type for header in headers]),
            b" ".join([event.line for event in append.events]).decode(),
        ],
        prepare=True,
    ).fetchall()[0]["size"]
    return before
