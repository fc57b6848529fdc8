"""Stores what hosts report that they found at their connectors. A report informs people, and permits nothing."""

from evalledger_ingestion.store.database import Database
from evalledger_schemas.grading import ConnectorReport, ConnectorReports


def save(database: Database, team: str, reports: ConnectorReports) -> None:
    """Replaces the team's stored reports that have these names."""
    with database.transaction() as sql:
        sql.executemany(
            """
            INSERT INTO evalledger.reports VALUES (%s, %s, %s)
            ON CONFLICT (team, name) DO UPDATE SET report = excluded.report
            """,
            sorted((team, report.name, report.model_dump_json()) for report in reports.reports),
        )


def of_team(database: Database, team: str) -> dict[str, ConnectorReport]:
    """Returns the latest report of each of the team's connectors, by name."""
    rows = database.rows("SELECT name, report FROM evalledger.reports WHERE team = %s ORDER BY name", [team])
    return {row["name"]: ConnectorReport.model_validate_json(row["report"]) for row in rows}
