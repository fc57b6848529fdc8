"""Comparisons, labels, proposals and releases, as the API takes and gives them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictFloat, StrictInt, StringConstraints, model_validator

from evalledger_schemas.base import (
    Count,
    Digest,
    Document,
    Name,
    RunId,
    SpanId,
    TraceId,
    Verdict,
    WorkId,
    omitted_if_none,
)
from evalledger_schemas.events import StreamHead
from evalledger_schemas.evidence import MAX_REASONING_CHARS
from evalledger_schemas.governance import Baseline, Change, GatePart
from evalledger_schemas.policy import Policy
from evalledger_schemas.quarantine import QuarantineNote
from evalledger_schemas.views import Cost, GateView

CaseChange = Literal["regressed", "lost_score", "vanished", "edited", "improved", "appeared"]
ProposalPhase = Literal["proposed", "reviewed", "approved", "published", "active", "revoked"]
ProposalStatus = Literal[ProposalPhase, "partly_approved", "approval_expired", "stale", "superseded"]
ProposalStep = Literal["review", "approve", "publish", "activate", "revoke"]
ReportFormat = Literal["junit", "markdown", "csv", "html"]
Interval = Annotated[list[float], Field(min_length=2, max_length=2)]
Comment = Annotated[str, StringConstraints(max_length=MAX_REASONING_CHARS)]
VariantReference = Annotated[str, StringConstraints(min_length=1, max_length=4_096)]
ScoreValue = bool | StrictInt | StrictFloat | Annotated[str, StringConstraints(max_length=1_024)]


class ComparisonRequest(Document):
    """A request to compare a candidate run with a baseline, or two `variants` of one run."""

    baseline: RunId
    candidate: RunId
    policy: Policy | None = Field(
        default=None,
        description="By default the candidate's, if it reads a baseline; else no regression in what it reads.",
    )
    score: Name | None = Field(
        default=None,
        description="Compare this score alone. It may not regress, unless a rule of the policy says how far.",
    )
    limit: Annotated[int, Field(ge=0, le=1_000)] = Field(default=100, description="Of the cases that are listed.")
    offset: Count | None = omitted_if_none("How many changed cases to skip. The sum of `counts` is their number.")
    variants: Annotated[list[VariantReference], Field(min_length=2, max_length=2)] | None = omitted_if_none(
        "The variant to compare against, and the one to judge: each by its label, a unique part of that, or its key."
    )

    @model_validator(mode="after")
    def _has_variants_of_one_run(self) -> Self:
        if self.variants and self.baseline != self.candidate:
            raise ValueError("with `variants`, give the same run as `baseline` and as `candidate`")
        return self


class CaseSummary(Document):
    """One case in one run, with its trials taken together.

    `row` is the first trial that agrees with `passed`, and each figure is the mean of the trials.
    """

    row: int
    passed: bool | None
    scores: dict[str, str]
    cost_usd: str | None
    latency_ms: int | None


class ChangedCase(Document):
    """A case that differs between two runs. `change` is the worst that any score shows, and `score` shows it."""

    change: CaseChange
    score: str | None
    case: str
    baseline: CaseSummary | None
    candidate: CaseSummary | None
    quarantined: bool = Field(default=False, description="Whether the rules left it out.")


class RunSummary(Document):
    """The totals of one of the two compared runs. `scores` has each score's mean over the rows that have it."""

    run_id: str
    pass_id: str | None
    cases: int
    passed: int
    unknown: int
    wilson95: Interval | None = Field(description="Of the pass rate, with unknown cases as not passed.")
    scores: dict[str, str]
    cost: Cost
    median_latency_ms: int | None
    variant: str | None = Field(default=None, description="Its key, where two variants of one run are compared.")
    variant_label: str | None = Field(default=None, description="Null too if the caller may not read content.")


class PairedStatistics(Document):
    """Paired statistics over the unedited cases whose outcome both runs know.

    `delta` is the candidate's pass rate minus the baseline's.
    """

    pairs: int
    both_pass: int
    regressed: int
    improved: int
    both_fail: int
    delta: float | None
    tango95: Interval | None
    mcnemar: float | None = Field(description="The exact two-sided p-value.")


