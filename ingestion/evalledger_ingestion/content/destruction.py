"""Erases content by destroying its encryption keys, in the caller's transaction.

The rows stay, and keep the same bytes from being stored again.
"""

from collections.abc import Sequence

from evalledger_ingestion.content import shared_texts
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.content import FOREIGN_SPANS, SUITE_FILES, TELEMETRY, evidence_owner, owners_of, run_owner
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.grading_settings import ERASED
from evalledger_schemas.control import RunErased
from evalledger_schemas.retention import ContentErased, EvidenceExpired, FilesErased

# The owners of telemetry: spans and scores from other producers, which name a trace and belong to no run.
TELEMETRY_OWNERS = [FOREIGN_SPANS, evidence_owner(TELEMETRY)]

_DESTROY = """
    UPDATE evalledger.content
    SET wrapped_key = NULL, ciphertext = NULL, texts = NULL, text_offsets = NULL, texts_escaped = NULL
"""
_LIVE = " WHERE wrapped_key IS NOT NULL AND "


def destroy_by_lineage(sql: Sql, team: str, keys: Sequence[str]) -> None:
    """Destroys the objects that were made from any of these traces, spans or answers."""
    # The team is compared as an expression, so that only the index of lineage can serve.
    sql.execute(_DESTROY + _LIVE + "lineage && %s::text[] AND team || '' = %s", [list(keys), team])


def destroy_telemetry(sql: Sql, team: str, keys: Sequence[str]) -> set[str]:
    """Destroys the telemetry under those of the keys that are traces of erased runs, and returns those traces.

    Another run that used such a trace keeps its own spans of it.
    """
    sql.execute(
        """
        SELECT found.trace FROM unnest(%b::text[]) AS key, LATERAL (
            SELECT trace FROM evalledger.erased_traces WHERE team = %s AND trace = key LIMIT 1
        ) AS found
        """,
        [list(keys), team],
    )
    if traces := {row["trace"] for row in sql}:
        sql.execute(
            f"{_DESTROY} FROM unnest(%b::text[]) AS trace{_LIVE}"
            "lineage @> ARRAY[trace] AND team || '' = %s AND owner || '' = ANY(%s)",
            [list(traces), team, TELEMETRY_OWNERS],
        )
    return traces


def traces_of_run(sql: Sql, team: str, run: str) -> list[str]:
    """Returns the traces that a run's spans and links name, whether or not they are still readable."""
    sql.execute(
        """
        SELECT DISTINCT key FROM evalledger.content, unnest(lineage) AS key
        WHERE team = %s AND owner = ANY(%s) AND strpos(key, '/') = 0 ORDER BY key
        """,
        [team, owners_of(run)],
    )
    return [row["key"] for row in sql]


def erase_traces(sql: Sql, team: str, traces: Sequence[str]) -> None:
    """Marks an erased run's traces, so that telemetry under them is destroyed at once and whenever more arrives."""
    if traces:
        sql.execute(
            "INSERT INTO evalledger.erased_traces SELECT %s, unnest(%b::text[]) ON CONFLICT DO NOTHING",
            [team, list(traces)],
        )
        destroy_telemetry(sql, team, traces)


def destroy_run(sql: Sql, team: str, run: str) -> None:
    """Destroys all of a run's content, and the telemetry under its traces."""
    shared_texts.lock(sql, team, run)
    sql.execute(_DESTROY + _LIVE + "team = %s AND owner = ANY(%s)", [team, owners_of(run)])
    shared_texts.destroy_unused(sql, team, run)
    erase_traces(sql, team, traces_of_run(sql, team, run))


def _destroy_in_run(sql: Sql, team: str, run: str, digests: Sequence[str]) -> None:
    """Destroys these objects of a run, and the long texts that only they had."""
    shared_texts.lock(sql, team, run)
    sql.execute(_DESTROY + _LIVE + "team = %s AND owner = %s AND digest = ANY(%s)", [team, run_owner(run), digests])
    shared_texts.destroy_unused(sql, team, run)


def destroy_suite_files(sql: Sql, team: str, digests: Sequence[str]) -> None:
    """Destroys the suite files with these digests."""
    sql.execute(
        _DESTROY + _LIVE + "team = %s AND owner = %s AND digest = ANY(%b::text[])", [team, SUITE_FILES, list(digests)]
    )


def apply_erasure(sql: Sql, event: Event) -> None:
    """Destroys whatever the event erases or expires. Other events have no effect."""
    team = event.header.team
    match event.body:
        case RunErased() if event.header.run:
            destroy_run(sql, team, event.header.run)
        case ContentErased(run=run, digests=digests):
            if run:
                _destroy_in_run(sql, team, run, digests)
            destroy_by_lineage(sql, team, [event.header.stream.removeprefix(ERASED)])
        case FilesErased(workflow=workflow, digests=digests):
            sql.execute("DELETE FROM evalledger.suites WHERE team = %s AND workflow = %s", [team, workflow])
            destroy_suite_files(sql, team, digests)
        case EvidenceExpired(before=before):
            sql.execute(_DESTROY + ", expired = true" + _LIVE + "team = %s AND sourced_at < %s", [team, before])
