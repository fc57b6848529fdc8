"""Applies the log to the projections, each event exactly once.

A batch and the cursor that records it commit together, under a lock for the team, so any number of processes may
project, and any of them may die.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from psycopg.sql import SQL, Identifier

from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database, Sql, lock_until_commit
from evalledger_projections import (
    artifacts,
    costs,
    decisions,
    event_index,
    executions,
    labels,
    links,
    reads,
    rows,
    runs,
    totals,
    work,
    workflows,
)
from evalledger_schemas.errors import BadInputError, UnavailableError

if TYPE_CHECKING:
    from evalledger_ingestion.store.recorders import CursorRecorder

# Raise it with any change to a table or to what is stored in one: the projections are then made again.
VERSION = 8

_BATCH_EVENTS = 500
_CURSORS = "view_cursors"
_PROGRESS = """
    SELECT team, size, coalesce(notification_id, 0) AS position
    FROM evalledger.logs LEFT JOIN evalledger.view_cursors ON application_name = team
"""
_TABLES = {
    "view_runs": runs.TABLE,
    "view_rows": rows.TABLE,
    "view_costs": costs.TABLE,
    "view_artifacts": artifacts.TABLE,
    "view_work": work.TABLE,
    "view_executions": executions.TABLE,
    "view_totals": totals.TABLE,
    "view_links": links.TABLE,
    "view_reads": reads.TABLE,
    "view_decisions": decisions.TABLE,
    "view_events": event_index.TABLE,
    "view_mentions": event_index.MENTIONS_TABLE,
    "view_labels": labels.TABLE,
    "view_workflows": workflows.TABLE,
}


def _installed_version(sql: Sql) -> int:
    """Returns the version of the projections in the database, or 0 if it has none."""
    sql.execute("SELECT obj_description(to_regclass('evalledger.view_cursors'), 'pg_class') AS version")
    return int(sql.fetchall()[0]["version"] or 0)


def _advance(sql: Sql, team: str, under: str, reached: int, target: int) -> int:
    """Applies one batch of the team's log to the rows kept `under` that team name, and returns the position reached."""
    if reached >= target:
        return reached
    events = log.events_after(sql, team, reached, min(_BATCH_EVENTS, target - reached))
    touched = work.apply(sql, under, events)
    touched_runs = runs.apply(sql, under, events)
    costs.apply(sql, under, touched_runs, touched)
    workflows.apply(sql, under, touched_runs)
    executions.apply(sql, under, events, touched)
    for view in (rows, artifacts, links, reads, decisions, labels, event_index):
        view.apply(sql, under, events)
    totals.apply(sql, under, events, touched)
    return reached + len(events)


def _advance_to_end(sql: Sql, team: str, under: str, reached: int) -> int:
    size = log.size(sql, team)
    while reached < size:
        reached = _advance(sql, team, under, reached, size)
    return reached


def _delete_rows(sql: Sql, team: str) -> None:
    for name in _TABLES:
        sql.execute(SQL("DELETE FROM {} WHERE team = %s").format(Identifier("evalledger", name)), [team])


class Projector:
    """Keeps the projections up to date. Making one creates their tables, or replaces those of an older version."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._install()

    @cached_property
    def _cursors(self) -> "CursorRecorder":
        """The recorder of each team's position. A command that finds nothing to project never loads it."""
        from evalledger_ingestion.store.recorders import CursorRecorder

        return CursorRecorder(self._database.connection, _CURSORS)

    def _install(self) -> None:
        with self._database.transaction() as sql:
            if _installed_version(sql) == VERSION:
                return
        with self._database.lock("projections"), self._database.transaction() as sql:
            installed = _installed_version(sql)
            if installed > VERSION:
                raise UnavailableError("database_too_new", "a newer evalledger uses this database; upgrade this one")
            if installed < VERSION:
                for name in (*_TABLES, _CURSORS):
                    sql.execute(SQL("DROP TABLE IF EXISTS {}").format(Identifier("evalledger", name)))
                for script in _TABLES.values():
                    sql.connection.execute(script.encode())
                self._cursors.install(sql)
                sql.connection.execute(f"COMMENT ON TABLE evalledger.view_cursors IS '{VERSION}'".encode())

    def lag(self) -> dict[str, int]:
        """Returns the number of events still to be applied, for each team that has any."""
        behind = self._database.rows(_PROGRESS + "WHERE size > coalesce(notification_id, 0)")
        return {row["team"]: row["size"] - row["position"] for row in behind}

    def catch_up(self, team: str, position: int | None = None) -> None:
        """Applies events until the projections hold everything up to `position`, by default the log's present end."""
        with self._database.autocommit() as sql:
            progress = sql.execute(_PROGRESS + "WHERE team = %s", [team]).fetchone()
        size, reached = (progress["size"], progress["position"]) if progress else (0, 0)
        target = size if position is None else position
        if target > size:
            raise BadInputError(
                "position_not_reached", f"the log has {size} events, not yet {target}; was an older backup restored?"
            )
        while reached < target:
            reached = self.step(team, target)

    def step(self, team: str, target: int | None = None) -> int:
        """Applies at most one batch, and returns the position reached."""
        with self._database.transaction() as sql:
            # The recorder accepts any move forward, so without the lock two processes could apply overlapping batches.
            lock_until_commit(sql, f"views/{team}")
            start = self._cursors.position(sql, team)
            reached = _advance(sql, team, team, start, log.size(sql, team) if target is None else target)
            if reached > start:
                self._cursors.advance(sql, team, reached)
        return reached

    def rebuild(self, team: str) -> int:
        """Makes the team's projections again from its log, and returns the position reached.

        The new rows are written under another team name, so the old ones stay readable and current until the swap.
        """
        draft = f"{team}/draft"
        with self._database.transaction() as sql:
            lock_until_commit(sql, f"views/{draft}")
            _delete_rows(sql, draft)
            reached = _advance_to_end(sql, team, draft, 0)
            lock_until_commit(sql, f"views/{team}")
            reached = _advance_to_end(sql, team, draft, reached)
            _delete_rows(sql, team)
            for name in _TABLES:
                table = Identifier("evalledger", name)
                sql.execute(SQL("UPDATE {} SET team = %s WHERE team = %s").format(table), [team, draft])
            sql.execute("DELETE FROM evalledger.view_cursors WHERE application_name = %s", [team])
            self._cursors.advance(sql, team, reached)
        return reached
