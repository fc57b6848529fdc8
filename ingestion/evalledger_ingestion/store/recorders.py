"""Adapts eventsourcing's PostgreSQL recorders to our connections and transactions.

The library's public write methods each commit by themselves and then retry. We must commit other tables together with
an event or a cursor, and must not mistake a lost acknowledgement for a conflict. So the classes here run the
recorders' statements and hooks on the caller's cursor. No other module imports the library, and contract tests cover
each hook that this one uses.

The library takes about 15 ms to load, so this module is imported only when a recorder is first needed.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from eventsourcing.persistence import Tracking
from eventsourcing.postgres import (
    PgStoredEvent,
    PostgresAggregateRecorder,
    PostgresDatastore,
    PostgresTrackingRecorder,
)
from psycopg import Connection, Cursor
from psycopg.rows import DictRow
from psycopg.sql import SQL
from psycopg.types.composite import CompositeInfo, register_composite

# Importing the library silences the driver's warnings, which tell an operator why the pool has no connection.
logging.getLogger("psycopg").setLevel(logging.WARNING)
logging.getLogger("psycopg.pool").setLevel(logging.NOTSET)

Connect = Callable[[], AbstractContextManager[Connection[DictRow]]]

# One statement, so that an append is one round trip and, if the caller has no transaction, its own transaction.
# The empty arguments ask the function to look for no content, since admission has done that.
_APPEND = """
    WITH reserved AS (
        SELECT evalledger.reserve_positions(
            %(team)b, %(added)b::bigint, %(seen)b::json, %(changed)b::json, '', ''
        ) AS size
    ), stored AS (
        {insert_events} WHERE (SELECT size FROM reserved) IS NOT NULL RETURNING notification_id
    ), placed AS (
        INSERT INTO evalledger.positions
        SELECT %(team)b, size + row_number() OVER (ORDER BY notification_id), notification_id FROM stored, reserved
    )
    SELECT size FROM reserved
"""
# An event with no position is in no log. One whose bytes are gone is read as empty, which its reader then refuses.
_SELECT_EVENTS = """
    SELECT originator_id, originator_version, topic, coalesce(state, '') AS state FROM evalledger.events
    WHERE (SELECT true FROM evalledger.positions WHERE notification_id = events.notification_id) AND originator_id = %s
"""


class _Datastore(PostgresDatastore):
    """Lends our pool's connections to a recorder, in place of a second pool with other settings and errors."""

    def __init__(self, connect: Connect) -> None:
        self.schema = "evalledger"
        self.originator_id_type = "text"
        self.single_row_tracking = True
        self.db_type_names = set()
        self._connect = connect

    @contextmanager
    def get_connection(self) -> Iterator[Any]:
        """Lends a connection's cursors. They read in binary, which saves coding each event as hexadecimal."""
        with self._connect() as connection:
            yield SimpleNamespace(cursor=partial(connection.cursor, binary=True))

    def register_type_adapters(self) -> None:
        """Does nothing. It would ask for a connection while the caller holds one, so `EventRecorder` does this."""


class EventRecorder(PostgresAggregateRecorder):
    """Writes and reads streams of events. It locks no table, so teams never wait for each other."""

    def __init__(self, connect: Connect) -> None:
        super().__init__(_Datastore(connect), events_table_name="events")
        # The parameter gets a name, and is sent in binary, which needs no escaping.
        insert_events = self.insert_events_statement.as_string().replace("%s", "%(events)b")
        self._append_statement = _APPEND.format(insert_events=insert_events).encode()
        self.select_events_statement = SQL(_SELECT_EVENTS).format()

    def _register_event_type(self, connection: Connection[DictRow]) -> None:
        if connection.adapters.types.get(self.stored_event_type_name) is None:
            info = CompositeInfo.fetch(connection, f"{self.datastore.schema}.{self.stored_event_type_name}")
            assert info
            register_composite(info, connection, PgStoredEvent)

    def append(
        self,
        connection: Connection[DictRow],
        events: Sequence[tuple[str, int, str, bytes]],
        reservation: Mapping[str, str],
    ) -> int | None:
        """Inserts events at the end of a team's log, and returns the log's size before them.

        Each event is its originator, sequence number, type and line. `reservation` has the other arguments of the SQL
        function `reserve_positions`. If that refuses, nothing is written and the result is None.
        """
        self._register_event_type(connection)
        values = {**reservation, "added": len(events), "events": list(map(PgStoredEvent._make, events))}
        cursor = connection.execute(self._append_statement, values, prepare=True, binary=True)
        size: int | None = cursor.fetchall()[0]["size"]
        return size


class CursorRecorder(PostgresTrackingRecorder):
    """Records how far each team's log has been projected, in the transaction that writes the projected rows.

    The library's application name is the team, and its notification id is a position in that team's log.
    """

    def __init__(self, connect: Connect, table: str) -> None:
        super().__init__(_Datastore(connect), tracking_table_name=table)

    def install(self, sql: Cursor[DictRow]) -> None:
        """Creates the table."""
        for statement in self.sql_create_statements:
            sql.execute(statement)

    def position(self, sql: Cursor[DictRow], team: str) -> int:
        """Returns the position of the team's last projected event, or 0."""
        return self._max_tracking_id(team, sql) or 0

    def advance(self, sql: Cursor[DictRow], team: str, position: int) -> None:
        """Moves the team's cursor. It raises unless the move is forward."""
        self._insert_tracking(sql, Tracking(team, position))
