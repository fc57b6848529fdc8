"""The events of grading. The rules of `events` hold for them too.

A pass or a later decision is *work*: a client asks in `control/pass/<id>` or `control/decision/<id>`, and a host
answers in `pass/<id>` or `decision/<id>`. The pass that a workflow pins needs no request.
"""

from typing import Annotated, Literal

from pydantic import Field

from evalledger_schemas.base import (
    Code,
    Count,
    DecimalText,
    Digest,
    Document,
    KeyId,
    Name,
    Ordinal,
    PrincipalId,
    RunId,
    SpanId,
    ToolId,
    TraceId,
    Usd,
    WorkId,
)
from evalledger_schemas.control import ControlBody
from evalledger_schemas.evaluators import (
    MAX_STAGES,
    MAX_VERSION,
    EvaluatorId,
    EvaluatorKind,
    EvidenceFrom,
    Resource,
)
from evalledger_schemas.events import Body, StreamHead

MAX_SAMPLE_ROWS = 100

Capture = Literal["off", "metadata", "full"]
CaptureScope = Literal["team", "execution"]
Classification = Literal["data", "decision", "action"]
Disposition = Literal["scored", "abstained", "not_applicable"]
Ending = Disposition | Literal["errored", "cancelled"]
PaidOutcome = Literal["answered", "failed", "not_run", "unknown"]


class Scale(Document):
    """What a replay needs of a score definition."""

    name: Name
    min: DecimalText
    max: DecimalText
    pass_at: DecimalText
    pass_at_most: DecimalText


class EvaluatorVersion(Document):
    evaluator_id: EvaluatorId
    version: Annotated[Ordinal, Field(le=MAX_VERSION)]
    digest: Digest
    kind: EvaluatorKind
    score: Scale
    resource: Resource | None = Field(description="The tool or the model that it calls.")
    schema_hash: Digest | None
    protected: bool = Field(description="Whether it is a validator, or reads evidence.")


class Stage(Document):
    evaluator: EvaluatorVersion
    role: Literal["enrichment", "judge"]
    evidence_from: EvidenceFrom


class PassPlanned(Body):
    TYPE = "pass.planned"

    stages: list[Stage] = Field(min_length=1, max_length=MAX_STAGES)
    rows: Count
    sample: Annotated[list[Count], Field(max_length=MAX_SAMPLE_ROWS)] | None = Field(
        description="The rows of a sample, ascending. A sample gives no score."
    )
    carried_from: WorkId | None


class ExecutionBody(Body):
    """`row` is the row's `index`, and `stage` the evaluator's place in the plan."""

    row: Count
    stage: Count


class PaidCallBody(ExecutionBody):
    call: Ordinal
    resource: Resource
    reserved_usd: Usd | None = Field(description="A tool's fee, or the most that a model can cost; null with no price.")


class PaidCallStarted(PaidCallBody):
    """Its admission is the permit."""

    TYPE = "call.started"

    settings: Ordinal = Field(description="The head of `control/grading` under which the call is made.")
    trace: TraceId
    span: SpanId


class PaidCallFinished(PaidCallBody):
    TYPE = "call.finished"
    VERSION = 2

    outcome: PaidOutcome
    code: Code | None
    cost_usd: Usd | None
    input_tokens: Count | None
    output_tokens: Count | None
    duration_ms: Count | None
    result: Digest | None = Field(description="The saved capture, in the run's evidence.")


class EnrichmentPublished(ExecutionBody):
    TYPE = "enrichment.published"

    evidence: Digest


class Spent(Document):
    usd: DecimalText
    calls: Count
    unpriced: Count


class ExecutionEnded(ExecutionBody):
    TYPE = "execution.ended"

    state: Ending
    code: Code | None
    value: DecimalText | None
    result: Digest = Field(description="Its judgment or its error's words, in the run's evidence.")
    evidence: Digest | None
    carried: Spent | None = Field(description="If an earlier pass made it, what that paid for it.")


class PassCompleted(Body):
    """Seals the stream. In a cancelled pass, every execution that has not ended is cancelled."""

    TYPE = "pass.completed"

    status: Literal["completed", "cancelled"]


class PassRequested(ControlBody):
    TYPE = "pass.requested"

    plan: PassPlanned
    by: PrincipalId | None


class DecisionRequested(ControlBody):
    TYPE = "decision.requested"

    policy: Digest
    pass_id: WorkId | None = Field(description="The run's selected pass at that moment.")
    baseline: RunId | None = Field(description="In place of the gate's own.")
    by: PrincipalId | None


class WorkAssigned(ControlBody):
    TYPE = "work.assigned"

    host: KeyId
    head: StreamHead | None


class WorkCancelRequested(ControlBody):
    TYPE = "work.cancel_requested"

    by: PrincipalId | None


class WorkAbandoned(ControlBody):
    TYPE = "work.abandoned"

    cause: Code
    head: StreamHead | None


class CostAdjusted(ControlBody):
    """Replaces the cost of one call of a closed pass."""

    TYPE = "cost.adjusted"

    row: Count
    stage: Count
    call: Ordinal
    cost_usd: Usd
    previous_usd: Usd | None
    held_usd: Usd = Field(description="What the team's funds had counted for it.")
    by: PrincipalId | None


class PassSelected(ControlBody):
    """In the run's own control stream."""

    TYPE = "pass.selected"

    pass_id: WorkId
    by: PrincipalId | None


class TeamBody(ControlBody):
    """In a stream that concerns no run."""

    by: PrincipalId | None


class EvaluatorSaved(TeamBody):
    TYPE = "evaluator.saved"

    evaluator: EvaluatorVersion


class RegisteredTool(Document):
    schema_hash: Digest
    classification: Classification | None
    fee_usd: Usd | None


class ConfigRecorded(TeamBody):
    TYPE = "config.recorded"

    tools: dict[ToolId, RegisteredTool]
    models: list[Resource]
    capture: Capture


class AllowanceSet(TeamBody):
    TYPE = "allowance.set"

    tools: list[ToolId]


class IdentitySet(TeamBody):
    """What the team's evaluators may call. Only saving an evaluator sets it."""

    TYPE = "identity.set"

    resources: list[Resource]


class RulesSet(TeamBody):
    TYPE = "rules.set"

    denied: list[Resource]
    rules: Digest


class CaptureSet(TeamBody):
    TYPE = "capture.set"

    scope: CaptureScope
    capture: Capture | None


class FundsSet(TeamBody):
    TYPE = "funds.set"

    limit_usd: Usd | None
    allow_unpriced: bool


GRADING_BODIES: tuple[type[Body], ...] = (
    PassPlanned,
    PaidCallStarted,
    PaidCallFinished,
    EnrichmentPublished,
    ExecutionEnded,
    PassCompleted,
    PassRequested,
    DecisionRequested,
    WorkAssigned,
    WorkCancelRequested,
    WorkAbandoned,
    CostAdjusted,
    PassSelected,
    EvaluatorSaved,
    ConfigRecorded,
    AllowanceSet,
    IdentitySet,
    RulesSet,
    CaptureSet,
    FundsSet,
)
