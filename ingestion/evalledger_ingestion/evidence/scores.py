"""The index of telemetry scores."""

from evalledger_ingestion.store.database import Sql


def add(sql: Sql, team: str, target: str, score: str, digest: str) -> None:
    sql.execute(
        "INSERT INTO evalledger.scores VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING", [team, target, score, digest]
    )


def of_target(sql: Sql, team: str, target: str, after: str, limit: int) -> list[tuple[str, str]]:
    """Each one's id and digest."""
    sql.execute(
        "SELECT id, digest FROM evalledger.scores WHERE team = %s AND target = %s AND id > %s ORDER BY id LIMIT %s",
        [team, target, after, limit],
    )
    return [(row["id"], row["digest"]) for row in sql]
