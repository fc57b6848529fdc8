"""Writes events through eventsourcing's recorder, inside a transaction of ours.

The recorder's public `insert_events` opens its own transaction and retries it, so it can neither commit
our tables with the events nor tell a lost acknowledgement from a conflict. All use of its private hooks is
in this module, under contract tests.
"""

from collections.abc import Sequence
from typing import Any

from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.types.composite import register_composite

from evalledger_ingestion.store.database import Database, Sql
from evalledger_ingestion.store.log import originator
from evalledger_kernel.events.envelope import Event


class _SharedPool(PostgresDatastore):
    """The stock datastore cannot take a URL, and so no TLS settings; this one borrows our pool."""

    def __init__(self, database: Database) -> None:
        # Database functions stay off: they skip the table lock, and a reader that tails the log loses events.
        super().__init__("", "", "", "", "", schema="evalledger", originator_id_type="text")
        pool: Any = database.pool
        self.pool = pool

    def close(self) -> None:
        """The pool is the database's to close."""


class Recorder:
    def __init__(self, database: Database) -> None:
        self.stock = PostgresApplicationRecorder(_SharedPool(database), events_table_name="events")

    def insert(self, sql: Sql, team: str, size: int, events: Sequence[Event]) -> None:
        """Gives the events the positions after `size`, which `log.lock` returned."""
        for adapter in self.stock.datastore.psycopg_type_adapters.values():
            if not sql.connection.adapters.types.get(adapter.oid):
                register_composite(adapter, sql.connection)
        stored = [
            StoredEvent(originator(team, event.header.stream), event.header.seq, event.header.type, event.line)
            for event in events
        ]
        cursor = sql.connection.cursor()
        self.stock._insert_stored_events(cursor, stored)
        ids = self.stock._fetch_ids_after_insert_events(cursor, stored)
        sql.execute(
            """
            INSERT INTO evalledger.positions
            SELECT %s, %s + place, id FROM unnest(%s::bigint[]) WITH ORDINALITY AS batch(id, place)
            """,
            [team, size, ids],
        )
        sql.execute("UPDATE evalledger.logs SET size = %s WHERE team = %s", [size + len(events), team])
