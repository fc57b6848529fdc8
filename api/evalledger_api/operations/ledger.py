"""An open ledger in this process, with its database, content and keys; and the caller who is using it."""

import hmac
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from evalledger_ingestion.admission.batches import Admission
from evalledger_ingestion.admission.bundles import BundleChecker
from evalledger_ingestion.checkpoints import Checkpointer
from evalledger_ingestion.content.blob_store import BlobStore
from evalledger_ingestion.content.store import ContentStore
from evalledger_ingestion.control import reconciliation
from evalledger_ingestion.control.writer import ControlWriter, WriteResult
from evalledger_ingestion.evidence.store import EvidenceStore
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.permissions import require
from evalledger_projections.projector import Projector
from evalledger_schemas.base import Framework
from evalledger_schemas.passes import Stage
from evalledger_schemas.permissions import SEE_EVIDENCE

LEASE_SECONDS = 15


class KeyStore(Protocol):
    """Holds the ledger's private keys."""

    def signer(self, name: str) -> Signer:
        """Returns the key of that name, after making and saving it if there is none."""

    def holds(self, public_key: str) -> bool: ...

    def signer_of(self, public_key: str) -> Signer: ...

    def content_key(self) -> bytes: ...


@dataclass(eq=False, repr=False)
class Ledger:
    """All the parts of a ledger that this process has open, for every team.

    `reader_versions` are those with which workers are expected to read imported files.
    `check_bundle` verifies what is published, and `check_results` refuses an import that holds a credential. They are
    given from outside because they need the hosts' readers.
    `storage_limit` is the most bytes of content that each team may have.
    """

    database: Database
    content_folder: Path
    keys: KeyStore
    clock: Callable[[], str]
    reader_versions: Mapping[Framework, int]
    check_bundle: BundleChecker
    check_results: Callable[[BinaryIO], None]
    lease_seconds: float = LEASE_SECONDS
    bucket: BlobStore | None = None
    storage_limit: int | None = None

    def __post_init__(self) -> None:
        content_key = self.keys.content_key()
        self.content = ContentStore(self.database, self.content_folder, content_key, self.bucket, self.storage_limit)
        self.admission = Admission(self.database, self.content, self.clock)
        self.projector = Projector(self.database)
        self.checkpointer = Checkpointer(self.database, self.keys.signer_of)
        self._deriving_key = hmac.digest(content_key, b"evalledger derived ids", "sha256")

    def writer(self, team: str, by: str | None = None) -> ControlWriter:
        return ControlWriter(self.admission, team, self.keys.signer_of, self.clock, by)

    def evidence_store(self, team: str) -> EvidenceStore:
        return EvidenceStore(self.writer(team))

    def teams(self) -> list[str]:
        with self.database.autocommit() as sql:
            return log.teams(sql)

    def open_team(self, team: str) -> bool:
        """Starts a team's log. Returns False if it already exists.

        Each team has keys of its own, so that the theft of one affects one team.
        """
        writer = self.writer(team)
        if writer.history().keys.origin:
            return False
        suffix = "" if team == "default" else f"-{team}"
        control, log_key, recovery = (self.keys.signer(name + suffix) for name in ("control", "log", "recovery"))
        return writer.open_log(control, log_key.public_key, recovery.public_key)

    def signs_for(self, team: str) -> bool:
        """Says whether this process holds the team's control key."""
        return self.keys.holds(self.writer(team).history().keys.control_key or "")

    def reconcile_storage(self, team: str, erasing: bool = True) -> None:
        """Moves a team's content to this process's blob store, and repeats the erasures that a restore undid.

        It must run before the team's content is used. A team under another content key is left alone, since nothing of
        it can be read here.
        """
        writer = self.writer(team)
        origin = writer.history().keys.origin
        if not (origin and self.content.binding.has_key(team)):
            return
        is_ours = self.signs_for(team)
        if is_ours:
            self.content.binding.move_to_bucket(team, origin)
        if erasing:
            reconciliation.reconcile(writer, signing=is_ours)
        if is_ours:
            self.content.binding.require(team)
            self.content.remove_destroyed_files()

    def derive(self, *parts: str | int | None) -> str:
        """Returns 64 hex digits that only this ledger can work out, and that are the same for the same parts."""
        return hmac.digest(self._deriving_key, json.dumps(parts).encode(), "sha256").hex()


@dataclass
class ApiCaller:
    """Who is calling an operation, for which team, and with which permissions.

    `token` is the id of the token that it came with, and `position` is that of its last write to the log.
    """

    ledger: Ledger
    writer: ControlWriter
    permissions: frozenset[str]
    token: str | None = None
    position: int | None = None

    @property
    def team(self) -> str:
        return self.writer.team

    def note_write(self, written: WriteResult) -> WriteResult:
        """Remembers the position of a write, which a route sends as `Ledger-Position`."""
        self.position = written.position
        return written

    def require_evidence_access(self, stages: Sequence[Stage]) -> None:
        """Raises unless the caller may read the evidence that these stages work on."""
        if any(stage.evaluator.protected for stage in stages):
            require(self.permissions, SEE_EVIDENCE)

    def new_id(self, kind: str, idempotency_key: str | None) -> str:
        """Returns the id of a new object. A repeated request gets the same id, and so finds what it made before."""
        return self.ledger.derive(kind, self.team, self.writer.by, idempotency_key or secrets.token_hex(32))
