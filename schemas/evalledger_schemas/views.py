"""What readers are shown of a run. Null means unknown, never zero."""

from typing import Literal

from pydantic import Field

from evalledger_schemas.base import (
    DecimalText,
    Document,
    Framework,
    Isolation,
    Origin,
    SubjectMode,
    Verdict,
    omitted_if_none,
)
from evalledger_schemas.events import AttemptStatus, Figure, Reason
from evalledger_schemas.quarantine import AppliedQuarantine
from evalledger_schemas.source import Source

RunStatus = AttemptStatus | Literal["queued", "running", "abandoned"]


class Counts(Document):
    """How many of a run's rows had each outcome. `planned` and `missing` are null if the plan is unknown."""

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


class MeteredUsage(Document):
    """The calls that went through the gateway, and the tokens that their providers reported."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class GateView(Document):
    """A verdict, with its reasons."""

    verdict: Verdict
    reasons: list[Reason]
    figures: list[Figure] | None = omitted_if_none("Each variant's, where the run has several.")
    quarantine: AppliedQuarantine | None = omitted_if_none("Present where the policy has a quarantine.")


class VariantCounts(Document):
    """How the rows of one variant came out."""

    variant: str
    row: int = Field(description="Its first row, whose saved answer has the variant's label.")
    passed: int = 0
    failed: int = 0
    errored: int = 0
    unscored: int = 0


class RunView(Document):
    """A run, with its current verdict. `gate`, `policy`, `baseline` and `decidedPass` are its latest decision's."""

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
    metered: MeteredUsage | None = Field(default=None, description="Null if nothing passed through the gateway.")
    baseline: str | None = None
    selected_pass: str | None = Field(default=None, description="The grading pass that the next decision will read.")
    decided_pass: str | None = Field(default=None, description="The grading pass that the latest decision read.")
    decision: str | None = Field(default=None, description="The latest decision, unless that is the run's own.")
    deciding: bool = Field(default=False, description="Whether a decision has been asked for, and is not yet made.")
    variants: list[VariantCounts] = Field(default=[], description="Empty unless the run has several.")
    source: Source | None = Field(default=None, description="Null where no commit is known.")

    @property
    def closed(self) -> bool:
        return self.sealed or self.status == "abandoned"

    @property
    def settled(self) -> bool:
        """Says whether the run has closed and awaits no decision, so that `gate` is its verdict."""
        return self.closed and not self.deciding
