"""Runs an audit, and saves the checkpoint and keys that passed as a trust file, which the next audit starts from."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from evalledger._audit import run_list
from evalledger._audit.replay import LogReplay
from evalledger._audit.sources import ExportSource, LedgerSource
from evalledger._home import Home, write_if_changed
from evalledger._verify.trust import Trust, trust_from_file
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.errors import (
    BadInputError,
    NotAuthorisedError,
    RefusedError,
    UnavailableError,
    VerificationError,
    verification_error,
)
from evalledger_schemas.operations.public import Api

# The finding for each kind of damage that a ledger reports of itself.
_FINDINGS = {"log_damaged": "log_rewritten", "table_damaged": "projection_mismatch"}


@dataclass(frozen=True)
class AuditResult:
    """The result of an audit that found nothing wrong. `saved_to` is the trust file that it saved.

    `changing_runs` counts the runs that changed too often to be compared. It is None if no projection was compared.
    `unchecked_tables` gives the reason for each table, or `table.column`, that was not compared with the log.
    """

    team: str
    checkpoint: Checkpoint
    earlier: list[Trust]
    runs: int
    decisions: int
    tainted: list[str]
    changing_runs: int | None
    unchecked_tables: dict[str, str]
    saved_to: Path


@contextmanager
def damage_as_finding() -> Iterator[None]:
    """Turns damage that the ledger reports, or that stops a file from being read, into a failed audit."""
    try:
        yield
    except UnavailableError as error:
        if error.code not in _FINDINGS:
            raise
        raise VerificationError(_FINDINGS[error.code], error.message) from None
    except NotAuthorisedError:
        raise
    except RefusedError as error:
        raise verification_error(error) from None


def ledger_source(home: Home, api: Api, team: str) -> LedgerSource:
    """Returns the team's log as a source. A missing log is a usage error, or a finding if it was audited before."""
    try:
        return LedgerSource(api, team)
    except BadInputError as error:
        memory = home.last_audit_of(team)
        if error.code == "team_not_found" and memory.exists():
            raise VerificationError("log_truncated", f"the whole log is gone, and {memory} has seen it") from None
        raise


def _earlier_audits(home: Home, checkpoint: Checkpoint, memory: Path, is_export: bool) -> dict[Path, Trust]:
    """Returns the saved audits that this log must continue, by file.

    Those are the last audit at this address, and every audit of the same log. But an export need not continue a later
    audit of the ledger itself: it is merely older.
    """
    remembered = {}
    for path in sorted(home.audits.glob("*.json")):
        known = trust_from_file(path)
        is_newer_than_export = is_export and known.checkpoint is not None and known.checkpoint.size > checkpoint.size
        if path == memory or (known.keys.origin == checkpoint.origin and not is_newer_than_export):
            remembered[path] = known
    return remembered


def audit(home: Home, source: LedgerSource | ExportSource, trust_file: Path | None, reset: bool) -> AuditResult:
    """Replays the log, checks that it continues earlier audits, and for a ledger checks its tables too.

    `reset` disregards the earlier audits, to accept a log that was knowingly restored from a backup.
    """
    with closing(sqlite3.connect("")) as database:
        return _audit(home, source, trust_file, reset, database)


def _audit(
    home: Home, source: LedgerSource | ExportSource, trust_file: Path | None, reset: bool, database: sqlite3.Connection
) -> AuditResult:
    replay = LogReplay(source.team, database, source.workflow)
    api = source.api if isinstance(source, LedgerSource) else None
    tables = None
    if api:
        from evalledger._audit.tables import TableCheck  # It loads the database's driver, which an export never needs.

        tables = TableCheck(api, database, replay)
        source = LedgerSource(api, source.team)  # Its checkpoint covers every event that the tables held.
    checkpoint = source.checkpoint
    export_memory = home.audits / f"export-{checkpoint.origin.encode().hex()[-64:]}.json"
    memory = home.last_audit_of(source.team) if api else export_memory
    remembered = _earlier_audits(home, checkpoint, memory, is_export=api is None)
    earlier = [] if reset else list(remembered.values())
    if trust_file:
        earlier.append(trust_from_file(trust_file))
    entries = source.entries()
    new_trust = replay.run(checkpoint, entries, earlier, tables.derived if tables else None)
    if next(entries, None):
        raise VerificationError("log_rewritten", f"there are more than the checkpoint's {checkpoint.size:,} entries")
    if reset and api:
        for path in remembered:
            path.unlink(missing_ok=True)
    write_if_changed(memory, new_trust.model_dump_json(indent=1).encode() + b"\n")
    unchecked = tables.finish(checkpoint) if tables else {}
    runs = 0
    tainted = []
    decisions = replay.decisions  # Read now, since comparing the list of runs may replay more events.
    for _, facts in replay.store.runs():
        runs += 1
        if facts.view(facts.total_cost, replay.history.keys).tainted:
            tainted.append(facts.run)
    changing_runs = run_list.compare(api, replay) if api else None
    return AuditResult(source.team, checkpoint, earlier, runs, decisions, tainted, changing_runs, unchecked, memory)
