"""Gives a team's log, checkpoints and proofs to an auditor, and rotates the ledger's own keys."""

from base64 import b64encode
from collections.abc import Collection
from datetime import datetime

from evalledger_api.operations import log_search
from evalledger_api.operations.dates import range_of
from evalledger_api.operations.handler import Handler, log_entry, stored_definition
from evalledger_ingestion.admission import streams
from evalledger_ingestion.control import hosts, keys
from evalledger_ingestion.store import log
from evalledger_ingestion.tree_repair import rebuild_tree
from evalledger_kernel.events.keyring import KEYS_STREAM
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_kernel.events.mentions import Mention
from evalledger_kernel.log.checkpoint import Checkpoint, verifier_key
from evalledger_kernel.paging import page_of
from evalledger_projections import checksums, event_index
from evalledger_schemas.access import LedgerKeys
from evalledger_schemas.api import ConsistencyProof, LogEntry, LogPosition, Page
from evalledger_schemas.base import RotatingKey
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.checksums import StoredTables
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.log_search import LoggedEvent
from evalledger_schemas.operations.log import LogApi
from evalledger_schemas.permissions import SEE_RUNS

# This many of the largest events are 8 MiB.
_MOST_EVENTS_FOUND = 128


class LogHandler(Handler):
    group = LogApi

    def _checkpoint(self, size: int = 0) -> Checkpoint:
        """Returns a checkpoint of the whole log, which must have at least `size` events."""
        if not self._writer.size():
            raise BadInputError(
                "team_not_found", f"there is no log of team {self._team} here; is EVALLEDGER_SERVER set?"
            )
        checkpoint = self._ledger.checkpointer.catch_up(self._team)
        if checkpoint.size < size:
            raise BadInputError("out_of_range", f"the log has only {checkpoint.size:,} events")
        return checkpoint

    def checkpoint(self) -> str:
        return self._checkpoint().note

    def entries(self, *, limit: int, cursor: str | None) -> Page[LogEntry]:
        """Passes on whatever the database holds, unchecked, for the auditor to judge."""
        start = int(cursor or 0)
        with self._database.autocommit() as sql:
            entries, size = log.entries_after(sql, self._team, start, limit), log.size(sql, self._team)
        items = list(map(log_entry, entries))
        return Page(items=items, next=str(entries[-1].position) if entries and entries[-1].position < size else None)

    def _names(self, mentions: Collection[Mention]) -> dict[Mention, str]:
        """Returns the names of the team's host keys, and of these runs for a caller who may see runs."""
        names: dict[Mention, str] = {("host", host): name for host, name in hosts.names(self._writer).items()}
        if self._may(SEE_RUNS):
            named = self._query(event_index.run_names, [run for kind, run in mentions if kind == "run"])
            names |= {("run", run): name for run, name in named.items()}
        return names

    def search(
        self,
        *,
        actor: str | None,
        type: str | None,
        object: str | None,
        since: str | None,
        until: str | None,
        limit: int,
        cursor: str | None,
    ) -> Page[LoggedEvent]:
        start, end = range_of(since, until, datetime.fromisoformat(self._ledger.clock()))
        self._catch_up()
        wanted = event_index.EventFilter(
            actor=actor and actor.strip(),
            type=type and log_search.event_type(type),
            object=object and self._query(log_search.object_id, object),
            start=start,
            end=end,
        )
        limit = min(limit, _MOST_EVENTS_FOUND)
        found = self._query(event_index.search, wanted, int(cursor) + 1 if cursor else None, limit + 1)
        page = page_of([(str(one.position - 1), (one, log_search.mentions_in(one))) for one in found], limit)
        names = self._names({mention for _, mentions in page.items for mention in mentions})
        return Page(items=[log_search.logged_event(*item, names) for item in page.items], next=page.next)

    def inclusion_proof(self, index: int) -> str:
        return self._ledger.checkpointer.inclusion(self._team, index, self._checkpoint(index + 1)).text

    def consistency_proof(self, old_size: int, new_size: int) -> ConsistencyProof:
        if not 0 < old_size <= new_size:
            raise BadInputError("out_of_range", "the old size must be at least 1, and at most the new one")
        self._checkpoint(new_size)
        hashes = self._ledger.checkpointer.consistency(self._team, old_size, new_size)
        return ConsistencyProof(hashes=[b64encode(node).decode() for node in hashes])

    def workflow(self, digest: str) -> bytes:
        return stored_definition(self._caller, digest)

    def checksums(self, salt: str) -> StoredTables:
        """Takes the tables as they are. It brings none up to date, since that could write over an edit."""
        with self._database.snapshot() as sql:
            return checksums.stored_tables(sql, self._team, salt)

    def trust(self) -> TrustFile:
        checkpoint = self._checkpoint()
        entries = log.stream_entries(self._database, self._team, KEYS_STREAM)
        lines = [entry.line.decode(errors="replace") for entry in entries if entry.position <= checkpoint.size]
        if not lines:
            raise log.damage_error(0)
        return TrustFile(format=2, team=self._team, keys=lines, checkpoint=checkpoint.note)

    def keys(self) -> LedgerKeys:
        held = self._keyring()
        if not (held.origin and held.control_key and held.log_key and held.recovery_key):
            raise log.damage_error(0)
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
        """Rotates a key. Only the operator, at the ledger's own machine, can give the `recovery` key to sign that."""
        name = f"{role}-{self._team}-{self._caller.new_id('key', idempotency_key)[:16]}"
        written = keys.rotate(self._writer, role, lambda: self._ledger.keys.signer(name).public_key, recovery)
        self._caller.note_write(written)
        return self.keys()

    def rebuild(self) -> LogPosition:
        rebuild_tree(self._database, self._team)
        streams.rebuild(self._database, self._team)
        self._caller.position = self._ledger.projector.rebuild(self._team)
        return LogPosition(position=self._caller.position)
