"""Applies the log to the read models, each event exactly once.

A batch and the cursor that records it commit together, under a lock on the cursor's row, so any number of
processes may project, and any of them may die.
"""

from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database, Sql
from evalledger_kernel.errors import UnavailableError
from evalledger_kernel.events.envelope import read_admitted
from evalledger_projections import costs, rows, runs

# Raise it with any change to a table or to what is stored in one: the read models are then made again.
VERSION = 1

_BATCH_EVENTS = 100
_CURSORS = "CREATE TABLE evalledger.view_cursors (team text PRIMARY KEY, position bigint NOT NULL)"


def _installed_version(sql: Sql) -> int:
    sql.execute("SELECT obj_description(to_regclass('evalledger.view_cursors'), 'pg_class') AS version")
    return int(sql.fetchall()[0]["version"] or 0)


def _install(database: Database) -> None:
    with database.transaction() as sql:
        if _installed_version(sql) == VERSION:
            return
    with database.lock("projections"), database.transaction() as sql:
        if (installed := _installed_version(sql)) > VERSION:
            raise UnavailableError("database_too_new", "a newer evalledger uses this database; upgrade this one")
        if installed < VERSION:
            drop = """
                DROP TABLE IF EXISTS
                evalledger.view_cursors, evalledger.view_runs, evalledger.view_rows, evalledger.view_costs
            """
            stamp = f"COMMENT ON TABLE evalledger.view_cursors IS '{VERSION}'"
            for script in (drop, _CURSORS, runs.TABLE, rows.TABLE, costs.TABLE, stamp):
                sql.connection.execute(script.encode())


class Projector:
    def __init__(self, database: Database, team: str) -> None:
        self._database = database
        self._team = team
        _install(database)

    def reach(self, position: int | None = None) -> None:
        """Returns once the read models hold everything up to `position`, by default the log's present end."""
        with self._database.transaction() as sql:
            size = log.size(sql, self._team)
            sql.execute("SELECT position FROM evalledger.view_cursors WHERE team = %s", [self._team])
            reached = sum(row["position"] for row in sql)
        target = size if position is None else position
        if target > size:
            raise UnavailableError("position_not_reached", f"the log has {size} events, not yet {target}")
        while reached < target:
            with self._database.transaction() as sql:
                reached = self._advance(sql, self._lock_cursor(sql), target)

    def rebuild(self) -> int:
        """In one transaction: readers see the old rows until the new ones are whole. Returns the position."""
        with self._database.transaction() as sql:
            self._lock_cursor(sql)
            sql.execute("DELETE FROM evalledger.view_runs WHERE team = %s", [self._team])
            sql.execute("DELETE FROM evalledger.view_rows WHERE team = %s", [self._team])
            sql.execute("DELETE FROM evalledger.view_costs WHERE team = %s", [self._team])
            reached, size = 0, log.size(sql, self._team)
            while reached < size:
                reached = self._advance(sql, reached, size)
        return reached

    def _lock_cursor(self, sql: Sql) -> int:
        sql.execute(
            """
            INSERT INTO evalledger.view_cursors AS held VALUES (%s, 0)
            ON CONFLICT (team) DO UPDATE SET position = held.position RETURNING position
            """,
            [self._team],
        )
        return int(sql.fetchall()[0]["position"])

    def _advance(self, sql: Sql, reached: int, target: int) -> int:
        if reached >= target:
            return reached
        due = min(_BATCH_EVENTS, target - reached)
        entries = log.entries_after(sql, self._team, reached, due)
        if len(entries) < due:
            raise UnavailableError(
                "log_damaged", f"events after position {reached} are gone from the database; restore a backup"
            )
        events = [(entry.position, read_admitted(entry.line)) for entry in entries]
        costs.apply(sql, runs.apply(sql, self._team, events))
        rows.apply(sql, self._team, events)
        sql.execute("UPDATE evalledger.view_cursors SET position = %s WHERE team = %s", [reached + due, self._team])
        return reached + due
