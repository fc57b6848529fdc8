"""What readers are shown of a run. Null means unknown, never zero."""

from typing import Literal

from pydantic import Field

from evalledger_schemas.base import DecimalText, Document, Framework, Isolation, Origin, SubjectMode, Verdict
from evalledger_schemas.events import AttemptStatus, Reason

RunStatus = AttemptStatus | Literal["queued", "running", "abandoned"]


class Counts(Document):
    planned: int | None
    passed: int
    failed: int
    errored: int
    unscored: int
    missing: int | None


class Cost(Document):
    """The sum of the known prices, and how much of the work they cover."""

    known_usd: DecimalText
    coverage: Literal["complete", "partial", "unknown"]


class Metered(Document):
    """What passed through the gateway. The tokens are those that upstreams reported."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class GateView(Document):
    verdict: Verdict
    reasons: list[Reason]


class RunView(Document):
    run_id: str
    team: str
    name: str
    framework: Framework
    workflow: str
    suite: str
    subject: str | None
    policy: str
    host: str | None = Field(description="Null until a worker has claimed the run.")
    started_at: str
    sealed: bool
    status: RunStatus
    cause: str | None
    origin: Origin
    isolation: Isolation | None
    counts: Counts
    cost: Cost
    gate: GateView
    attempts: int
    managed: bool = Field(description="Whether a client requested it and a worker made it.")
    requested_by: str | None
    parent: str | None = Field(description="The run that this one retries.")
    cancel_requested: bool
    tainted: bool = Field(description="Whether it has an event of a revoked key. Its verdict is then inconclusive.")
    erased: bool
    position: int | None = Field(description="Of its last event in the team's log; null outside a log.")
    subject_mode: SubjectMode | None = None
    remote_runner: str | None = Field(default=None, description="The key of the one that made the last attempt.")
    metered: Metered | None = Field(default=None, description="Null if nothing passed through the gateway.")
    baseline: str | None = Field(default=None, description="The one that its own decision read.")
    selected_pass: str | None = None
    decision: str | None = Field(default=None, description="The last later decision. `gate` stays the run's own.")

    @property
    def closed(self) -> bool:
        return self.sealed or self.status == "abandoned"
