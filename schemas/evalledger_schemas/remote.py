"""The messages between a host and a remote runner. Each request and each response is signed."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from evalledger_schemas.base import Code, Count, Digest, Document, KeyId, Ordinal, RunId, Team
from evalledger_schemas.events import AttemptStatus
from evalledger_schemas.rows import InstalledPackages

Nonce = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


class AttemptRequest(Document):
    """Starts an attempt, or asks how it is going. An honest retry has a new nonce and the same idempotency key."""

    team: Team
    runner: KeyId
    run: RunId
    attempt: Ordinal
    workflow: Digest
    nonce: Nonce
    idempotency_key: Nonce
    expires: Count = Field(description="In seconds since 1970.")
    cancel: bool


class AttemptResponse(Document):
    """A remote runner's answer to one request."""

    request: Digest
    state: Literal["suite_needed", "running", "done"]
    result: Digest | None = Field(description="Of the archive that comes with `done`.")


class FailureReport(Document):
    """Why an attempt did not succeed."""

    status: AttemptStatus
    cause: Code | None
    explanation: str


class AttemptOutcome(Document):
    """How a remote attempt ended. It is the first file of the archive that comes with `done`.

    The host reads the result files itself, and gives the attempt its status.
    """

    seen: FailureReport | None = Field(description="A signal, a limit, or a fault at the gateway.")
    from_exit: FailureReport | None
    exit_code: Count | None
    duration_ms: Count | None
    installed: InstalledPackages | None
