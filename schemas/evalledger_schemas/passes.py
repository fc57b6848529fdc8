"""The events of grading passes, later decisions and grading settings. The rules of `events` hold for them too.

A grading pass or a later decision is *work*: a client asks in `control/pass/<id>` or `control/decision/<id>`, and a
host answers in `pass/<id>` or `decision/<id>`. The grading pass that a workflow pins needs no request.
"""

from decimal import Decimal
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
from evalledger_schemas.control import ControlBody, TeamBody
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
    """A score's range, and the part of it that passes. It is all that a replay needs of a score definition."""

    name: Name
    min: DecimalText
    max: DecimalText
    pass_at: DecimalText
    pass_at_most: DecimalText

    def contains(self, value: str) -> bool:
        return Decimal(self.min) <= Decimal(value) <= Decimal(self.max)

    def passes(self, value: str) -> bool:
        return Decimal(self.pass_at) <= Decimal(value) <= Decimal(self.pass_at_most)


class EvaluatorVersion(Document):
    """What the log records of one saved version of an evaluator."""

    evaluator_id: EvaluatorId
    version: Annotated[Ordinal, Field(le=MAX_VERSION)]
    digest: Digest
    kind: EvaluatorKind
    score: Scale
    resource: Resource | None = Field(description="The tool or the model that it calls.")
    schema_hash: Digest | None
    protected: bool = Field(description="Whether it is a validator, or reads evidence.")


class Stage(Document):
    """One evaluator in a grading plan, with where its evidence comes from."""

    evaluator: EvaluatorVersion
    role: Literal["enrichment", "judge"]
    evidence_from: EvidenceFrom


class PassPlanned(Body):
    """Opens a grading pass, with the evaluators that it applies to the run's rows."""

    TYPE = "pass.planned"

    stages: list[Stage] = Field(min_length=1, max_length=MAX_STAGES)
    rows: Count
    sample: Annotated[list[Count], Field(max_length=MAX_SAMPLE_ROWS)] | None = Field(
        description="The rows of a sample, ascending. A sample gives no score."
    )
    carried_from: WorkId | None


class ExecutionBody(Body):
    """The base of the events of one evaluator grading one row.

    `row` is the row's `index`, and `stage` the evaluator's place in the plan.
    """

    row: Count
    stage: Count


class PaidCallBody(ExecutionBody):
    """The base of the events of a call that an execution makes to a tool or a model."""

    call: Ordinal
    resource: Resource
    reserved_usd: Usd | None = Field(description="A tool's fee, or the most that a model can cost; null with no price.")


class PaidCallStarted(PaidCallBody):
    """Reserves funds for a call. The host may make the call only once this event is admitted."""

    TYPE = "call.started"

    settings: Ordinal = Field(description="The head of `control/grading` under which the call is made.")
    trace: TraceId
    span: SpanId


class PaidCallFinished(PaidCallBody):
    """Records how a paid call ended, and what it cost."""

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
    """Makes an enrichment's evidence available to the row's later stages."""

    TYPE = "enrichment.published"

    evidence: Digest


class Spent(Document):
    """The total of some paid calls. `unpriced` counts those with no known cost."""

    usd: DecimalText
    calls: Count
    unpriced: Count


class ExecutionEnded(ExecutionBody):
    """Records an execution's score, or why it has none."""

    TYPE = "execution.ended"

    state: Ending
    code: Code | None
    value: DecimalText | None
    result: Digest = Field(description="Its judgment or its error's words, in the run's evidence.")
    evidence: Digest | None
    carried: Spent | None = Field(description="If an earlier pass made it, what that paid for it.")


class PassCompleted(Body):
    """Seals a grading pass. If it is cancelled, so is every execution that has not ended."""

    TYPE = "pass.completed"

    status: Literal["completed", "cancelled"]


class PassRequested(ControlBody):
    """Queues a grading pass of a sealed run."""

    TYPE = "pass.requested"

    plan: PassPlanned
    by: PrincipalId | None


class DecisionRequested(ControlBody):
    """Queues a new decision on a sealed run."""

    TYPE = "decision.requested"

    policy: Digest
    pass_id: WorkId | None = Field(description="The run's selected pass at that moment.")
    baseline: RunId | None = Field(description="In place of the gate's own.")
    by: PrincipalId | None


class WorkAssigned(ControlBody):
    """Hands a grading pass or a decision to a host, which continues after `head`."""

    TYPE = "work.assigned"

    host: KeyId
    head: StreamHead | None


class WorkCancelRequested(ControlBody):
    """Asks the host of a grading pass or a decision to stop."""

    TYPE = "work.cancel_requested"

    by: PrincipalId | None


class WorkAbandoned(ControlBody):
    """Closes a grading pass or a decision that no host can finish."""

    TYPE = "work.abandoned"

    cause: Code
    head: StreamHead | None


class CostAdjusted(ControlBody):
    """Replaces the cost of one call of a closed grading pass."""

    TYPE = "cost.adjusted"

    row: Count
    stage: Count
    call: Ordinal
    cost_usd: Usd
    previous_usd: Usd | None
    held_usd: Usd = Field(description="What the team's funds had counted for it.")
    by: PrincipalId | None


class PassSelected(ControlBody):
    """Chooses the grading pass that the run's later decisions read. It is in the run's control stream."""

    TYPE = "pass.selected"

    pass_id: WorkId
    by: PrincipalId | None


class EvaluatorSaved(TeamBody):
    """Saves the next version of an evaluator."""

    TYPE = "evaluator.saved"

    evaluator: EvaluatorVersion


class RegisteredTool(Document):
    """A tool as the ledger's config.yaml registers it."""

    schema_hash: Digest
    classification: Classification | None
    fee_usd: Usd | None


class ConfigRecorded(TeamBody):
    """Records the tools, models and default capture of the ledger's config.yaml."""

    TYPE = "config.recorded"

    tools: dict[ToolId, RegisteredTool]
    models: list[Resource]
    capture: Capture


class AllowanceSet(TeamBody):
    """Replaces the list of tools that the team may use."""

    TYPE = "allowance.set"

    tools: list[ToolId]


class IdentitySet(TeamBody):
    """Replaces the list of what the team's evaluators may call. Only saving an evaluator sets it."""

    TYPE = "identity.set"

    resources: list[Resource]


class RulesSet(TeamBody):
    """Replaces the team's tool rules, which are stored under the digest `rules`."""

    TYPE = "rules.set"

    denied: list[Resource]
    rules: Digest


class CaptureSet(TeamBody):
    """Sets how much of each call is stored. Null goes back to the default."""

    TYPE = "capture.set"

    scope: CaptureScope
    capture: Capture | None


class FundsSet(TeamBody):
    """Sets the team's spending limit. Null means no limit."""

    TYPE = "funds.set"

    limit_usd: Usd | None
    allow_unpriced: bool
