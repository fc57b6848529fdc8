"""Destroys keys, in the caller's transaction. The rows stay, and keep the same bytes from coming back."""

from collections.abc import Sequence

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import owners_of, run_owner, spans_owner
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.team import ERASED
from evalledger_schemas.control import RunErased
from evalledger_schemas.retention import ContentErased, EvidenceExpired

_DESTROY = "UPDATE evalledger.content SET wrapped_key = NULL, ciphertext = NULL"
_LIVE = " WHERE wrapped_key IS NOT NULL AND "


def with_lineage(sql: Sql, team: str, keys: Sequence[str]) -> None:
    # The team is compared as an expression, so that only the index of lineage can serve.
    sql.execute(_DESTROY + _LIVE + "lineage && %s::text[] AND team || '' = %s", [list(keys), team])


def of_run(sql: Sql, team: str, run: str) -> None:
    """With what other producers reported under its traces."""
    sql.execute(_DESTROY + _LIVE + "team = %s AND owner = ANY(%s)", [team, owners_of(run)])
    sql.execute(
        """
        UPDATE evalledger.content SET wrapped_key = NULL, ciphertext = NULL WHERE (team, owner, digest) IN (
            SELECT team, other.owner, other.digest
            FROM evalledger.spans AS own JOIN evalledger.spans AS other USING (team, trace)
            WHERE team = %s AND own.owner = %s AND other.origin = 'otlp'
        )
        """,
        [team, spans_owner(run)],
    )


def ordered_by(sql: Sql, event: Event) -> None:
    """Whatever this event erases."""
    team = event.header.team
    match event.body:
        case RunErased() if event.header.run:
            of_run(sql, team, event.header.run)
        case ContentErased(run=run, digests=digests):
            with_lineage(sql, team, [event.header.stream.removeprefix(ERASED)])
            if run:
                sql.execute(
                    _DESTROY + _LIVE + "team = %s AND owner = %s AND digest = ANY(%s)", [team, run_owner(run), digests]
                )
        case EvidenceExpired(before=before):
            sql.execute(_DESTROY + ", expired = true" + _LIVE + "team = %s AND sourced_at < %s", [team, before])
