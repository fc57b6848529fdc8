"""Projects and lists executions, each of which is one evaluator's grading of one row.

It has their calls, their cost and how they ended. What they concluded stays in the protected evidence.
"""

from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import PassState, id_of
from evalledger_kernel.grading.views import ExecutionFacts
from evalledger_projections.work import WorkEntry
from evalledger_schemas.passes import CostAdjusted, ExecutionBody

# A row's index, and the number of a stage of the grading plan.
ExecutionPlace = tuple[int, ...]

TABLE = """
    CREATE TABLE evalledger.view_executions (
        team text NOT NULL,
        pass text NOT NULL,
        row_index bigint NOT NULL,
        stage bigint NOT NULL,
        passed boolean NOT NULL,
        failed boolean NOT NULL,
        facts text NOT NULL,
        PRIMARY KEY (team, pass, row_index, stage)
    );
    CREATE INDEX ON evalledger.view_executions (team, pass, row_index, stage) WHERE NOT passed;
"""


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]], touched: Sequence[WorkEntry]) -> None:
    """Updates the executions that the events touch. `touched` has the present states of their grading passes."""
    own = [
        ((id_of(event.header.stream), event.body.row, event.body.stage), event)
        for _, event in events
        if isinstance(event.body, ExecutionBody | CostAdjusted)
    ]
    if not own:
        return
    sql.execute(
        """
        SELECT found.* FROM unnest(%b::text[], %b::bigint[], %b::bigint[]) AS wanted (pass, row_index, stage), LATERAL (
            SELECT pass, row_index, stage, facts FROM evalledger.view_executions
            WHERE team = %s AND pass = wanted.pass AND row_index = wanted.row_index AND stage = wanted.stage LIMIT 1
        ) AS found
        """,
        [*map(list, zip(*{key for key, _ in own}, strict=True)), team],
    )
    known = {
        (row["pass"], row["row_index"], row["stage"]): ExecutionFacts.model_validate_json(row["facts"]) for row in sql
    }
    for key, event in own:
        known[key] = (known.get(key) or ExecutionFacts()).after(event)
    stages = {one.id: one.state.plan.stages for one in touched if isinstance(one.state, PassState)}
    rows = []
    for key, facts in known.items():
        passed = facts.has_passing_score(stages[key[0]][key[2]])
        has_a_score = facts.ended is not None and facts.ended.value is not None
        rows.append((*key, passed, has_a_score and not passed, facts.model_dump_json()))
    sql.execute(
        """
        INSERT INTO evalledger.view_executions
        SELECT %s, * FROM unnest(%b::text[], %b::bigint[], %b::bigint[], %b::boolean[], %b::boolean[], %b::text[])
        ON CONFLICT (team, pass, row_index, stage) DO UPDATE
        SET passed = excluded.passed, failed = excluded.failed, facts = excluded.facts
        """,
        [team, *map(list, zip(*rows, strict=True))],
    )


def of_pass(
    sql: Sql, team: str, pass_id: str, after: ExecutionPlace, limit: int, with_passed: bool = True
) -> list[tuple[ExecutionPlace, ExecutionFacts]]:
    """Lists a page of a grading pass's executions, by row and then by stage."""
    sql.execute(
        """
        SELECT row_index, stage, facts FROM evalledger.view_executions
        WHERE team = %s AND pass = %s AND (row_index, stage) > (%s, %s) AND (%s OR NOT passed)
        ORDER BY row_index, stage LIMIT %s
        """,
        [team, pass_id, *after, with_passed, limit],
    )
    return [((row["row_index"], row["stage"]), ExecutionFacts.model_validate_json(row["facts"])) for row in sql]


def of_rows(sql: Sql, team: str, pass_id: str, rows: Sequence[int]) -> dict[ExecutionPlace, ExecutionFacts]:
    """Returns the executions of these rows that have begun, by row and stage."""
    sql.execute(
        """
        SELECT row_index, stage, facts FROM evalledger.view_executions
        WHERE team = %s AND pass = %s AND row_index = ANY(%s)
        """,
        [team, pass_id, list(rows)],
    )
    return {(row["row_index"], row["stage"]): ExecutionFacts.model_validate_json(row["facts"]) for row in sql}


def facts_of(sql: Sql, team: str, pass_id: str, row: int, stage: int) -> ExecutionFacts:
    """Returns one execution's facts, which are empty if it has not begun."""
    return dict(of_pass(sql, team, pass_id, (row, stage - 1), 1)).get((row, stage)) or ExecutionFacts()
