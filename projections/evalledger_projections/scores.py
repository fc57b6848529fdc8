"""Queries the index of telemetry scores."""

from evalledger_ingestion.store.database import Sql


def of_target(sql: Sql, team: str, target: str, after: str, limit: int) -> list[tuple[str, str]]:
    """Lists a page of the scores of a trace or a conversation, each as its id and its document's digest."""
    sql.execute(
        "SELECT id, digest FROM evalledger.scores WHERE team = %s AND target = %s AND id > %s ORDER BY id LIMIT %s",
        [team, target, after, limit],
    )
    return [(row["id"], row["digest"]) for row in sql]
