"""Lists the rows of a run that wait for a label, worst first."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.facts import CLEAN_RANK
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.rows import key_of_name
from evalledger_schemas.passes import Scale


class QueueOrder(NamedTuple):
    """What a queue is sorted by: the score to label, the stages of a grading pass, and any rows that come first."""

    score: Scale
    pass_id: str | None
    stages: Sequence[Scale]
    first_rows: Collection[int]


class QueuePlace(NamedTuple):
    """A row's place in a queue. `tier` is 0 if the row was among those that come first, and otherwise 1."""

    tier: int
    row: int


# A value's `shortfall` is how far it is from passing, as a share of its scale. It is negative by the margin of a value
# that passes. A row's `severity` sorts the worst first, by:
#   1. the score to label: failed, then without a value, then passed; and among those, its shortfall;
#   2. the whole row: failed, errored, unscored, passed but for a score that does not decide it, and then clean;
#   3. how many of its results failed, by how much, and by how little the others passed.
# What is known of each row is gathered by grouping. With joins, a run that is newer than the planner's statistics
# takes time in the square of its rows.
_QUEUE = """
    WITH facts (row_index, kind, outcome, standing, scale, passed, failed, value) AS MATERIALIZED (
        SELECT native_index, 'row', outcome, standing, 1, false, outcome = 'failed', CASE WHEN %(is_native)s THEN (
            coalesce(measurement::json -> 'scores' -> %(score)s::text, measurement::json -> 'scores' -> %(key)s::text)
            ->> 'value'
        )::numeric END
        FROM evalledger.view_rows WHERE team = %(team)s AND run = %(run)s
        UNION ALL
        SELECT row_index, 'execution', NULL, NULL, stage + 2, passed, failed, (facts::json #>> '{ended,value}')::numeric
        FROM evalledger.view_executions WHERE team = %(team)s AND pass = %(pass)s
        UNION ALL
        SELECT row_index, 'label', NULL, NULL, NULL, NULL, NULL, NULL FROM evalledger.view_labels
        WHERE team = %(team)s AND run = %(run)s AND score = %(score)s
          AND (NOT %(only_by)s OR labeller IS NOT DISTINCT FROM %(labeller)s)
        UNION ALL
        SELECT unnest(%(first_rows)s::bigint[]), 'first', NULL, NULL, NULL, NULL, NULL, NULL
    ), measured AS (
        SELECT *, (%(names)s::text[])[scale] AS name,
            greatest((%(least)s::numeric[])[scale] - value, value - (%(most)s::numeric[])[scale])
            / (%(spans)s::numeric[])[scale] AS shortfall
        FROM facts
    ), totals AS (
        SELECT row_index, bool_or(kind = 'label') AS is_labelled, (NOT bool_or(kind = 'first'))::integer AS tier,
            max(outcome) AS outcome, max(standing) AS standing,
            count(*) FILTER (WHERE passed) AS passes, count(*) FILTER (WHERE failed) AS failures,
            max(shortfall) FILTER (WHERE name = %(score)s) AS own_shortfall,
            sum(greatest(shortfall, 0)) AS failed_by, coalesce(sum(shortfall), 0) AS shortfall
        FROM measured GROUP BY row_index HAVING bool_or(kind = 'row')
    ), ranked AS MATERIALIZED (
        SELECT row_index, is_labelled, tier, ARRAY[
            CASE WHEN own_shortfall > 0 THEN 0 WHEN own_shortfall IS NULL THEN 1 ELSE 2 END,
            -coalesce(own_shortfall, 0),
            CASE WHEN failures > 0 THEN 0 WHEN outcome = 'errored' THEN 1
                WHEN passes < %(stages)s OR (outcome = 'unscored' AND %(stages)s = 0) THEN 2
                WHEN outcome = 'passed' AND standing < %(clean)s THEN 3 ELSE 4 END,
            -failures, -failed_by, -shortfall, row_index
        ] AS severity
        FROM totals
    )
    SELECT tier, row_index FROM ranked
    WHERE NOT is_labelled AND (
        %(after_row)s::bigint IS NULL
        OR (tier, severity) > (%(after_tier)s, (SELECT severity FROM ranked WHERE row_index = %(after_row)s))
    )
    ORDER BY tier, severity LIMIT %(limit)s
"""


def _inner_bound(bound: str, end_of_range: str) -> Decimal | None:
    """Returns a bound of the passing values, or None if no value lies beyond it."""
    return None if Decimal(bound) == Decimal(end_of_range) else Decimal(bound)


def page(
    sql: Sql,
    team: str,
    run: str,
    order: QueueOrder,
    *,
    only_by: bool,
    labeller: str | None,
    after: QueuePlace | None,
    limit: int,
) -> list[QueuePlace]:
    """Lists a page of the rows that have no label of the score or, with `only_by`, none from that labeller.

    If no stage gives the score, it is looked for among the row's own scores.
    """
    score = order.score.name
    scales = [order.score, *order.stages]
    arguments = {
        "team": team,
        "run": run,
        "pass": order.pass_id,
        "score": score,
        "key": key_of_name(score),
        "is_native": score != OUTCOME and all(stage.name != score for stage in order.stages),
        "stages": len(order.stages),
        "names": [scale.name for scale in scales],
        "least": [_inner_bound(scale.pass_at, scale.min) for scale in scales],
        "most": [_inner_bound(scale.pass_at_most, scale.max) for scale in scales],
        "spans": [Decimal(scale.max) - Decimal(scale.min) for scale in scales],
        "clean": CLEAN_RANK,
        "first_rows": list(order.first_rows),
        "only_by": only_by,
        "labeller": labeller,
        "after_tier": after.tier if after else 0,
        "after_row": after.row if after else None,
        "limit": limit,
    }
    return [QueuePlace(row["tier"], row["row_index"]) for row in sql.execute(_QUEUE, arguments)]
