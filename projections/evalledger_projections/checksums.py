"""Takes a checksum of each table that follows from the log, for an auditor who works out the same rows from the log.

A row's hash is the SHA-256 of a salt and the row's values as a compact JSON array. A table's checksum is the sum of
those, so neither side sorts, sends or keeps any rows. The auditor chooses the salt afresh, after any edit was made, so
edits cannot be made to cancel out.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from psycopg.sql import SQL, Composed, Identifier
from pydantic import ValidationError
from pydantic_core import to_json

from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.access import PRINCIPALS, PrincipalState, name_digest
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import RUNS, RunState
from evalledger_kernel.history.event_types import STATE_MODELS
from evalledger_projections.projector import VERSION
from evalledger_schemas.base import Document
from evalledger_schemas.checksums import StoredTables, TableChecksum

# The columns that make up each table's checksum, in order. Rows are chosen by their `team`.
SUMMED_COLUMNS = {
    "tree": "position hashes",
    "view_artifacts": "run seq artifact",
    "view_costs": "run pass kind day known_usd coverage",
    "view_decisions": "run position stream decided",
    "view_events": "position type time actor",
    "view_executions": "pass row_index stage passed failed facts",
    "view_labels": "run position score row_index labeller label",
    "view_links": "run row_index traces link",
    "view_mentions": "object position",
    "view_reads": "position read",
    "view_rows": """
        run seq place standing native_index outcome is_cached is_repeat position
        case_number variant_number setting_number measurement categories
    """,
    "view_runs": """
        run opened_at sealed_import facts kept_since suite subject commit branch started_at folded_name origin managed
        workflow sealed erased policy verdict reasons signed signed_for_verdict hosts baseline calibration_runs
    """,
    "view_totals": "run pass kind key first_row passed failed errored unscored with_failed_score rank",
    "view_work": "stream run opened_at state",
    "view_workflows": "workflow last_run started_at folded_name was_requested succeeded_run",
}
RANK_SCALE = 10**12

# How a column is written where PostgreSQL's own JSON for its type is not Python's.
_EXPRESSIONS = {
    ("tree", "hashes"): SQL("encode(hashes, 'hex')"),
    ("view_costs", "known_usd"): SQL("known_usd::text"),
    ("view_runs", "started_at"): SQL("""to_char(started_at AT TIME ZONE 'UTC', 'AD YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"""),
    ("view_runs", "signed"): SQL("signed::text"),
    ("view_runs", "signed_for_verdict"): SQL("signed_for_verdict::text"),
    ("view_totals", "rank"): SQL("floor(rank * {})::numeric").format(RANK_SCALE),
}
_CHECKSUM = SQL("""
    SELECT count(*) AS rows, sum(('x' || encode(substr(
        sha256(convert_to(%(salt)s || array_to_json(ARRAY[{values}])::text, 'UTF8')), 1, 8
    ), 'hex'))::bit(64)::bigint)::text AS sum
    FROM {source}
""")
# Streams are read by an event's originator, and the log by its position, so a row that has either belongs to the team.
_FILED_EVENTS = _CHECKSUM.format(
    values=SQL("to_json(team), to_json(position), to_json(originator_id), to_json(originator_version), to_json(topic)"),
    source=SQL("""
        evalledger.events FULL JOIN evalledger.positions USING (notification_id)
        WHERE team = %(team)s OR starts_with(originator_id, %(streams)s)
    """),
)
_PROGRESS = """
    SELECT coalesce((SELECT size FROM evalledger.checkpoints WHERE team = %(team)s), 0) AS tree_size,
        coalesce((SELECT note FROM evalledger.checkpoints WHERE team = %(team)s), '') AS checkpoint,
        coalesce((SELECT notification_id FROM evalledger.view_cursors WHERE application_name = %(team)s), 0)
            AS projected
"""
_CATALOGUE = """
    SELECT table_name::text AS name, array_agg(column_name::text ORDER BY ordinal_position) AS columns
    FROM information_schema.columns WHERE table_schema = 'evalledger' GROUP BY 1 ORDER BY 1
"""
_STATE_MODELS: dict[str, type[Document]] = {KEYS_STREAM: Keyring, RUNS: RunState, **STATE_MODELS}


