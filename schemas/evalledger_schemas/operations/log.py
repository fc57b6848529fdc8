"""Declares the operations on a team's log, its checkpoints and proofs, and the ledger's own keys."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.access import KeyRotation, LedgerKeys
from evalledger_schemas.api import MAX_PAGE_ITEMS, ConsistencyProof, LogEntry, LogPosition, Page
from evalledger_schemas.base import Count, Digest, Ordinal, RotatingKey
from evalledger_schemas.bundle import TrustFile
from evalledger_schemas.checksums import Salt, StoredTables
from evalledger_schemas.log_search import LoggedEvent
from evalledger_schemas.operations.declaration import ApiGroup, ObjectKind, operation
from evalledger_schemas.operations.parameters import IdempotencyKey, Limit, NumberCursor
from evalledger_schemas.permissions import ADMINISTER, READ_LOG

_Text = Annotated[str | None, Field(max_length=128, pattern=r"^[^\x00]*$")]
_Actor = Annotated[_Text, Field(description="A principal's id, a host key's id, `operator` or `ledger`.")]
_Type = Annotated[_Text, Field(description="An event's type, such as `proposal.approved`.")]
_Object = Annotated[
    _Text, Field(description="An id or a unique prefix of one, or the name of a gate, evaluator, score or role.")
]
_When = Annotated[_Text, Field(description="A day or a time in UTC, all of which is included, or such as `7d`.")]


class LogApi(ApiGroup):
    """Reads a team's log as the ledger gives it, unchecked. `evalledger audit` checks it."""

    @operation("get_checkpoint", "GET", "/api/v1/log/checkpoint", needs=READ_LOG, media_type="text/plain")
    def checkpoint(self) -> str:
        """Returns a C2SP checkpoint that covers every event acknowledged before the request."""

    @operation("list_entries", "GET", "/api/v1/log/entries", needs=READ_LOG)
    def entries(self, *, limit: Limit = MAX_PAGE_ITEMS, cursor: NumberCursor = None) -> Page[LogEntry]:
        """Lists the log's events in order. Any index serves as a cursor. A page ends early at 8 MiB."""

    @operation("search_log", "GET", "/api/v1/log/events", needs=READ_LOG)
    def search(
        self,
        *,
        actor: _Actor = None,
        type: _Type = None,
        object: _Object = None,
        since: _When = None,
        until: _When = None,
        limit: Limit = 100,
        cursor: NumberCursor = None,
    ) -> Page[LoggedEvent]:
        """Lists the events that match every filter, newest first, with who caused each and what it is about.

        Any index serves as a cursor, for the events before it. A page has at most 128 events.
        """

    @operation(
        "get_inclusion_proof", "GET", "/api/v1/log/entries/{index}/proof", needs=READ_LOG, media_type="text/plain"
    )
    def inclusion_proof(self, index: Count) -> str:
        """Returns a C2SP tlog-proof that an event is in the log, under the latest checkpoint."""

    @operation("get_consistency_proof", "GET", "/api/v1/log/consistency", needs=READ_LOG)
    def consistency_proof(
        self, old_size: Annotated[Ordinal, Field(alias="old")], new_size: Annotated[Ordinal, Field(alias="new")]
    ) -> ConsistencyProof:
        """Returns a proof that the log at the new size extends the log at the old size."""

    @operation(
        "get_workflow_bytes", "GET", "/api/v1/log/workflows/{digest}", needs=READ_LOG, media_type="application/json"
    )
    def workflow(self, digest: Annotated[Digest, ObjectKind("workflow")]) -> bytes:
        """Returns the exact bytes of a workflow version, which are needed to replay its decisions."""

    @operation("get_checksums", "GET", "/api/v1/log/checksums", needs=READ_LOG, timeout_seconds=86_400)
    def checksums(self, salt: Annotated[Salt, Field(description="32 random hex digits.")]) -> StoredTables:
        """Returns a checksum of each table that follows from the log, all taken at one moment."""

    @operation("get_trust_file", "GET", "/api/v1/log/trust", needs=READ_LOG)
    def trust(self) -> TrustFile:
        """Returns the history of the team's keys, with which its bundles can be verified offline."""

    @operation("get_ledger_keys", "GET", "/api/v1/log/keys", needs=READ_LOG)
    def keys(self) -> LedgerKeys:
        """Returns the ids of the control, log and recovery keys that are in use."""

    @operation("rotate_ledger_key", "POST", "/api/v1/log/keys/rotate", needs=ADMINISTER, body=KeyRotation)
    def rotate(self, role: RotatingKey, *, idempotency_key: IdempotencyKey = None) -> LedgerKeys:
        """Makes a new control or log key for this team. The outgoing key signs the handover."""

    @operation("rebuild", "POST", "/api/v1/log/rebuild", needs=ADMINISTER, timeout_seconds=86_400)
    def rebuild(self) -> LogPosition:
        """Rebuilds the team's projections, streams' states, queue and Merkle tree from its log."""
