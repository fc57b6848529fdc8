"""Protected content: what was sent and returned, what was frozen from it, and what was concluded.

None of it is served by digest, or put in a bundle.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictFloat, StrictInt, StringConstraints

from evalledger_schemas.base import Count, Digest, Document, SpanId, Time, TraceId
from evalledger_schemas.evaluators import Resource
from evalledger_schemas.passes import Disposition

MAX_REASONING_CHARS = 16_384
MAX_REASON_CODE_CHARS = 128


class SpanReference(Document):
    trace_id: TraceId
    span_id: SpanId
    digest: Digest


class Protected(Document):
    """It can be read only while each of its `dependencies` can, which include their own, and goes with `answer`."""

    format: Literal[1] = 1
    salt: str
    answer: Digest | None = Field(description="The saved answer that it was made from.")
    dependencies: list[SpanReference]


class Span(Protected):
    """One call, as the host saw it. `arguments` and `result` are JSON text, or null where none was kept."""

    kind: Literal["span"] = "span"
    trace_id: TraceId
    span_id: SpanId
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


class SpanSummary(Document):
    """What may be shown of a span to someone who may not read its bodies."""

    trace_id: TraceId
    span_id: SpanId
    resource: str
    schema_hash: Digest | None
    started_at: Time
    duration_ms: Count
    arguments_complete: bool
    result_complete: bool
    error: str | None


class Measurement(Document):
    disposition: Disposition
    value: bool | StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)] | None = None
    string_value: str | None = None
    reason_code: Annotated[str, StringConstraints(min_length=1, max_length=MAX_REASON_CODE_CHARS)] | None = None
    reasoning: Annotated[str, StringConstraints(max_length=MAX_REASONING_CHARS)] | None = None


class Source(Document):
    id: Annotated[str, StringConstraints(min_length=1)]
    content: Any
    hash: Digest = Field(description="Of the RFC 8785 form of `content`.")


class ValidatorResult(Document):
    """What a validator's tool answers."""

    measurement: Measurement
    sources: list[Source]
    used_source_ids: list[str]


class EvidenceCall(Document):
    id: str
    tool: str
    arguments: Any
    result: Any
    trace_id: TraceId
    span_id: SpanId


class Evidence(Document):
    """What `/evidence` and `{{evidence}}` give."""

    calls: list[EvidenceCall]
    sources: list[Source]
    used_source_ids: list[str]


class FrozenEvidence(Protected):
    kind: Literal["evidence"] = "evidence"
    evidence: Evidence


class Judgment(Protected):
    """An execution's result: a measurement, or its error in words."""

    kind: Literal["judgment"] = "judgment"
    measurement: Measurement | None
    message: str | None


AnyProtected = Annotated[Span | FrozenEvidence | Judgment, Field(discriminator="kind")]
