"""Declares the operations of the internal listener, which are all that a host can ask of a ledger.

A host's key is its only credential, so none of these names a permission. Each is safe to repeat.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, BinaryIO

from pydantic import Field

from evalledger_schemas.api import (
    MAX_BATCH_BYTES,
    MAX_BATCH_EVENTS,
    MAX_HOST_UPLOAD_BYTES,
    MAX_WORKFLOW_BYTES,
    Audience,
    Claim,
    Claimed,
    ClaimRequest,
    EarlierImport,
    Enrolment,
    Lease,
    LeaseId,
    Page,
    Receipts,
)
from evalledger_schemas.base import MAX_SAFE_INTEGER, Digest, HostScope, RunId, Team
from evalledger_schemas.evaluators import MAX_STAGES, Evaluator, GradingPlan
from evalledger_schemas.events import Receipt, Stream, StreamHead
from evalledger_schemas.grading import (
    ConnectorReports,
    EvidenceDocument,
    EvidenceReceipt,
    EvidenceRequest,
    GradedRow,
    HostSettings,
    Stages,
    StreamState,
    WorkClaim,
    WorkClaimed,
    WorkClaimRequest,
)
from evalledger_schemas.operations.declaration import ApiGroup, BodyEncoding, Operation, operation
from evalledger_schemas.passes import Stage
from evalledger_schemas.releases import DecisionInputs

_RUN = "/ingest/v1/runs/{run}"
_LEASE = _RUN + "/leases/{lease}"
_WORK = "/ingest/v1/work/{stream}"
_JSON_LINES = "application/jsonl"


def _join_events(lines: Sequence[bytes]) -> bytes:
    return b"\n".join(lines) + b"\n"


def _split_events(body: bytes) -> list[bytes]:
    # One line past the limit is enough for admission to refuse the batch.
    return body.removesuffix(b"\n").split(b"\n", MAX_BATCH_EVENTS)


def _to_json(reports: ConnectorReports) -> bytes:
    return reports.model_dump_json().encode()


EVENT_LINES = BodyEncoding("a batch of events", _join_events, _split_events, _JSON_LINES)

HeldStream = Annotated[str, Field(pattern="^(run|pass|decision)/[0-9a-f]{32}$")]
DocumentLines = Annotated[Sequence[bytes], BodyEncoding("a document on each line", b"\n".join, bytes.splitlines)]
WorkflowBytes = Annotated[bytes, BodyEncoding("a workflow version", bytes, bytes)]
# Reports quote tools' own schemas, so the limits on the nesting and the numbers of our JSON do not apply.
ReportsBody = Annotated[
    ConnectorReports,
    BodyEncoding("a list of reports", _to_json, ConnectorReports.model_validate_json, "application/json"),
]

_operation = partial(operation, needs=())
# Giving one of these up would lose results that were paid for.
_persistent = partial(_operation, waits_for_storage=True)
# These are asked again soon anyway, so they wait for little.
_polled = partial(_operation, timeout_seconds=30, retry_seconds=2)
_heartbeat = partial(_operation, timeout_seconds=5, retry_seconds=0)


class AudienceApi(ApiGroup):
    """The one operation that takes no token, since a token cannot be made without its answer."""

    @_operation("audience", "GET", "/ingest/v1/audience", wrapped_in=Audience)
    def audience(self, team: Team) -> str:
        """Returns the `aud` claim of a host's token for that team."""


class HostGradingApi(ApiGroup):
    """What a host asks in order to capture calls, grade and decide. `stream` names open work that the host holds."""

    @_persistent("grading_settings", "GET", "/ingest/v1/settings")
    def settings(self) -> HostSettings:
        """Returns the team's settings and tool rules."""

    @_persistent("stages", "POST", "/ingest/v1/stages", wrapped_in=Stages)
    def stages(self, plan: GradingPlan) -> list[Stage]:
        """Resolves a grading plan to the exact versions of its evaluators."""

    @_persistent("standing", "GET", _WORK)
    def stream_state(self, stream: HeldStream) -> StreamState:
        """Returns the head and the state of a grading pass or a decision. Both are None before it has begun."""

    @_persistent("evaluator", "GET", _WORK + "/evaluators/{stage}")
    def evaluator(self, stream: HeldStream, stage: Annotated[int, Field(ge=0, lt=MAX_STAGES)]) -> Evaluator:
        """Returns the evaluator of one stage of a grading pass."""

    @_persistent("definition", "GET", _WORK + "/definitions/{digest}", media_type="application/json")
    def definition(self, stream: HeldStream, digest: Digest) -> bytes:
        """Returns the workflow version or the policy of requested work. For its own work, a host has them already."""

    @_operation("work_events", "GET", _WORK + "/events", media_type=_JSON_LINES)
    def stream_events(self, stream: HeldStream, other: Annotated[Stream, Field(alias="of")]) -> Iterator[bytes]:
        """Downloads the events of a run, a grading pass or a run's labels, if this work may read them."""

    @_persistent("work_inputs", "GET", _WORK + "/inputs", wrapped_in=DecisionInputs)
    def inputs(self, stream: HeldStream, baseline: RunId | None = None) -> list[StreamHead]:
        """Returns the heads of the other streams that the decision due in `stream` must read.

        A baseline that a client asked for takes the place of the host's own.
        """

    @_persistent("work_rows", "GET", _WORK + "/rows")
    def rows(self, stream: HeldStream, start: Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)]) -> Page[GradedRow]:
        """Returns a grading pass's rows and answers from the place `start` on. `next` is the place after the last."""

    @_persistent("keep", "POST", _WORK + "/evidence", max_body_bytes=MAX_HOST_UPLOAD_BYTES, wrapped_in=EvidenceReceipt)
    def store_evidence(self, stream: HeldStream, documents: DocumentLines) -> list[str]:
        """Stores protected documents, and returns the digests of those that were not taken."""

    @_operation(
        "deliver",
        "POST",
        _WORK + "/spans",
        max_body_bytes=MAX_HOST_UPLOAD_BYTES,
        wrapped_in=EvidenceReceipt,
        timeout_seconds=10,
        retry_seconds=0,
    )
    def store_spans(self, stream: HeldStream, spans: DocumentLines) -> list[str]:
        """Stores spans, and returns the digests of those that were not taken.

        It is tried once, since only its caller knows how long a span may wait.
        """

    @_persistent("withdraw", "POST", _WORK + "/reads", body=EvidenceRequest, wrapped_in=Page[EvidenceDocument])
    def read_evidence(self, stream: HeldStream, digests: Sequence[str]) -> list[EvidenceDocument]:
        """Returns protected documents of a grading pass's own run, or for each why it cannot be read."""