class PairedEstimate(Document):
    """How a number changed, over the unedited cases that have it in both runs. `unknown` cases lack it in either."""

    pairs: int
    unknown: int
    estimate: str
    interval95: Annotated[list[str], Field(min_length=2, max_length=2)] | None = Field(
        description="Null if the pairs are too few, or all changed alike."
    )


class ScoreChange(Document):
    """How one score changed between the two runs."""

    score: str | None = Field(description="Null for the rows' own outcome.")
    paired: PairedStatistics


class VariantChange(Document):
    """One of the candidate's variants, beside the baseline's variant that it pairs with."""

    variant: str
    row: int = Field(description="Its first row in the candidate.")
    paired: PairedStatistics


class Comparison(Document):
    """A candidate run compared with a baseline. Its `gate` is not a recorded decision, and releases nothing.

    `baseline`, `candidate`, `paired` and `variants` are of `score`, which is the one with the most regressions.
    `counts` and `cases` cover all of `scores`.
    """

    score: str | None
    scores: list[ScoreChange]
    variants: list[VariantChange] = Field(description="Empty unless the candidate has several.")
    candidate_verdict: Verdict = Field(description="The candidate's current verdict, under its own policy.")
    baseline: RunSummary
    candidate: RunSummary
    paired: PairedStatistics
    mean_changes: dict[str, PairedEstimate] = Field(default={}, description="The candidate's less the baseline's.")
    cost_ratio: PairedEstimate | None = Field(default=None, description="The candidate's mean over the baseline's.")
    latency_ratio: PairedEstimate | None = Field(default=None, description="The candidate's mean over the baseline's.")
    counts: dict[CaseChange, int]
    cases: list[ChangedCase]
    suite_changed: bool
    changed_graders: list[str] = Field(description="The scores that another evaluator, scorer or threshold gave.")
    gate: GateView
    messages: list[str]
    quarantined: list[QuarantineNote] = Field(default=[], description="The quarantine that `gate` went by.")


class DecisionInputs(Document):
    """The heads of the streams that a decision reads beside its run and its grading pass."""

    heads: list[StreamHead]


class NewLabel(Document):
    """A person's label for one answer."""

    row: Count
    score: Name = Field(default="outcome", description="`outcome` is the row's own pass or fail.")
    value: ScoreValue = Field(description="A number, a boolean or a category's label.")
    comment: Comment | None = None


class LabelView(Document):
    """A recorded label."""

    row: int
    score: str
    value: str
    passed: bool
    by: str | None
    time: str
    position: int
    comment: str | None = None
    word: str | None = Field(default=None, description="The category, or `true` or `false`. Null for a number.")
    replaced: bool = Field(default=False, description="Whether the same person has labelled the answer again since.")


class NewScore(Document):
    """A posted score. Telemetry is of a trace, a span or a conversation. A human label is of a run's row."""

    source: Annotated[str, Field(max_length=64, description="`telemetry` or `human`.")] = "telemetry"
    name: Name
    value: ScoreValue
    comment: Comment | None = None
    trace_id: TraceId | None = None
    span_id: SpanId | None = None
    conversation_id: Name | None = None
    run_id: RunId | None = None
    row: Count | None = None


class ScoreView(Document):
    id: str
    source: Literal["telemetry", "human"]
    name: str
    value: Any
    by: str | None
    time: str
    span_id: str | None = None
    comment: str | None = None


class ProposalRequest(Document):
    """A proposed change to a gate: one or more of a policy, a suite (`workflow`) and a baseline."""

    gate: Name | None = Field(default=None, description="By default, the policy's name.")
    policy: Policy | None = None
    workflow: Digest | None = Field(default=None, description="An uploaded version, whose suite is proposed.")
    baseline: RunId | None = None
    reason: Comment | None = Field(default=None, description="Why the change is wanted, for the approver to read.")
    new_gate: bool = Field(default=False, description="Confirms that a gate which does not exist yet is to be made.")


class StepRequest(Document):
    """A request to take one step on a proposal."""

    digest: Digest = Field(description="Of the change that the caller has seen.")
    approvals: Annotated[list[WorkId], Field(max_length=100)] | None = Field(
        default=None, description="To publish with; by default, all that the proposal has."
    )


