"""Protected content: the spans of calls, the evidence that was frozen from them, and what evaluators concluded.

None of it is served by digest, or put in a bundle.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictFloat, StrictInt, StringConstraints

from evalledger_schemas.base import Count, Digest, Document, SpanId, Time, TraceId
from evalledger_schemas.evaluators import Resource
from evalledger_schemas.passes import Disposition

MAX_REASONING_CHARS = 16_384
MAX_REASON_CODE_CHARS = 128

SpanOrigin = Literal["gateway", "otlp"]


class SpanReference(Document):
    """Names one span, and pins its content."""

    trace_id: TraceId
    span_id: SpanId
    digest: Digest


class ProtectedDocument(Document):
    """The base of all protected content.

    A document can be read only while all of its `dependencies` can, which include their own. It is erased with its
    row's answer.
    """

    format: Literal[1] = 1
    salt: str
    row: Count | None = Field(description="The row whose saved answer it was made from.")
    dependencies: list[SpanReference]


class Span(ProtectedDocument):
    """One call, as the host saw it. `arguments` and `result` are JSON text, or null where none was kept."""

    kind: Literal["span"] = "span"
    trace_id: TraceId
    span_id: SpanId
    parent_span_id: SpanId | None = None
    call_id: str
    resource: Resource
    schema_hash: Digest | None
    started_at: Time
    duration_ms: Count
    arguments: str | None
    result: str | None
    arguments_complete: bool
    result_complete: bool
    transformed_fields: list[str]
    error: str | None = Field(description="The code of a call that failed.")
    detail: str | None


class OtlpSpan(ProtectedDocument):
    """A span that another program sent over OTLP. It is never evidence. `cut` names attributes that were too long."""

    kind: Literal["otlp"] = "otlp"
    trace_id: TraceId
    span_id: SpanId
    parent_span_id: SpanId | None
    name: str
    started_at: Time
    duration_ms: Count
    error: Literal["error"] | None
    status_message: str
    attributes: dict[str, Any]
    resource_attributes: dict[str, Any]
    events: list[dict[str, Any]]
    cut: list[str]


class SpanSummary(Document):
    """A span without its bodies. If it cannot be read, it has only its ids, and `unavailable` says why."""

    trace_id: TraceId
    span_id: SpanId
    origin: SpanOrigin
    received_at: str
    unavailable: str | None = None
    parent_span_id: SpanId | None = None
    name: str | None = Field(default=None, description="A tool's or a model's id, or another producer's own name.")
    schema_hash: Digest | None = None
    started_at: str | None = None
    duration_ms: Count | None = None
    error: str | None = None
    arguments_complete: bool = False
    result_complete: bool = False


class SpanView(Document):
    """A span with its bodies: `call` for one that the gateway captured, and `reported` for one sent over OTLP."""

    summary: SpanSummary
    call: Span | None
    reported: OtlpSpan | None


class AnswerLink(ProtectedDocument):
    """Ties a row's answer to all that the gateway captured under its traces, in the order of the calls."""

    kind: Literal["link"] = "link"
    traces: list[TraceId]


class Measurement(Document):
    """An evaluator's score for one answer, or its reason for giving none."""

    disposition: Disposition
    value: bool | StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)] | None = None
    string_value: str | None = None
    reason_code: Annotated[str, StringConstraints(min_length=1, max_length=MAX_REASON_CODE_CHARS)] | None = None
    reasoning: Annotated[str, StringConstraints(max_length=MAX_REASONING_CHARS)] | None = None


class EvidenceSource(Document):
    """A document that a validator consulted."""

    id: Annotated[str, StringConstraints(min_length=1)]
    content: Any
    hash: Digest = Field(description="Of the RFC 8785 form of `content`.")


class ValidatorResult(Document):
    """What a validator's tool answers."""

    measurement: Measurement
    sources: list[EvidenceSource]
    used_source_ids: list[str]


class EvidenceCall(Document):
    """One call of a tool, as evidence. Arguments or a result that were not captured in full are null."""

    id: str
    tool: str
    arguments: Any
    result: Any
    arguments_complete: bool = True
    result_complete: bool = True
    error: str | None = None
    trace_id: TraceId
    span_id: SpanId


class ModelMessage(Document):
    """One call of a model: its request's and its reply's exact text, or null where that is not complete."""

    trace_id: TraceId
    span_id: SpanId
    input: str | None
    output: str | None
    input_complete: bool
    output_complete: bool
    metadata: dict[str, Any]


class Evidence(Document):
    """The evidence that an evaluator reads through `/evidence` and `{{evidence}}`."""

    calls: list[EvidenceCall]
    sources: list[EvidenceSource]
    used_source_ids: list[str]
    messages: list[ModelMessage] | None = None


class FrozenEvidence(ProtectedDocument):
    """The evidence of one execution, stored exactly as it was read."""

    kind: Literal["evidence"] = "evidence"
    evidence: Evidence


class ExecutionResult(ProtectedDocument):
    """An execution's result: a measurement, or its error in words."""

    kind: Literal["judgment"] = "judgment"
    measurement: Measurement | None
    message: str | None


class TelemetryScore(ProtectedDocument):
    """A score that another program posted for a trace or a conversation. No gate reads it."""

    kind: Literal["score"] = "score"
    trace_id: TraceId | None
    span_id: SpanId | None
    name: str
    value: Any
    comment: str | None
    by: str | None
    time: Time


AnyProtected = Annotated[
    TelemetryScore | Span | OtlpSpan | AnswerLink | FrozenEvidence | ExecutionResult, Field(discriminator="kind")
]
