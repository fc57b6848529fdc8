"""Projects and lists gate decisions: each run's own, and later ones."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.events import GateDecided

TABLE = """
    CREATE TABLE evalledger.view_decisions (
        team text NOT NULL,
        run text NOT NULL,
        position bigint NOT NULL,
        stream text NOT NULL,
        decided text NOT NULL,
        PRIMARY KEY (team, run, position)
    );
"""


class DecisionEntry(NamedTuple):
    """A gate decision, with where it is in the log."""

    run: str
    position: int
    stream: str
    body: GateDecided


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Adds the decisions among the events."""
    for position, event in events:
        if isinstance(event.body, GateDecided):
            row = [team, event.header.run, position, event.header.stream, event.body.model_dump_json()]
            sql.execute("INSERT INTO evalledger.view_decisions VALUES (%s, %s, %s, %s, %s)", row)


def of_runs(sql: Sql, team: str, runs: Sequence[str]) -> list[DecisionEntry]:
    """Returns the decisions on these runs, newest first."""
    sql.execute(
        "SELECT * FROM evalledger.view_decisions WHERE team = %s AND run = ANY(%s) ORDER BY position DESC",
        [team, list(runs)],
    )
    return [
        DecisionEntry(row["run"], row["position"], row["stream"], GateDecided.model_validate_json(row["decided"]))
        for row in sql
    ]
