"""Writes events to the table of eventsourcing's recorder, under its lock, inside a transaction of ours.

The recorder's public `insert_events` opens its own transaction and retries it, so it can neither commit
our tables with the events nor tell a lost acknowledgement from a conflict. It also sends them as escaped text,
which costs more than checking their signatures. All use of its private hooks is in this module, under contract tests.
"""

from collections.abc import Sequence
from typing import Any

from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore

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
        self.stock._lock_table(sql)
        last = sql.execute(
            "SELECT coalesce(max(notification_id), 0) AS id FROM evalledger.events", prepare=True
        ).fetchall()[0]["id"]
        columns = "originator_id, originator_version, topic, state"
        with sql.copy(f"COPY evalledger.events ({columns}) FROM STDIN (FORMAT BINARY)".encode()) as copy:
            copy.set_types(["text", "int8", "text", "bytea"])
            for event in events:
                copy.write_row((originator(team, event.header.stream), event.header.seq, event.header.type, event.line))
        # The lock keeps every other writer out, so the ids after `last` are these events', in their order.
        sql.execute(
            """
            WITH placed AS (
                INSERT INTO evalledger.positions
                SELECT %(team)s, %(size)s + row_number() OVER (ORDER BY notification_id), notification_id
                FROM evalledger.events WHERE notification_id > %(last)s
            )
            UPDATE evalledger.logs SET size = %(grown)s WHERE team = %(team)s
            """,
            {"team": team, "size": size, "last": last, "grown": size + len(events)},
            prepare=True,
        )
