"""What each run spent, by kind of work. Whatever a framework reports is `generation`."""

from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.cost import total
from evalledger_kernel.facts import RunFacts
from evalledger_schemas.views import Cost

TABLE = """
    CREATE TABLE evalledger.view_costs (
        team text NOT NULL,
        run text NOT NULL,
        kind text NOT NULL,
        day date NOT NULL,
        known_usd numeric NOT NULL,
        coverage text NOT NULL,
        PRIMARY KEY (team, run, kind)
    );
"""


def apply(sql: Sql, team: str, runs: Sequence[RunFacts]) -> None:
    sql.executemany(
        """
        INSERT INTO evalledger.view_costs VALUES (%s, %s, 'generation', %s, %s, %s)
        ON CONFLICT (team, run, kind) DO UPDATE SET known_usd = excluded.known_usd, coverage = excluded.coverage
        """,
        [(team, run.run, run.started_at[:10], run.cost.known_usd, run.cost.coverage) for run in runs],
    )


def of_runs(sql: Sql, team: str, runs: Sequence[str]) -> dict[str, Cost]:
    parts: dict[str, list[Cost]] = {run: [] for run in runs}
    sql.execute(
        "SELECT run, known_usd::text, coverage FROM evalledger.view_costs WHERE team = %s AND run = ANY(%s)",
        [team, list(runs)],
    )
    for row in sql:
        parts[row.pop("run")].append(Cost(**row))
    return {run: total(costs) for run, costs in parts.items()}