class HostApi(ApiGroup):
    """What a host asks in order to claim and record runs. What a call stores is durable once it returns."""

    @cached_property
    def grading(self) -> HostGradingApi:
        return HostGradingApi(self._send)

    def method_for(self, declared: Operation) -> Any:
        """Returns this object's method for a declared operation, of its own or of its `grading` group."""
        group = self.grading if declared.group is HostGradingApi else self
        return getattr(group, declared.function.__name__)

    @_operation("enrolment", "GET", "/ingest/v1/enrolment", wrapped_in=Enrolment)
    def scope(self) -> HostScope:
        """Returns the scope that the host's key is enrolled with. Raises unless the key may sign."""

    @_persistent("append", "POST", "/ingest/v1/events", max_body_bytes=MAX_BATCH_BYTES, wrapped_in=Receipts)
    def admit(self, lines: Annotated[Sequence[bytes], EVENT_LINES]) -> list[Receipt]:
        """Appends events that the host signed, and returns their receipts."""

    @_persistent("put_workflow", "POST", "/ingest/v1/workflows", status=204, max_body_bytes=MAX_WORKFLOW_BYTES)
    def put_workflow(self, document: WorkflowBytes) -> None:
        """Stores the exact bytes of a workflow version."""

    @_operation("put_content", "POST", _RUN + "/content", status=204)
    def put_archive(self, run: RunId, archive: Annotated[BinaryIO, Field(description="`files/<hex digest>`")]) -> None:
        """Stores the files of an archive as a run's content, before any event names them."""

    @_operation("earlier_import", "GET", "/ingest/v1/imports/{import_key}", wrapped_in=EarlierImport)
    def earlier_import(self, import_key: Digest) -> str | None:
        """Returns this host's own run of the same files and settings, if it is sealed or stopped while it graded."""

    @_polled("claim", "POST", "/ingest/v1/claims", wrapped_in=Claimed)
    def claim(self, asked: ClaimRequest) -> Claim | None:
        """Assigns the oldest waiting run to this worker."""

    @_polled("claim_work", "POST", "/ingest/v1/work/claims", wrapped_in=WorkClaimed)
    def claim_work(self, asked: WorkClaimRequest) -> WorkClaim | None:
        """Assigns a waiting grading pass or decision to this worker."""

    @_polled("report", "POST", "/ingest/v1/reports", status=204, max_body_bytes=MAX_HOST_UPLOAD_BYTES)
    def report(self, found: ReportsBody) -> None:
        """Stores which tools and models this worker can reach."""

    @_heartbeat("renew", "PUT", _LEASE)
    def renew(self, run: RunId, lease: LeaseId) -> Lease:
        """Renews a lease, and returns whether it is held and whether its work is to be cancelled."""

    @_heartbeat("release", "DELETE", _LEASE, status=204)
    def release(self, run: RunId, lease: LeaseId) -> None:
        """Gives a lease up, so that another host may take the work over at once."""

    @_operation("assigned_events", "GET", _RUN + "/events", media_type=_JSON_LINES)
    def events(self, run: RunId) -> Iterator[bytes]:
        """Downloads the events of an open run that this host records."""

    @_operation("assigned_suite", "GET", _RUN + "/suite", media_type="application/x-tar")
    def suite(self, run: RunId) -> Iterator[bytes]:
        """Downloads the workflow and the files of a requested run that is assigned to this host, as an archive."""

    @_operation("assigned_content", "GET", _RUN + "/content/{digest}", media_type="application/octet-stream")
    def content(self, run: RunId, digest: Digest) -> Iterator[bytes]:
        """Downloads one piece of content of a requested run that is assigned to this host."""

    # A recorder writes through these three. Over HTTP they are made of `admit`, `put_workflow` and `put_archive`.
    # In the ledger's own process they skip the batching and the archive.

    def append(self, lines: Sequence[bytes]) -> None:
        """Appends any number of signed events."""
        raise NotImplementedError

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        """Stores documents as the content of a run or of a workflow version."""
        raise NotImplementedError

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        """Stores a file as a run's content."""
        raise NotImplementedError
