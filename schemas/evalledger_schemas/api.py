"""General documents of the HTTP API: pages, problems, requests for runs, log entries and workers' claims."""

from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field, StringConstraints

from evalledger_schemas.base import Count, Digest, Document, HostScope, KeyId, Name, RunId, Team, omitted_if_none
from evalledger_schemas.control import RunRequested
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.events import Receipt
from evalledger_schemas.rows import Row, SavedAnswer
from evalledger_schemas.source import Source

MAX_PAGE_ITEMS = 1_000
MAX_HOST_TOKEN_SECONDS = 300
# The sizes that a host and the internal listener must agree on.
MAX_BATCH_EVENTS = 1_000
MAX_BATCH_BYTES = 8 << 20
# One upload of protected documents, spans or connectors' reports.
MAX_HOST_UPLOAD_BYTES = 16 << 20
MAX_WORKFLOW_BYTES = 32 << 20

Item = TypeVar("Item")
ErrorKind = Literal["bad_input", "not_authorised", "verification_failed", "refused", "unavailable"]
LeaseId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


class Page(Document, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    next: str | None = Field(description="The cursor of the next page; null on the last.")


class Problem(Document):
    """An error, in the form of RFC 9457. `code` is stable, and the wording of `detail` is not."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    kind: ErrorKind
    line: int | None = Field(description="The refused event's line, from 1.")


class Discovery(Document):
    ingest_url: str = Field(description="The internal listener, for hosts.")


class ResolvedWorkflow(Document):
    """The digests of an uploaded workflow version and of its parts."""

    workflow: str
    suite: str
    subject: str | None
    policy: str
    missing: list[str] = Field(description="The digests of the files that must be uploaded before it can run.")


class RunRequest(Document):
    """A request for a worker to run an uploaded workflow version."""

    workflow: Digest
    name: Name
    subject_name: Name | None = None
    baseline: RunId | None = Field(default=None, description="In place of the gate's own.")
    plan: GradingPlan | None = Field(
        default=None, description="In place of the workflow's own. The run is then of a new version, and a new suite."
    )
    source: Source | None = omitted_if_none("The commit that the files came from. It is recorded as asserted.")


class Accepted(Document):
    """The answer to a request that changes a run."""

    run_id: str
    position: int = Field(description="A read that has reached this position sees the change.")
    repeated: bool = Field(description="Whether it had been done before, so that nothing changed.")


class GradedScore(Document):
    """The score that a grading pass gave one row. Where there is no `value`, `state` says why."""

    name: str
    state: str
    value: str | None
    passed: bool | None


class RowView(Document):
    """One row of a run, with its answer if that was asked for. If it cannot be given, `unavailable` says why."""

    row: Row
    answer: SavedAnswer | None = None
    unavailable: str | None = None
    traces: list[str] = Field(default=[], description="Those that the gateway tied to it; given with one answer.")
    graded: list[GradedScore] = Field(default=[], description="Given where a grading pass was named.")


class LogEntry(Document):
    """One signed event, with its index in the team's log."""

    index: int
    line: str


class ConsistencyProof(Document):
    """A Merkle proof that one size of the log extends another."""

    hashes: list[str] = Field(description="In base64, in the order of RFC 6962.")


class LogPosition(Document):
    position: int


class Audience(Document):
    audience: str = Field(description="The `aud` of a host's token.")


class HostClaims(Document):
    """The claims of a host's JWT: its key's id, its team, the log's origin, and when it expires."""

    iss: KeyId
    sub: Team
    aud: str
    exp: Count


class EarlierImport(Document):
    run: RunId | None


class Enrolment(Document):
    scope: HostScope


class Receipts(Document):
    receipts: list[Receipt]


class ClaimRequest(Document):
    """A worker's request for a run to make.

    The worker makes up `lease`, so that asking again after a lost answer gives the same run.
    """

    lease: LeaseId
    can_execute: bool = Field(description="False from a worker that only reads imported files.")
    run: RunId | None = Field(default=None, description="Take this run or none.")


class Claim(Document):
    """A run that has been assigned to a worker."""

    run: RunId
    workflow: Digest
    request: RunRequested


class Claimed(Document):
    claim: Claim | None


class Lease(Document):
    """Whether a host still holds its work, and whether it has been asked to stop."""

    held: bool
    cancel_requested: bool
