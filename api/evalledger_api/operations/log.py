"""A team's log as an auditor sees it, and the ledger's own keys."""

from base64 import b64encode

from evalledger_api.operations.ledger import Caller
from evalledger_ingestion.admission import streams
from evalledger_ingestion.control import keys
from evalledger_ingestion.store import log
from evalledger_kernel.content import definition_owner
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_kernel.log.checkpoint import Checkpoint, verifier_key
from evalledger_schemas.access import LedgerKeys
from evalledger_schemas.api import MAX_PAGE_ITEMS, ConsistencyProof, LogEntry, LogPosition, Page
from evalledger_schemas.base import RotatingKey
from evalledger_schemas.bundle import TrustFile


def workflow_document(caller: Caller, digest: str) -> bytes:
    (found,) = caller.ledger.content.find(caller.team, definition_owner(digest), [digest])
    if found.presence == "absent":
        raise BadInputError("workflow_not_found", f"workflow version {digest} has not been uploaded")
    return b"".join(found.segments)


def log_entry(entry: log.Entry) -> LogEntry:
    return LogEntry(index=entry.position - 1, line=entry.line.decode(errors="replace"))


class Log:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._ledger, self._team = caller, caller.ledger, caller.team

    def _covering(self, size: int = 0) -> Checkpoint:
        if not self._caller.plane.size():
            raise BadInputError(
                "team_not_found", f"there is no log of team {self._team} here; is EVALLEDGER_SERVER set?"
            )
        if (checkpoint := self._ledger.checkpointer.reach(self._team)).size < size:
            raise BadInputError("out_of_range", f"the log has only {checkpoint.size:,} events")
        return checkpoint

    def checkpoint(self) -> str:
        return self._covering().note

    def entries(self, *, limit: int = MAX_PAGE_ITEMS, cursor: str | None = None) -> Page[LogEntry]:
        """The cursor is an index. Whatever the database holds is passed on, for the auditor to judge."""
        start = int(cursor or 0)
        with self._ledger.database.reading() as sql:
            entries, size = log.entries_after(sql, self._team, start, limit), log.size(sql, self._team)
        items = list(map(log_entry, entries))
        return Page(items=items, next=str(entries[-1].position) if entries and entries[-1].position < size else None)

    def inclusion_proof(self, index: int) -> str:
        return self._ledger.checkpointer.inclusion(self._team, index, self._covering(index + 1)).text

    def consistency_proof(self, old_size: int, new_size: int) -> ConsistencyProof:
        if not 0 < old_size <= new_size:
            raise BadInputError("out_of_range", "the old size must be at least 1, and at most the new one")
        self._covering(new_size)
        hashes = self._ledger.checkpointer.consistency(self._team, old_size, new_size)
        return ConsistencyProof(hashes=[b64encode(node).decode() for node in hashes])

    def workflow(self, digest: str) -> bytes:
        return workflow_document(self._caller, digest)

    def trust(self) -> TrustFile:
        checkpoint = self._covering()
        entries = log.stream_entries(self._ledger.database, self._team, KEYS_STREAM)
        lines = [entry.line.decode(errors="replace") for entry in entries if entry.position <= checkpoint.size]
        if not lines:
            raise log.damaged(0)
        return TrustFile(format=2, team=self._team, keys=lines, checkpoint=checkpoint.note)

    def keys(self) -> LedgerKeys:
        held = self._caller.plane.history().keys
        if not (held.origin and held.control_key and held.log_key and held.recovery_key):
            raise log.damaged(0)
        return LedgerKeys(
            origin=held.origin,
            control_key=key_id(held.control_key),
            log_key=key_id(held.log_key),
            recovery_key=key_id(held.recovery_key),
            verifier_key=verifier_key(held.origin, held.log_key),
        )

    def rotate(
        self, role: RotatingKey, *, idempotency_key: str | None = None, recovery: Signer | None = None
    ) -> LedgerKeys:
        name = f"{role}-{self._team}-{self._caller.new_id('key', idempotency_key)[:16]}"
        written = keys.rotate(self._caller.plane, role, lambda: self._ledger.keys.signer(name).public_key, recovery)
        self._caller.wrote(written)
        return self.keys()

    def rebuild(self) -> LogPosition:
        streams.rebuild(self._ledger.database, self._team)
        self._caller.position = self._ledger.projector.rebuild(self._team)
        return LogPosition(position=self._caller.position)
