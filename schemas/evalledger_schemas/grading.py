"""Grading as the API takes and gives it.

Only `Inspection`, `SavedEvaluator`, `SampledValue` and tools' schemas hold content.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from evalledger_schemas.api import GradedScore, LeaseId, RowView
from evalledger_schemas.base import (
    Code,
    Count,
    DecimalText,
    Digest,
    Document,
    Ordinal,
    RunId,
    ToolId,
    Usd,
    WorkId,
    omitted_if_none,
)
from evalledger_schemas.evaluators import Evaluator, EvaluatorId, GradingPlan, ToolRules
from evalledger_schemas.events import StreamHead
from evalledger_schemas.evidence import Evidence, Measurement, Span
from evalledger_schemas.passes import (
    MAX_SAMPLE_ROWS,
    Capture,
    CaptureScope,
    Ending,
    EvaluatorVersion,
    ExecutionEnded,
    PaidOutcome,
    RegisteredTool,
    Stage,
)
from evalledger_schemas.policy import Policy
from evalledger_schemas.retention import Retention
from evalledger_schemas.views import Cost, GateView

ExecutionState = Ending | Literal["pending", "running", "waiting"]
WorkStatus = Literal["queued", "running", "completed", "cancelled", "abandoned"]
CheckName = Literal["registration", "schema", "capture", "content_authority", "funding", "evidence", "gate_score"]
CostKind = Literal["generation", "enrichment", "grading", "sample"]


class SavedEvaluator(Document):
    """One version of an evaluator, with its configuration."""

    saved: EvaluatorVersion
    evaluator: Evaluator


class SavedEvaluators(Document):
    """The version that each saved evaluator now has."""

    saved: list[EvaluatorVersion]
    new: list[str] = Field(description="The ids that got a new version.")


class Funds(Document):
    """What a team's grading may spend, and has spent.

    `spentUsd` covers the team's whole history, and includes what is reserved for calls under way.
    """

    limit_usd: DecimalText | None = None
    allow_unpriced: bool = False
    spent_usd: DecimalText = "0"


class GradingSettings(Document):
    """A team's settings for grading. `allowance` is null until it is first set."""

    tools: dict[str, RegisteredTool] = Field(default={})
    models: list[str] = Field(default=[])
    default_capture: Capture | None = Field(default=None, description="Null until a configuration is recorded.")
    capture: dict[CaptureScope, Capture | None] = Field(default={}, description="Overrides.")
    allowance: list[str] | None = None
    identity: list[str] = Field(default=[])
    denied: list[str] = Field(default=[])
    rules: Digest | None = None
    retention: Retention = Field(default_factory=Retention)

    @property
    def team_capture(self) -> Capture:
        return self.capture.get("team") or self.default_capture or "off"

    @property
    def execution_capture(self) -> Capture:
        return self.capture.get("execution") or self.team_capture


class AllowanceChange(Document):
    """Tools to add to, and withdraw from, those that evaluators may call."""

    allow: list[ToolId] = Field(default=[])
    withdraw: list[ToolId] = Field(default=[])


class CaptureChange(Document):
    scope: CaptureScope = "team"
    capture: Capture | None = Field(description="Null removes the override.")


class FundsChange(Document):
    limit_usd: Usd | None
    allow_unpriced: bool = False


class ReportedTool(Document):
    schema_hash: Digest
    input_schema: dict[str, Any]
    description: str | None


class ConnectorReport(Document):
    """What a host last found at a connector, or has for a model. `name` is the connector's, or `model:<name>`."""

    name: Annotated[str, Field(max_length=128, pattern=r"^[!-~]+$")]
    problem: Code | None
    tools: dict[str, ReportedTool] = Field(default={})
    priced: bool = False
    time: str


class ConnectorReports(Document):
    reports: list[ConnectorReport] = Field(max_length=200)


class ReadinessCheck(Document):
    """The result of one readiness check, of one evaluator or of the whole plan."""

    check: CheckName
    evaluator_id: str | None = Field(description="Null for `gate_score`, which is of the whole plan.")
    ok: bool
    code: str | None
    remedy: str | None


class Readiness(Document):
    """Whether a grading plan could run now."""

    ready: bool
    plan_hash: Digest
    checks: list[ReadinessCheck]
    unchecked: list[str] = Field(default=[], description="What could not be checked, in words.")


class PassRequest(Document):
    """A request to grade every answer of a run."""

    plan: GradingPlan
    carry_over: WorkId | None = Field(default=None, description="Keep what this pass finished without an error.")


class SampleRequest(Document):
    """A request to try a grading plan on chosen answers."""

    plan: GradingPlan
    rows: list[Count] = Field(min_length=1, max_length=MAX_SAMPLE_ROWS, description="Each row's `index`.")


class DecisionRequest(Document):
    """A request to decide a sealed run again."""

    policy: Policy | None = Field(default=None, description="The latest decision's, unless given.")
    baseline: RunId | None = Field(
        default=None, description="The gate's own, unless one is given, or was given to the latest decision."
    )
    reuse: bool = Field(
        default=False, description="Answer with the latest decision, if a new one would read exactly the same."
    )


