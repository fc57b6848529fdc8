"""Projects and totals what each run spent, by grading pass and kind of work.

Each part belongs to the day on which its run or its grading pass began.
"""

from collections import defaultdict
from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.cost import sum_costs
from evalledger_kernel.events.work import PassState
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.grading.views import spend_by_kind
from evalledger_projections.work import WorkEntry
from evalledger_schemas.grading import CostKind, CostPart, CostView
from evalledger_schemas.views import Cost

TABLE = """
    CREATE TABLE evalledger.view_costs (
        team text NOT NULL,
        run text NOT NULL,
        pass text NOT NULL,
        kind text NOT NULL,
        day date NOT NULL,
        known_usd numeric NOT NULL,
        coverage text NOT NULL,
        PRIMARY KEY (team, run, pass, kind)
    );
    CREATE INDEX ON evalledger.view_costs (team, day);
"""


def apply(sql: Sql, team: str, runs: Sequence[RunFacts], work: Sequence[WorkEntry]) -> None:
    """Saves the present cost of these runs and grading passes."""
    parts = [(run.run, "", "generation", run.started_at, run.cost) for run in runs]
    for one in work:
        state = one.state
        if isinstance(state, PassState):
            parts += [
                (state.run, one.id, kind, state.started_at, spent.cost) for kind, spent in spend_by_kind(state).items()
            ]
    sql.executemany(
        """
        INSERT INTO evalledger.view_costs VALUES (%s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (team, run, pass, kind) DO UPDATE SET known_usd = excluded.known_usd, coverage = excluded.coverage
        """,
        [(team, *key, time[:10], cost.known_usd, cost.coverage) for *key, time, cost in parts],
    )


def of_runs(sql: Sql, team: str, runs: Sequence[str]) -> dict[str, Cost]:
    """Returns each run's total cost."""
    parts: dict[str, list[Cost]] = {run: [] for run in runs}
    sql.execute(
        "SELECT run, known_usd::text, coverage FROM evalledger.view_costs WHERE team = %s AND run = ANY(%s)",
        [team, list(runs)],
    )
    for row in sql:
        parts[row.pop("run")].append(Cost(**row))
    return {run: sum_costs(costs) for run, costs in parts.items()}


def breakdown(sql: Sql, team: str, run: str | None = None, since: str | None = None) -> CostView:
    """Returns the cost by day and kind of work, of one run or of every day from `since` on."""
    sql.execute(
        """
        SELECT day::text, kind, sum(known_usd)::text AS known_usd, coverage FROM evalledger.view_costs
        WHERE team = %s AND (run = %s OR day >= %s::date) GROUP BY day, kind, coverage ORDER BY day, kind
        """,
        [team, run, since],
    )
    by_day: dict[tuple[str, CostKind], list[Cost]] = defaultdict(list)
    for row in sql:
        by_day[row.pop("day"), row.pop("kind")].append(Cost(**row))
    parts = [CostPart(day=day, kind=kind, cost=sum_costs(costs)) for (day, kind), costs in by_day.items()]
    kinds = {kind: sum_costs(part.cost for part in parts if part.kind == kind) for _, kind in by_day}
    return CostView(total=sum_costs(kinds.values()) if kinds else None, kinds=kinds, parts=parts)


def count_unpriced(sql: Sql, team: str, since: str) -> int:
    """Counts the runs with work from that day on whose cost is not wholly known."""
    sql.execute(
        """
        SELECT count(DISTINCT run) AS runs FROM evalledger.view_costs
        WHERE team = %s AND day >= %s::date AND coverage <> 'complete'
        """,
        [team, since],
    )
    return int(sql.fetchall()[0]["runs"])
