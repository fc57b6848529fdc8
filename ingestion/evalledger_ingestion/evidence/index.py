"""Indexes spans and telemetry scores, whose documents are in the content store."""

from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_schemas.evidence import SpanOrigin

# A store that is locked or overloaded must not hold a producer's connection, and its thread, for long.
_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '1s'"


class SpanEntry(NamedTuple):
    """A span's entry in the index: when it arrived, its ids, and the address of its document."""

    received_at: str
    trace: str
    span: str
    origin: SpanOrigin
    owner: str
    digest: str


def read_entries(sql: Sql) -> list[SpanEntry]:
    """Returns the entries that the cursor has just selected."""
    return [SpanEntry(*(row[name] for name in SpanEntry._fields)) for row in sql]


def add_spans(sql: Sql, team: str, spans: Sequence[SpanEntry]) -> None:
    """Indexes spans. Within an origin, the first span with a trace and span id keeps them.

    So no other producer can take the ids of the gateway's spans.
    """
    sql.execute(_LOCK_TIMEOUT)
    sql.execute(
        """
        INSERT INTO evalledger.spans (team, received_at, trace, span, origin, owner, digest)
        SELECT %s, * FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::text[], %b::text[])
        ON CONFLICT DO NOTHING
        """,
        [team, *map(list, zip(*sorted(spans), strict=True))],
    )


def find_spans(sql: Sql, team: str, origin: SpanOrigin, ids: Sequence[tuple[str, str]]) -> list[SpanEntry]:
    """Returns the entries of this origin that have these trace and span ids."""
    sql.execute(
        """
        SELECT found.* FROM unnest(%b::text[], %b::text[]) AS wanted (trace, span), LATERAL (
            SELECT * FROM evalledger.spans
            WHERE team = %s AND trace = wanted.trace AND span = wanted.span AND origin = %s LIMIT 1
        ) AS found
        """,
        [*map(list, zip(*ids, strict=True)), team, origin],
    )
    return read_entries(sql)


def add_score(sql: Sql, team: str, target: str, score: str, digest: str) -> None:
    """Indexes a telemetry score under the trace or conversation that it rates."""
    sql.execute(
        "INSERT INTO evalledger.scores VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING", [team, target, score, digest]
    )