class Adjustment(Document):
    """The corrected cost of one call."""

    row: Count
    evaluator_id: EvaluatorId
    call: Ordinal = 1
    cost_usd: Usd


class PassCounts(Document):
    """How many executions are in each state."""

    planned: int
    pending: int
    running: int
    waiting: int = Field(description="For their evidence.")
    scored: int
    abstained: int
    not_applicable: int
    errored: int
    cancelled: int


class StageView(Stage):
    """One evaluator of a grading pass, with its counts and its cost."""

    counts: PassCounts
    passed: int
    failed: int
    errors: dict[str, int] = Field(description="By code.")
    cost: Cost


class PassView(Document):
    """A grading pass or a sample, with its counts and its cost."""

    pass_id: str
    run_id: str
    sample: bool
    status: WorkStatus
    selected: bool
    tainted: bool
    plan_hash: str
    carried_from: str | None
    started_at: str
    requested_by: str | None
    stages: list[StageView]
    counts: PassCounts
    coverage: DecimalText | None = Field(description="Scored over planned; null if nothing was planned.")
    cost: Cost

    @property
    def closed(self) -> bool:
        return self.status not in ("queued", "running")


class DecisionView(Document):
    """One decision of a run, whether made or awaited."""

    decision_id: str
    run_id: str
    status: WorkStatus
    policy: str
    pass_id: str | None
    baseline: str | None
    requested_by: str | None
    time: str = Field(description="When it was asked for or, for a run's own decision, made.")
    gate: GateView

    @property
    def closed(self) -> bool:
        return self.status not in ("queued", "running")


class AdjustmentView(Document):
    cost_usd: str
    previous_usd: str | None
    by: str | None
    time: str


class CallView(Document):
    """One paid call of an execution. `costUsd` is after any adjustments, and null where it is unknown."""

    call: int
    trace_id: str
    span_id: str
    started_at: str
    reserved_usd: str | None
    cost_usd: str | None
    duration_ms: int | None = None
    outcome: PaidOutcome | None = None
    code: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    adjustments: list[AdjustmentView] = Field(default=[])


class SampledValue(Document):
    """What an evaluator gave an answer in a sample. The log does not have it, so no gate can read it."""

    value: DecimalText
    category: str | None = Field(description="The value's label, if the score is categorical.")
    passed: bool = Field(description="Whether it would pass.")


class ExecutionView(Document):
    """One evaluator's grading of one row."""

    pass_id: str
    row: int
    evaluator: EvaluatorVersion
    state: ExecutionState
    code: str | None
    value: str | None
    passed: bool | None
    carried: bool
    evidence: str | None = Field(description="The hash of its frozen evidence.")
    calls: list[CallView]
    cost: Cost
    sampled: SampledValue | None = omitted_if_none("A sample's value, for a caller who may inspect the execution.")

    @property
    def graded_score(self) -> GradedScore:
        name = self.evaluator.score.name
        return GradedScore(name=name, state=self.code or self.state, value=self.value, passed=self.passed)


class Inspection(Document):
    """An execution's content, once every source of it has been checked."""

    execution: ExecutionView
    measurement: Measurement | None
    message: str | None
    evidence: Evidence | None
    spans: list[Span]


class CostPart(Document):
    day: str
    kind: CostKind
    cost: Cost


class CostView(Document):
    """Spending by day and by kind of work. `total` is null where there is nothing to add up."""

    total: Cost | None
    kinds: dict[CostKind, Cost]
    parts: list[CostPart]


class RunCost(CostView):
    run_id: str
    selected_pass: str | None
    selected_pass_cost: Cost | None


class WorkClaimRequest(Document):
    """A worker's request for a grading pass or a decision to make."""

    lease: LeaseId
    work: WorkId | None = Field(default=None, description="Take this pass or decision, or none.")


class WorkClaim(Document):
    """A grading pass or a decision that has been assigned to a worker."""

    stream: str
    run: RunId
    workflow: Digest


class WorkClaimed(Document):
    claim: WorkClaim | None


class StreamState(Document):
    """The head and state of a stream. `state` is the kernel's, as JSON text, or null before the first event."""

    head: StreamHead | None
    state: str | None


class HostSettings(Document):
    """A team's grading settings and tool rules, as a host needs them."""

    head: Count
    settings: GradingSettings
    rules: ToolRules


class Stages(Document):
    stages: list[Stage]


class GradedRow(RowView):
    """A row as a host needs it for grading."""

    link: Digest | None = None
    carried: list[ExecutionEnded] = Field(
        default=[], description="What an earlier pass finished, under this one's stages."
    )


class EvidenceReceipt(Document):
    """The answer to a host that has stored protected content."""

    gone: list[str] = Field(description="The digests of those that were erased, or whose sources cannot be read.")


class EvidenceRequest(Document):
    """The protected documents that a host wants to read."""

    digests: list[Digest] = Field(max_length=200)


class EvidenceDocument(Document):
    """A protected document as JSON text, or why it cannot be read. A link comes with its spans."""

    text: str | None
    spans: list[str] = Field(default=[])
    reason: str | None