class Approval(Document):
    id: str
    by: str | None
    party: str = Field(description="An agent's owner, or else the approver.")
    expires_at: str


class ProposalView(Document):
    """A proposal, with its reviews and approvals, and the steps that the caller can take on it."""

    id: str
    phase: ProposalPhase = Field(description="The furthest step that was taken.")
    status: ProposalStatus = Field(description="Where it stands now, given the time, the team's rules and its gate.")
    digest: str
    change: Change
    by: str | None
    made_at: str
    reviewed_by: list[str | None]
    approvals: list[Approval]
    expired_approvals: list[str] = Field(description="The ids of the approvals that no longer count.")
    approvals_needed: int | None = Field(description="Null once it is published or revoked.")
    in_force: list[GatePart] = Field(description="Those of its parts that its gate has now, by its activation.")
    was_active: bool
    steps: list[ProposalStep] = Field(description="Those that the caller can take now.")
    next_step: ProposalStep | None = Field(description="The step that it waits for.")
    next_step_refusal: str | None = Field(description="Why the caller cannot take that step, if they cannot.")

    @property
    def approval_words(self) -> str:
        """The count of the approvals that hold, such as `1 of 2 approvals`."""
        count = len(self.approvals) - len(self.expired_approvals)
        noun = "approval" if (self.approvals_needed or count) == 1 else "approvals"
        return f"{count} of {self.approvals_needed} {noun}" if self.approvals_needed else f"{count} {noun}"

    @property
    def status_words(self) -> str:
        return self.approval_words if self.status == "partly_approved" else self.status.replace("_", " ").capitalize()

    @property
    def status_explanation(self) -> str | None:
        """What the status means, where its name does not say enough."""
        if self.status == "active" and self.in_force != self.change.parts:
            return f"Of what it proposed, the gate still has only the {' and the '.join(self.in_force)}."
        return {
            "approval_expired": "An approval has expired, so it must be approved again before it can be published.",
            "stale": "Another proposal for the gate was activated or revoked after this one was made, "
            "so it can never be activated. Propose it again.",
            "superseded": "It was activated, but the gate no longer has anything that it proposed.",
            "revoked": "It was activated, and later revoked." if self.was_active else "It was never activated.",
        }.get(self.status)


class GateStatus(Document):
    """A gate's active policy, suite and baseline. A gate is governed once it has had an active policy."""

    gate: str
    governed: bool = False
    policy: str | None = None
    suite: str | None = None
    baseline: Baseline | None = None
    revoked: list[str] = Field(default=[], description="The digests of policies and suites, and baselines' ids.")


class DecisionAuthority(Document):
    """Whether a decision was authoritative at its point of the log. `doubts` say why it is only advisory."""

    gate: str
    governed: bool
    authoritative: bool
    doubts: list[str]
    decision: str = Field(description="Its stream.")
    position: int


class Tries(Document):
    """How many runs were tried, cancelled ones included. `passes` counts grading passes after each run's first."""

    runs: int
    passes: int


class Release(Document):
    """Whether a subject may ship. `suite`, `workflow` and `policy` are those of the decision that this rests on."""

    gate: str
    governed: bool
    subject: str | None
    suite: str | None
    workflow: str | None
    policy: str | None
    allowed: bool
    refusal: str | None
    message: str
    run_id: str | None
    standing: DecisionAuthority | None
    verdict: GateView | None
    quarantined: list[QuarantineNote] = Field(default=[], description="The quarantine that `verdict` went by.")
    subject_tries: Tries
    gate_tries: Tries = Field(description="On the same suite, since the last promotion.")
    differences: list[str] = Field(default=[], description="From a client that checked a folder: what was not tested.")


class Promotion(Document):
    """A request to make a run its gate's baseline."""

    gate: Name | None = Field(default=None, description="By default, that of the run's latest decision.")
    reset: bool = Field(default=False, description="With no governance: though the old baseline cannot be compared.")


class Attestation(Document):
    """A signed statement of a decision. `envelope` is a DSSE envelope, as JSON text, signed by the control key."""

    envelope: str
    key_id: str
    public_key: str = Field(description="The 32 bytes, in base64.")
    statement: dict[str, Any]
