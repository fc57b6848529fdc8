"""Projects and lists who read which protected content, and when."""

from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.retention import EvidenceRead, LoggedRead

TABLE = """
    CREATE TABLE evalledger.view_reads (
        team text NOT NULL,
        position bigint NOT NULL,
        read text NOT NULL,
        PRIMARY KEY (team, position)
    );
"""


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    """Adds the reads among the events."""
    for position, event in events:
        if isinstance(event.body, EvidenceRead):
            read = LoggedRead(position=position, time=event.header.time, read=event.body)
            sql.execute(
                "INSERT INTO evalledger.view_reads VALUES (%s, %s, %s)", [team, position, read.model_dump_json()]
            )


def newest(sql: Sql, team: str, before: int | None, limit: int) -> list[LoggedRead]:
    """Lists a page of the team's reads, newest first."""
    sql.execute(
        "SELECT read FROM evalledger.view_reads WHERE team = %s AND position < %s ORDER BY position DESC LIMIT %s",
        [team, 2**63 - 1 if before is None else before, limit],
    )
    return [LoggedRead.model_validate_json(row["read"]) for row in sql]
