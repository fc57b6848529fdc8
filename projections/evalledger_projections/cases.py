"""Finds a case's rows across runs, and the cases that both passed and failed."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_projections.rows import key_number
from evalledger_schemas.rows import Row

END_OF_LOG = 2**53 - 1

# The position of a row's event in the log, and its place in that event.
LogPlace = tuple[int, ...]


class ComparedRun(NamedTuple):
    """A run whose rows are compared with those of the runs of the same `version`, which is any number.

    `stages` counts the evaluators of its `grading_pass`, and is 0 if it has none.
    """

    run: str
    name: str
    version: int
    grading_pass: str | None
    stages: int


class Flips(NamedTuple):
    """How often a case passed and failed, with the run and the index of the last row that did each."""

    passed: int
    failed: int
    passed_run: str
    passed_row: int
    failed_run: str
    failed_row: int


def rows_of_case(
    sql: Sql, team: str, case: str, name: str | None, before: LogPlace, limit: int
) -> list[tuple[LogPlace, str, Row]]:
    """Lists a page of the rows that have this case key, the last recorded first, each with its run."""
    sql.execute(
        """
        SELECT position, place, run, measurement FROM evalledger.view_rows AS own
        WHERE team = %(team)s AND case_number = %(number)s AND (position, place) < (%(position)s, %(place)s)
          AND measurement::json ->> 'case' = %(case)s
          AND (%(name)s::text IS NULL OR %(name)s = (
              SELECT folded_name FROM evalledger.view_runs WHERE team = own.team AND run = own.run
          ))
        ORDER BY position DESC, place DESC LIMIT %(limit)s
        """,
        {
            "team": team,
            "number": key_number(case),
            "case": case,
            "name": name and name.casefold(),
            "position": before[0],
            "place": before[1],
            "limit": limit,
        },
    )
    return [((row["position"], row["place"]), row["run"], Row.model_validate_json(row["measurement"])) for row in sql]


def newest_runs(sql: Sql, team: str, name: str | None, until: int, limit: int) -> list[tuple[int, str]]:
    """Lists the newest runs that began no later than a position, each as its first position and its id."""
    query = "SELECT opened_at, run FROM evalledger.view_runs WHERE team = %(team)s AND opened_at <= %(until)s"
    if name:
        query += " AND folded_name = %(name)s"
    values = {"team": team, "until": until, "name": name and name.casefold(), "limit": limit}
    sql.execute(query + " ORDER BY opened_at DESC LIMIT %(limit)s", values)
    return [(row["opened_at"], row["run"]) for row in sql]


def with_several_trials(sql: Sql, team: str, runs: Sequence[str]) -> set[str]:
    """Returns those of the runs that tried any case more than once."""
    sql.execute(
        """
        SELECT wanted.run FROM unnest(%s::text[]) AS wanted (run), LATERAL (
            SELECT FROM evalledger.view_rows WHERE team = %s AND run = wanted.run AND is_repeat LIMIT 1
        ) AS found
        """,
        [list(runs), team],
    )
    return {row["run"] for row in sql}


def flaky(sql: Sql, team: str, runs: Sequence[ComparedRun], offset: int, limit: int) -> list[Flips]:
    """Lists a page of the cases that both passed and failed under one version, the flakiest first.

    A graded row fails if any of its scores does, and passes only if all of them do.
    """
    if not runs:
        return []
    sql.execute(
        """
        WITH compared AS (
            SELECT * FROM unnest(%(runs)s::text[], %(names)s::text[], %(versions)s::int[], %(passes)s::text[],
                %(stages)s::int[]) WITH ORDINALITY AS given (run, name, version, pass, stages, number)
        ), trials AS (
            SELECT name, version, case_number, variant_number, setting_number,
                ARRAY[position, number, native_index] AS place,
                CASE
                    WHEN stages = 0 OR outcome = 'failed' THEN outcome
                    ELSE (
                        SELECT CASE WHEN bool_or(failed) THEN 'failed'
                            WHEN count(*) FILTER (WHERE passed) = stages THEN 'passed' END
                        FROM evalledger.view_executions
                        WHERE team = %(team)s AND pass = compared.pass AND row_index = native_index
                    )
                END AS outcome
            FROM compared, LATERAL (
                -- The OFFSET keeps the planner to the index, however many other runs there are.
                SELECT * FROM evalledger.view_rows WHERE team = %(team)s AND run = compared.run OFFSET 0
            ) AS own
            WHERE outcome <> 'errored' AND NOT is_cached
        ), by_version AS (
            SELECT name, case_number, variant_number,
                count(*) FILTER (WHERE outcome = 'passed') AS passed,
                count(*) FILTER (WHERE outcome = 'failed') AS failed,
                max(place) FILTER (WHERE outcome = 'passed') AS last_passed,
                max(place) FILTER (WHERE outcome = 'failed') AS last_failed
            FROM trials GROUP BY name, version, case_number, variant_number, setting_number
        )
        SELECT sum(passed)::bigint AS passed, sum(failed)::bigint AS failed,
            max(last_passed) AS last_passed, max(last_failed) AS last_failed
        FROM by_version WHERE passed > 0 AND failed > 0 GROUP BY name, case_number, variant_number
        ORDER BY sum(least(passed, failed)) DESC, max(last_failed) DESC OFFSET %(offset)s LIMIT %(limit)s
        """,
        {
            "team": team,
            "runs": [one.run for one in runs],
            "names": [one.name.casefold() for one in runs],
            "versions": [one.version for one in runs],
            "passes": [one.grading_pass for one in runs],
            "stages": [one.stages for one in runs],
            "offset": offset,
            "limit": limit,
        },
    )

    def located(place: list[int]) -> tuple[str, int]:
        _, number, index = place
        return runs[number - 1].run, index

    return [
        Flips(row["passed"], row["failed"], *located(row["last_passed"]), *located(row["last_failed"])) for row in sql
    ]
