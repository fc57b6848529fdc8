"""Projects and lists the files that each run committed. It has their descriptions, and never their content."""

from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.events import ArtifactCommitted

TABLE = """
    CREATE TABLE evalledger.view_artifacts (
        team text NOT NULL,
        run text NOT NULL,
        seq bigint NOT NULL,
        artifact text NOT NULL,
        PRIMARY KEY (team, run, seq)
    );
"""


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Adds the artifacts that the events commit."""
    if committed := [event for _, event in events if isinstance(event.body, ArtifactCommitted)]:
        with sql.copy("COPY evalledger.view_artifacts FROM STDIN") as copy:
            for event in committed:
                copy.write_row((team, event.header.run, event.header.seq, event.body.model_dump_json()))


def of_run(sql: Sql, team: str, run: str, after: int, limit: int) -> list[tuple[int, ArtifactCommitted]]:
    """Lists a page of a run's artifacts, each with its event's sequence number."""
    sql.execute(
        """
        SELECT seq, artifact FROM evalledger.view_artifacts WHERE team = %s AND run = %s AND seq > %s
        ORDER BY seq LIMIT %s
        """,
        [team, run, after, limit],
    )
    return [(row["seq"], ArtifactCommitted.model_validate_json(row["artifact"])) for row in sql]
