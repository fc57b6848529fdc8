"""An audit from end to end, and its memory: the last checkpoint and keys that passed, as a trust file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from evalledger._audit import projections
from evalledger._audit.replay import LogReplay, Seen
from evalledger._audit.sources import ExportSource, LedgerSource
from evalledger._backend.connect import Api
from evalledger._local.home import Home, keep_current
from evalledger._verify import trust
from evalledger_kernel.errors import (
    BadInputError,
    NotAuthorisedError,
    RefusedError,
    UnavailableError,
    VerificationError,
    failed_check,
)
from evalledger_kernel.log.checkpoint import Checkpoint


@dataclass(frozen=True)
class Audited:
    """`moved_on` counts the runs that kept changing during the audit; it is None where no projection was compared."""

    team: str
    checkpoint: Checkpoint
    earlier: list[Seen]
    runs: int
    decisions: int
    tainted: list[str]
    moved_on: int | None
    memory: Path


@contextmanager
def as_finding() -> Iterator[None]:
    """Damage that the ledger itself reports, or that stops a file from being read, fails the audit too."""
    try:
        yield
    except UnavailableError as error:
        if error.code != "log_damaged":
            raise
        raise VerificationError("log_rewritten", error.message) from None
    except NotAuthorisedError:
        raise
    except RefusedError as error:
        raise failed_check(error) from None


def of_ledger(home: Home, api: Api, team: str) -> LedgerSource:
    """A log that was never there is a mistake. One that was audited before is a finding."""
    try:
        return LedgerSource(api, team)
    except BadInputError as error:
        if error.code == "team_not_found" and (memory := home.last_audit_of(team)).exists():
            raise VerificationError("log_truncated", f"the whole log is gone, and {memory} has seen it") from None
        raise


def _seen_in(path: Path) -> Seen:
    document = trust.read_trust_file(path)
    trusted = trust.of_document(document, str(path))
    return Seen(str(path), trusted.keys.origin, document.keys, trusted.checkpoint)


def _remembered(home: Home, checkpoint: Checkpoint, memory: Path, is_export: bool) -> dict[Path, Seen]:
    """A ledger is held to the log last seen at its address, and any source to all that was seen of its log.

    But an export that is older than an audit of the ledger itself has only been overtaken.
    """
    remembered = {}
    for path in sorted(home.audits.glob("*.json")):
        seen = _seen_in(path)
        overtaken = is_export and seen.checkpoint is not None and seen.checkpoint.size > checkpoint.size
        if path == memory or (seen.origin == checkpoint.origin and not overtaken):
            remembered[path] = seen
    return remembered


def audit(home: Home, source: LedgerSource | ExportSource, trust_file: Path | None, reset: bool) -> Audited:
    checkpoint, api = source.checkpoint, source.api if isinstance(source, LedgerSource) else None
    of_export = home.audits / f"export-{checkpoint.origin.encode().hex()[-64:]}.json"
    memory = home.last_audit_of(source.team) if api else of_export
    remembered = _remembered(home, checkpoint, memory, is_export=api is None)
    earlier = [*([] if reset else remembered.values()), *([_seen_in(trust_file)] if trust_file else [])]
    with closing(sqlite3.connect("")) as database:
        replay = LogReplay(source.team, database, source.workflow, is_compared=api is not None)
        passed = replay.run(checkpoint, entries := source.entries(), earlier)
        if next(entries, None):
            raise VerificationError(
                "log_rewritten", f"there are more than the checkpoint's {checkpoint.size:,} entries"
            )
        for path in remembered if reset and api else ():
            path.unlink(missing_ok=True)
        keep_current(memory, passed.model_dump_json(indent=1).encode() + b"\n")
        runs, tainted, decisions = 0, [], replay.decisions
        for facts in replay.spool.runs():
            runs += 1
            if facts.view(facts.total_cost, replay.history.keys).tainted:
                tainted.append(facts.run)
        moved_on = projections.compare(api, replay) if api else None
    return Audited(source.team, checkpoint, earlier, runs, decisions, tainted, moved_on, memory)
