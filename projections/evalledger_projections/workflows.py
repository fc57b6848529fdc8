"""Projects the runs of each workflow version, and lists the versions that a worker could run."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.facts import RunFacts

# `succeeded_run` is any run of the version that ran to its end, and so shows which scores the suite gives.
TABLE = """
    CREATE TABLE evalledger.view_workflows (
        team text NOT NULL,
        workflow text NOT NULL,
        last_run text COLLATE "C" NOT NULL,
        started_at text COLLATE "C" NOT NULL,
        folded_name text NOT NULL,
        was_requested boolean NOT NULL DEFAULT false,
        succeeded_run text COLLATE "C",
        PRIMARY KEY (team, workflow)
    );
"""


class Upload(NamedTuple):
    """A workflow version whose files are kept."""

    workflow: str
    used_at: str
    last_run: str | None


def shows_scores(facts: RunFacts) -> bool:
    """Says whether a run ran to its end. It must be sealed, since the table never takes back a `succeeded_run`."""
    return facts.sealed and facts.status == "succeeded" and facts.rows > facts.outcomes.get("errored", 0)


def apply(sql: Sql, team: str, touched: Sequence[RunFacts]) -> None:
    """Updates the versions of the runs that a batch of events touched. An import has no suite to run."""
    executed = [facts for facts in touched if facts.opened.origin == "executed"]
    if not executed:
        return
    sql.executemany(
        """
        INSERT INTO evalledger.view_workflows AS own VALUES (%s, %s, %s, %s, %s)
        ON CONFLICT (team, workflow) DO UPDATE
        SET last_run = excluded.last_run, started_at = excluded.started_at, folded_name = excluded.folded_name
        WHERE (own.started_at, own.last_run) < (excluded.started_at, excluded.last_run)
        """,
        [(team, facts.workflow, facts.run, facts.started_at, facts.opened.name.casefold()) for facts in executed],
    )
    sql.executemany(
        """
        UPDATE evalledger.view_workflows
        SET was_requested = was_requested OR %s, succeeded_run = greatest(succeeded_run, %s)
        WHERE team = %s AND workflow = %s
        """,
        [(bool(facts.request), facts.run if shows_scores(facts) else None, team, facts.workflow) for facts in executed],
    )


def uploaded(sql: Sql, team: str, search: str, before: tuple[str, str] | None, limit: int) -> list[Upload]:
    """Lists the kept versions, the last used first. `search` is a case-folded part of a name, or starts a digest.

    An earlier release did not record which versions had their files, so one of those counts if a run was requested.
    """
    used_at, workflow = before or ("~", "")
    sql.execute(
        """
        SELECT workflow, used_at, last_run
        FROM evalledger.suites LEFT JOIN evalledger.view_workflows USING (team, workflow)
        WHERE team = %(team)s AND (files IS NOT NULL OR was_requested)
          AND (used_at, workflow) < (%(used_at)s, %(workflow)s)
          AND (strpos(folded_name, %(search)s) > 0 OR starts_with(workflow, %(digest)s))
        ORDER BY used_at DESC, workflow DESC LIMIT %(limit)s
        """,
        {
            "team": team,
            "used_at": used_at,
            "workflow": workflow,
            "search": search,
            "digest": "sha256:" + search.removeprefix("sha256:"),
            "limit": limit,
        },
    )
    return [Upload(**row) for row in sql]


def succeeded_run(sql: Sql, team: str, workflow: str) -> str | None:
    """Returns a run of this version that ran to its end, if there is one."""
    query = "SELECT succeeded_run FROM evalledger.view_workflows WHERE team = %s AND workflow = %s"
    return next((row["succeeded_run"] for row in sql.execute(query, [team, workflow])), None)
