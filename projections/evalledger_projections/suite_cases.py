"""Finds the runs that show a suite's cases, and the cases in which two runs differ."""

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.governance.suite_changes import CaseInRun


def runs_around(sql: Sql, team: str, suite: str, workflow: str, position: int) -> list[str]:
    """Lists a suite's decided runs, in an order that later events can only extend.

    First come those that were decided before `position`: this workflow version's, and then the others, the newest
    first. The later ones follow, the oldest first.
    """
    sql.execute(
        """
        SELECT own.run FROM evalledger.view_runs AS own JOIN evalledger.view_decisions AS decision
            ON (decision.team, decision.run, decision.stream) = (own.team, own.run, 'run/' || own.run)
        WHERE own.team = %(team)s AND own.suite = %(suite)s
        ORDER BY decision.position > %(position)s,
            decision.position < %(position)s AND own.workflow = %(workflow)s DESC,
            abs(decision.position - %(position)s)
        """,
        {"team": team, "suite": suite, "workflow": workflow, "position": position},
    )
    return [row["run"] for row in sql]


def differing(sql: Sql, team: str, before: str | None, after: str) -> list[tuple[CaseInRun | None, CaseInRun | None]]:
    """Lists each case that only one run has, or whose definitions or tags differ, in the order of the runs' rows."""
    sql.execute(
        """
        WITH cases AS (
            SELECT run, case_number, min(native_index) AS first_row, array_agg(native_index) AS rows,
                array_agg(DISTINCT concat(measured ->> 'definition', '/', measured ->> 'twin')) AS definitions,
                jsonb_agg(DISTINCT measured -> 'tags') AS tags
            FROM (
                -- The OFFSET keeps each row from being parsed more than once.
                SELECT run, case_number, native_index, measurement::jsonb AS measured FROM evalledger.view_rows
                WHERE team = %(team)s AND run IN (%(before)s, %(after)s) OFFSET 0
            ) AS parsed
            GROUP BY run, case_number
        )
        SELECT earlier.rows AS old_rows, earlier.definitions AS old_definitions, earlier.tags AS old_tags,
            later.rows AS new_rows, later.definitions AS new_definitions, later.tags AS new_tags
        FROM (SELECT * FROM cases WHERE run = %(before)s) AS earlier
        FULL JOIN (SELECT * FROM cases WHERE run = %(after)s) AS later USING (case_number)
        WHERE (earlier.definitions, earlier.tags) IS DISTINCT FROM (later.definitions, later.tags)
        ORDER BY coalesce(earlier.first_row, later.first_row), case_number
        """,
        {"team": team, "before": before, "after": after},
    )
    return [
        (
            CaseInRun(row["old_rows"], row["old_definitions"], row["old_tags"]) if row["old_rows"] else None,
            CaseInRun(row["new_rows"], row["new_definitions"], row["new_tags"]) if row["new_rows"] else None,
        )
        for row in sql
    ]
