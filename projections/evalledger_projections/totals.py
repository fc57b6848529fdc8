"""Projects how the rows of each variant and each category came out, so that reading the totals counts no rows.

A run has one set of totals by its rows' own outcomes, and one more for each grading pass, which adds its scores.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import PassState, id_of
from evalledger_kernel.facts import CLEAN_RANK, row_rank
from evalledger_kernel.rows import counted_as
from evalledger_kernel.tags import categories_of
from evalledger_projections.work import WorkEntry
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.operations.breakdowns import Grouping, GroupTotals, OutcomeCounts
from evalledger_schemas.passes import ExecutionEnded
from evalledger_schemas.rows import Outcome

# `pass` is empty for the rows' own outcomes. `rank` puts the worst categories first, and leaves variants in order.
TABLE = """
    CREATE TABLE evalledger.view_totals (
        team text NOT NULL,
        run text NOT NULL,
        pass text NOT NULL,
        kind text NOT NULL,
        key text NOT NULL,
        first_row bigint NOT NULL,
        passed bigint NOT NULL,
        failed bigint NOT NULL,
        errored bigint NOT NULL,
        unscored bigint NOT NULL,
        with_failed_score bigint NOT NULL,
        rank float8 GENERATED ALWAYS AS (
            CASE kind WHEN 'variant' THEN 0 ELSE passed::float8 / greatest(passed + failed + errored + unscored, 1) END
        ) STORED,
        PRIMARY KEY (team, run, pass, kind, key)
    );
    CREATE INDEX ON evalledger.view_totals (team, run, pass, kind, rank, first_row, key);
"""

# A run, a grading pass, a kind of group and the group's key.
_Group = tuple[str, str, Grouping, str]


class _Changes:
    """What one batch of events adds to each group's counts, or takes from them."""

    def __init__(self) -> None:
        self._counts = defaultdict[_Group, Counter[str]](Counter)
        self._first_rows: dict[_Group, int] = {}

    def add(self, groups: Iterable[_Group], row: int, counts: Sequence[str], amount: int = 1) -> None:
        for group in groups:
            self._first_rows[group] = min(row, self._first_rows.get(group, row))
            for name in counts:
                self._counts[group][name] += amount

    def store(self, sql: Sql, team: str) -> None:
        changes = [
            (*group, self._first_rows[group], *(counts[name] for name in OutcomeCounts.model_fields))
            for group, counts in self._counts.items()
        ]
        if not changes:
            return
        sql.execute(
            """
            INSERT INTO evalledger.view_totals AS old
            SELECT %s, * FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::bigint[],
                %b::bigint[], %b::bigint[], %b::bigint[], %b::bigint[], %b::bigint[])
            ON CONFLICT (team, run, pass, kind, key) DO UPDATE
            SET first_row = least(old.first_row, excluded.first_row), passed = old.passed + excluded.passed,
                failed = old.failed + excluded.failed, errored = old.errored + excluded.errored,
                unscored = old.unscored + excluded.unscored,
                with_failed_score = old.with_failed_score + excluded.with_failed_score
            """,
            [team, *map(list, zip(*changes, strict=True))],
        )


def _groups(run: str, pass_id: str, variant: str, categories: Iterable[str]) -> list[_Group]:
    return [(run, pass_id, "variant", variant), *((run, pass_id, "category", key) for key in categories)]


