"""What readers are shown of a run. Null means unknown, never zero."""

from typing import Literal

from evalledger_schemas.base import DecimalText, Document, Framework, Isolation, Origin, Verdict
from evalledger_schemas.events import AttemptStatus, Reason

RunStatus = AttemptStatus | Literal["running", "abandoned"]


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
    host: str
    started_at: str
    sealed: bool
    status: RunStatus
    cause: str | None
    origin: Origin
    isolation: Isolation | None
    counts: Counts
    cost: Cost
    gate: GateView
