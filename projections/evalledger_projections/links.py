"""Projects and looks up the traces that the gateway tied to each row, in its run's last attempt."""

from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.events import AttemptStarted
from evalledger_schemas.retention import EvidenceLinked, RowLink

TABLE = """
    CREATE TABLE evalledger.view_links (
        team text NOT NULL,
        run text NOT NULL,
        row_index bigint NOT NULL,
        traces text[] NOT NULL,
        link text NOT NULL,
        PRIMARY KEY (team, run, row_index)
    );
"""


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Adds the events' links, and drops a run's earlier links when it starts another attempt."""
    for _, event in events:
        if isinstance(event.body, AttemptStarted) and event.body.attempt > 1:
            sql.execute("DELETE FROM evalledger.view_links WHERE team = %s AND run = %s", [team, event.header.run])
        elif isinstance(event.body, EvidenceLinked):
            sql.executemany(
                "INSERT INTO evalledger.view_links VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
                [(team, event.header.run, one.row, one.traces, one.link) for one in event.body.links],
            )


def of_rows(sql: Sql, team: str, run: str, indices: Sequence[int]) -> dict[int, RowLink]:
    """Returns the links of those of these rows that have one, by row index."""
    sql.execute(
        "SELECT * FROM evalledger.view_links WHERE team = %s AND run = %s AND row_index = ANY(%s)",
        [team, run, list(indices)],
    )
    return {row["row_index"]: RowLink(row=row["row_index"], traces=row["traces"], link=row["link"]) for row in sql}


def first(sql: Sql, team: str, run: str | None) -> str | None:
    """Returns the link of the run's first row that has one or, with no run, that of any of the team's rows."""
    sql.execute(
        """
        SELECT link FROM evalledger.view_links WHERE team = %(team)s AND (%(run)s::text IS NULL OR run = %(run)s)
        ORDER BY run, row_index LIMIT 1
        """,
        {"team": team, "run": run},
    )
    return next((row["link"] for row in sql), None)