def _add_rows(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> None:
    alike = defaultdict[tuple[str, str, tuple[str, ...], Outcome, int], list[int]](list)
    for _, event in events:
        if isinstance(event.body, MeasurementsProjected) and (run := event.header.run):
            for row in event.body.rows:
                alike[run, row.variant, tuple(categories_of(row.tags)), row.outcome, row_rank(row)].append(row.index)
    changes = _Changes()
    for (run, variant, categories, outcome, rank), indexes in alike.items():
        changes.add(_groups(run, "", variant, categories), min(indexes), counted_as(outcome, rank, ()), len(indexes))
    changes.store(sql, team)


def _begin_pass(sql: Sql, team: str, run: str, pass_id: str) -> None:
    """Starts a grading pass's totals from the run's own. No row has passed until the grading pass has scored it."""
    sql.execute(
        """
        INSERT INTO evalledger.view_totals
        SELECT team, run, %s, kind, key, first_row, 0, failed, errored, unscored + passed, 0
        FROM evalledger.view_totals WHERE team = %s AND run = %s AND pass = ''
        """,
        [pass_id, team, run],
    )


def _add_scores(sql: Sql, team: str, pass_id: str, state: PassState, ended: set[tuple[int, int]]) -> None:
    """Moves rows from the counts that they had before these executions ended, given by row and stage, to the new."""
    sql.execute(
        """
        SELECT own.*, graded.passed, graded.failed FROM unnest(%(rows)b::bigint[]) AS wanted (row_index), LATERAL (
            -- The OFFSET keeps the planner to one lookup for each row.
            SELECT native_index, standing, outcome, measurement::json ->> 'variant' AS variant, categories
            FROM evalledger.view_rows
            WHERE team = %(team)s AND run = %(run)s AND standing = ANY(%(ranks)s) AND native_index = wanted.row_index
            OFFSET 0
        ) AS own, LATERAL (
            SELECT array_agg(stage) FILTER (WHERE passed) AS passed, array_agg(stage) FILTER (WHERE failed) AS failed
            FROM evalledger.view_executions WHERE team = %(team)s AND pass = %(pass)s AND row_index = wanted.row_index
        ) AS graded
        """,
        {
            "team": team,
            "run": state.run,
            "pass": pass_id,
            "rows": list({row for row, _ in ended}),
            "ranks": list(range(CLEAN_RANK + 1)),
        },
    )
    changes = _Changes()
    for row in sql.fetchall():
        index = row["native_index"]
        results = dict.fromkeys(row["passed"] or (), True) | dict.fromkeys(row["failed"] or (), False)
        after = [results.get(stage) for stage in range(len(state.plan.stages))]
        before = [None if (index, stage) in ended else result for stage, result in enumerate(after)]
        groups = _groups(state.run, pass_id, row["variant"], row["categories"])
        changes.add(groups, index, counted_as(row["outcome"], row["standing"], before), -1)
        changes.add(groups, index, counted_as(row["outcome"], row["standing"], after))
    changes.store(sql, team)


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]], touched: Sequence[WorkEntry]) -> None:
    """Updates the totals that the events change. The projections of rows and executions must have them already."""
    _add_rows(sql, team, events)
    ended = defaultdict[str, set[tuple[int, int]]](set)
    for _, event in events:
        if isinstance(event.body, ExecutionEnded):
            ended[id_of(event.header.stream)].add((event.body.row, event.body.stage))
    for one in touched:
        if isinstance(one.state, PassState) and one.state.plan.sample is None:
            if one.opened_at >= events[0][0]:
                _begin_pass(sql, team, one.state.run, one.id)
            if one.id in ended:
                _add_scores(sql, team, one.id, one.state, ended[one.id])


def of_run(
    sql: Sql, team: str, run: str, pass_id: str | None, kind: Grouping, offset: int, limit: int
) -> list[GroupTotals]:
    """Lists a page of a run's totals, without their labels."""
    sql.execute(
        """
        SELECT * FROM evalledger.view_totals WHERE team = %s AND run = %s AND pass = %s AND kind = %s
        ORDER BY rank, first_row, key OFFSET %s LIMIT %s
        """,
        [team, run, pass_id or "", kind, offset, limit],
    )
    return [
        GroupTotals(
            key=row["key"],
            label=None,
            row=row["first_row"],
            counts=OutcomeCounts(**{name: row[name] for name in OutcomeCounts.model_fields}),
        )
        for row in sql
    ]
