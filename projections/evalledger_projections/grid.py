"""Lists a run's cases with how each came out in each variant."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from psycopg.rows import DictRow

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.facts import CLEAN_RANK
from evalledger_kernel.rows import counted_as
from evalledger_projections.rows import key_number
from evalledger_schemas.operations.breakdowns import GridCell, OutcomeCounts


class GridRows(NamedTuple):
    """The rows of a grid: a run's, or those in one `category`, with the scores of a grading pass's `stages`."""

    run: str
    category: str | None
    grading_pass: str | None
    stages: int


class GridLine(NamedTuple):
    """A case's first row, and its cells by variant."""

    row: int
    cells: dict[str, GridCell]


def _cell(alike: Sequence[DictRow], stages: int) -> GridCell:
    """Adds up a cell from the sets of its rows that came out alike."""
    counts = Counter[str]()
    for one in alike:
        results = [True] * one["passed"] + [False] * one["failed"] + [None] * (stages - one["passed"] - one["failed"])
        counts.update(dict.fromkeys(counted_as(one["outcome"], one["standing"], results), one["row_count"]))
    return GridCell(row=min(one["first_row"] for one in alike), counts=OutcomeCounts(**counts))


def lines(
    sql: Sql, team: str, wanted: GridRows, variants: Sequence[str], with_passed: bool, offset: int, limit: int
) -> list[GridLine]:
    """Lists a page of cases with their cells in these variants.

    The cases with the most rows that are not clean come first. That is counted over every variant, so that the order
    is the same whichever are asked for.
    """
    sql.execute(
        """
        WITH graded AS (
            SELECT case_number, variant_number, native_index, outcome, standing,
                coalesce(passed, 0) AS passed, coalesce(failed, 0) AS failed
            FROM evalledger.view_rows LEFT JOIN LATERAL (
                SELECT count(*) FILTER (WHERE passed) AS passed, count(*) FILTER (WHERE failed) AS failed
                FROM evalledger.view_executions
                WHERE team = %(team)s AND pass = %(pass)s::text AND row_index = native_index
            ) AS scores ON %(stages)s > 0
            WHERE team = %(team)s AND run = %(run)s AND (%(category)s::text IS NULL OR %(category)s = ANY(categories))
        ), cases AS (
            SELECT case_number, min(native_index) AS case_row, count(*) FILTER (
                WHERE passed < %(stages)s OR NOT (standing = %(clean)s OR (outcome = 'unscored' AND %(stages)s > 0))
            ) AS faults
            FROM graded GROUP BY case_number
        ), listed AS (
            SELECT * FROM cases WHERE %(with_passed)s OR faults > 0
            ORDER BY faults DESC, case_row, case_number OFFSET %(offset)s LIMIT %(limit)s
        )
        SELECT case_number, case_row, variant_number, outcome, standing, passed, failed,
            min(native_index) AS first_row, count(*) AS row_count
        FROM (
            SELECT * FROM graded WHERE case_number = ANY(ARRAY(SELECT case_number FROM listed))
        ) AS own JOIN listed USING (case_number)
        GROUP BY faults, case_row, case_number, variant_number, outcome, standing, passed, failed
        ORDER BY faults DESC, case_row, case_number
        """,
        {
            "team": team,
            "run": wanted.run,
            "category": wanted.category,
            "pass": wanted.grading_pass,
            "stages": wanted.stages,
            "clean": CLEAN_RANK,
            "with_passed": with_passed,
            "offset": offset,
            "limit": limit,
        },
    )
    keys = {key_number(variant): variant for variant in variants}
    cases: dict[tuple[int, int], dict[str, list[DictRow]]] = {}
    for alike in sql:
        cells = cases.setdefault((alike["case_number"], alike["case_row"]), defaultdict(list))
        if variant := keys.get(alike["variant_number"]):
            cells[variant].append(alike)
    return [
        GridLine(row, {variant: _cell(alike, wanted.stages) for variant, alike in cells.items()})
        for (_, row), cells in cases.items()
    ]
