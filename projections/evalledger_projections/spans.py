"""Queries the index of captured spans."""

from collections.abc import Sequence

from evalledger_ingestion.evidence import index
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import spans_owner


def of_trace(sql: Sql, team: str, trace: str, after: Sequence[str], limit: int) -> list[index.SpanEntry]:
    """Lists a page of a trace's spans, by span id and origin."""
    sql.execute(
        """
        SELECT * FROM evalledger.spans WHERE team = %s AND trace = %s AND (span, origin) > (%s, %s)
        ORDER BY span, origin LIMIT %s
        """,
        [team, trace, *after, limit],
    )
    return index.read_entries(sql)


def generation_traces(sql: Sql, team: str, run: str) -> set[str]:
    """Returns the traces of every call that the run's attempts made.

    An evaluator's call is not one of them: it has its answer in its lineage.
    """
    sql.execute(
        """
        SELECT DISTINCT key FROM evalledger.content, unnest(lineage) AS key
        WHERE team = %s AND owner = %s AND strpos(key, '/') = 0
            AND NOT EXISTS (SELECT FROM unnest(lineage) AS other WHERE starts_with(other, %s))
        """,
        [team, spans_owner(run), f"{run}/row-"],
    )
    return {row["key"] for row in sql}


def newest(sql: Sql, team: str, before: Sequence[str], limit: int) -> list[index.SpanEntry]:
    """Lists a page of the team's spans, newest first."""
    sql.execute(
        """
        SELECT * FROM evalledger.spans WHERE team = %s AND (received_at, trace, span, origin) < (%s, %s, %s, %s)
        ORDER BY received_at DESC, trace DESC, span DESC, origin DESC LIMIT %s
        """,
        [team, *before, limit],
    )
    return index.read_entries(sql)