def _kind_of(stream: str) -> str | None:
    """Returns how the names of this kind of stream start, or None for a kind that has no state."""
    return next((start for start in _STATE_MODELS if stream.startswith(start)), None)


class Checksums:
    """The checksums of rows that are added one at a time, as the database computes them for a whole table."""

    def __init__(self, salt: str) -> None:
        self._salt = salt.encode()
        self._rows = Counter[str]()
        self._sums = Counter[str]()

    def add(self, table: str, values: Sequence[object]) -> None:
        """Adds a row, whose values are in the order of the table's `SUMMED_COLUMNS`."""
        self._rows[table] += 1
        self._sums[table] += int.from_bytes(sha256(self._salt + to_json(values)).digest()[:8], signed=True)

    def add_stream(self, stream: str, values: Sequence[object]) -> None:
        """Adds a row of `streams`. Each kind of stream has its own checksum, so that a finding can name it."""
        self.add(f"streams ({_kind_of(stream) or 'heads'})", (stream, *values))

    def by_table(self) -> dict[str, TableChecksum]:
        return {table: TableChecksum(rows=rows, sum=str(self._sums[table])) for table, rows in self._rows.items()}


def _respelled(stream: str, state: str | None) -> str | None:
    """Returns a stored state as this version would write it. An earlier one wrote fewer fields, in another order."""
    if state and (kind := _kind_of(stream)):
        with suppress(ValidationError):
            return _STATE_MODELS[kind].model_validate_json(state).model_dump_json()
    return state


def _stream_checksums(sql: Sql, team: str, salt: str) -> dict[str, TableChecksum]:
    checksums = Checksums(salt)
    query = "SELECT stream, seq, hash, state, open_for_host, requested_at FROM evalledger.streams WHERE team = %s"
    for row in sql.stream(query, [team]):
        stream = row.pop("stream")
        row["state"] = _respelled(stream, row["state"])
        checksums.add_stream(stream, list(row.values()))
    return checksums.by_table()


def _name_checksums(sql: Sql, team: str, salt: str) -> dict[str, TableChecksum]:
    """Sums the digests of the members' stored names, so that no name leaves the ledger.

    A crash can leave a name to a principal who was never added, or was removed. Such a name is left out.
    """
    checksums = Checksums(salt)
    query = """
        SELECT stream, state, salt, name FROM evalledger.principal_names JOIN evalledger.streams USING (team)
        WHERE team = %s AND stream = %s || principal
    """
    for row in sql.stream(query, [team, PRINCIPALS]):
        with suppress(ValidationError):  # The checksum of `streams` shows that.
            state = PrincipalState.model_validate_json(row["state"] or "")
            if state.name_digest and not state.removed:
                checksums.add("principal_names", (row["stream"], name_digest(row["salt"], row["name"])))
    return checksums.by_table()


def _checksum_query(table: str) -> Composed:
    columns = (_EXPRESSIONS.get((table, name), Identifier(name)) for name in SUMMED_COLUMNS[table].split())
    return _CHECKSUM.format(
        values=SQL(", ").join(SQL("to_json({})").format(column) for column in columns),
        source=SQL("{} WHERE team = %(team)s").format(Identifier("evalledger", table)),
    )


def stored_tables(sql: Sql, team: str, salt: str) -> StoredTables:
    """Returns the checksums of a team's tables. `sql` must be a snapshot, so that they are all of one moment."""
    sql.execute("SET LOCAL enable_seqscan = on")
    values = {"team": team, "salt": salt, "streams": log.originator(team, "")}
    checksums = _stream_checksums(sql, team, salt) | _name_checksums(sql, team, salt)
    queries = {"events": _FILED_EVENTS} | {table: _checksum_query(table) for table in SUMMED_COLUMNS}
    for table, query in queries.items():
        found = sql.execute(query, values).fetchall()[0]
        if found["rows"]:
            checksums[table] = TableChecksum(**found)
    return StoredTables(
        version=VERSION,
        log_size=log.size(sql, team),
        checksums=checksums,
        columns={row["name"]: row["columns"] for row in sql.execute(_CATALOGUE)},
        **sql.execute(_PROGRESS, values).fetchall()[0],
    )
