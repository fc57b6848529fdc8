"""The observation store's index: which content each span is, and when it arrived."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import spans_owner
from evalledger_schemas.evidence import SpanOrigin

# A store that is locked or overloaded must not hold a producer's connection, and its thread, for long.
_PATIENCE = "SET LOCAL lock_timeout = '1s'"


class Indexed(NamedTuple):
    received_at: str
    trace: str
    span: str
    origin: SpanOrigin
    owner: str
    digest: str


def _found(sql: Sql) -> list[Indexed]:
    return [Indexed(*(row[name] for name in Indexed._fields)) for row in sql]


def add(sql: Sql, team: str, spans: Sequence[Indexed]) -> None:
    """The first of an origin to have a trace and span id keeps it. No other producer can take the gateway's."""
    sql.execute(_PATIENCE)
    sql.execute(
        """
        INSERT INTO evalledger.spans (team, received_at, trace, span, origin, owner, digest)
        SELECT %s, * FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::text[], %b::text[])
        ON CONFLICT DO NOTHING
        """,
        [team, *map(list, zip(*sorted(spans), strict=True))],
    )


def find(sql: Sql, team: str, origin: SpanOrigin, ids: Sequence[tuple[str, str]]) -> list[Indexed]:
    sql.execute(
        """
        SELECT found.* FROM unnest(%b::text[], %b::text[]) AS wanted (trace, span), LATERAL (
            SELECT * FROM evalledger.spans
            WHERE team = %s AND trace = wanted.trace AND span = wanted.span AND origin = %s LIMIT 1
        ) AS found
        """,
        [*map(list, zip(*ids, strict=True)), team, origin],
    )
    return _found(sql)


def of_trace(sql: Sql, team: str, trace: str, after: Sequence[str], limit: int) -> list[Indexed]:
    """By span id and origin."""
    sql.execute(
        """
        SELECT * FROM evalledger.spans WHERE team = %s AND trace = %s AND (span, origin) > (%s, %s)
        ORDER BY span, origin LIMIT %s
        """,
        [team, trace, *after, limit],
    )
    return _found(sql)


def generation_traces(sql: Sql, team: str, run: str) -> set[str]:
    """Of every call of the run's attempts. An evaluator's call is not one: it has its answer in its lineage."""
    sql.execute(
        """
        SELECT DISTINCT key FROM evalledger.content, unnest(lineage) AS key
        WHERE team = %s AND owner = %s AND strpos(key, '/') = 0
            AND NOT EXISTS (SELECT FROM unnest(lineage) AS other WHERE starts_with(other, %s))
        """,
        [team, spans_owner(run), f"{run}/row-"],
    )
    return {row["key"] for row in sql}


def newest(sql: Sql, team: str, before: Sequence[str], limit: int) -> list[Indexed]:
    sql.execute(
        """
        SELECT * FROM evalledger.spans WHERE team = %s AND (received_at, trace, span, origin) < (%s, %s, %s, %s)
        ORDER BY received_at DESC, trace DESC, span DESC, origin DESC LIMIT %s
        """,
        [team, *before, limit],
    )
    return _found(sql)
