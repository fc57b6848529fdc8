"""Cuts and redacts a recorded call to what may be stored, and builds evidence from it. Every change is marked."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from evalledger_kernel.grading.values import ABSENT, ExecutionError, compact, follow, steps_of
from evalledger_schemas.evidence import (
    Evidence,
    EvidenceCall,
    ModelMessage,
    OtlpSpan,
    Span,
    SpanSummary,
    ValidatorResult,
)

MAX_FIELD_BYTES = 256 << 10
MAX_OBSERVATION_BYTES = 1 << 20
MAX_ATTRIBUTE_CHARS = 16_384
MAX_EVIDENCE_BYTES = 512 << 10

_REDACTED = "[redacted]"
# Anything shorter is a placeholder such as `none`, which would be found in honest answers too.
SHORTEST_SECRET = 8


class CapturedText(NamedTuple):
    """The stored text of a field, and whether it is `complete`: neither cut nor changed."""

    text: str | None
    complete: bool


def without_secret(text: str, secret: str) -> str:
    """Returns JSON text with a known secret taken out."""
    return text.replace(json.dumps(secret)[1:-1], _REDACTED) if len(secret) >= SHORTEST_SECRET else text


def capture_text(data: bytes, secret: str = "") -> CapturedText:
    """Returns JSON text as it may be stored: with a known secret taken out, and cut to the limit of a field."""
    whole = without_secret(data.decode(errors="replace"), secret).encode()
    return CapturedText(whole[:MAX_FIELD_BYTES].decode(errors="ignore"), whole == data and len(data) <= MAX_FIELD_BYTES)


def detail_of(error: ExecutionError, secret: str, is_redacted: bool) -> str:
    """Returns an error's message as it may be stored. It has no fields, so under a redacting rule none of it is."""
    words = "a tool rule redacts this tool's results, so its error is not kept" if is_redacted else error.message
    return without_secret(words, secret).encode(errors="replace").decode()[:MAX_ATTRIBUTE_CHARS]


def redact(payload: Any, pointers: Sequence[str]) -> tuple[Any, list[str]]:
    """Redacts a value in place. Returns it, with the pointers that found something."""
    holder = {"": payload}
    transformed = []
    for pointer in pointers:
        steps = ["", *steps_of(pointer)]
        *inside, last = steps
        if follow(holder, steps) is not ABSENT:
            parent = follow(holder, inside)
            parent[int(last) if isinstance(parent, list) else last] = _REDACTED
            transformed.append(pointer)
    return holder[""], transformed


def span_document(span: Span) -> tuple[Span, bytes]:
    """Returns a span, cut until its document is within the limit, and that document.

    Escapes can make two fields that fit into a document that does not.
    """
    document = span.model_dump_json().encode()
    while len(document) > MAX_OBSERVATION_BYTES:
        field = "arguments" if len(span.arguments or "") > len(span.result or "") else "result"
        text = getattr(span, field)
        span = span.model_copy(update={field: text[: len(text) // 2], f"{field}_complete": False})
        document = span.model_dump_json().encode()
    return span, document


def summary_of(span: Span | OtlpSpan, received_at: str) -> SpanSummary:
    """Returns what a list of spans shows of one."""
    shared = {name: getattr(span, name) for name in SpanSummary.model_fields if hasattr(span, name)}
    own: dict[str, Any] = {"origin": "gateway", "name": span.resource} if isinstance(span, Span) else {"origin": "otlp"}
    return SpanSummary(received_at=received_at, **shared | own)


def without_bodies(span: Span) -> Span:
    """Returns a span without its arguments, result or error text, which is what `metadata` capture keeps."""
    nothing = {"arguments": None, "result": None, "detail": None, "arguments_complete": False, "result_complete": False}
    return span.model_copy(update=nothing)


def whole_result(span: Span) -> Any:
    """Returns a call's parsed result. Raises unless the call was captured whole and unchanged."""
    if not (span.arguments_complete and span.result_complete and span.result):
        changed = f"; a tool rule redacted {', '.join(span.transformed_fields)}" if span.transformed_fields else ""
        raise ExecutionError("evidence_partial", f"the call was not captured whole and unchanged{changed}")
    return json.loads(span.result)


def _within_limit(evidence: Evidence) -> Evidence:
    if len(compact(evidence.model_dump())) > MAX_EVIDENCE_BYTES:
        raise ExecutionError("evidence_partial", f"the evidence passes {MAX_EVIDENCE_BYTES:,} bytes, and is never cut")
    return evidence


def _call(span: Span) -> EvidenceCall:
    return EvidenceCall(
        id=span.call_id,
        tool=span.resource,
        arguments=json.loads(span.arguments) if span.arguments and span.arguments_complete else None,
        result=json.loads(span.result) if span.result and span.result_complete else None,
        arguments_complete=span.arguments_complete,
        result_complete=span.result_complete,
        error=span.error,
        trace_id=span.trace_id,
        span_id=span.span_id,
    )


def _message(span: Span) -> ModelMessage:
    return ModelMessage(
        trace_id=span.trace_id,
        span_id=span.span_id,
        input=span.arguments if span.arguments_complete else None,
        output=span.result if span.result_complete else None,
        input_complete=span.arguments_complete,
        output_complete=span.result_complete,
        metadata={"model": span.resource, "startedAt": span.started_at, "error": span.error},
    )


def validator_evidence(span: Span, result: ValidatorResult) -> Evidence:
    """Returns the evidence of a validator's call: the call, and the sources that it returned."""
    return _within_limit(Evidence(calls=[_call(span)], sources=result.sources, used_source_ids=result.used_source_ids))


def generation_evidence(spans: Sequence[Span], with_messages: bool) -> Evidence:
    """Returns the evidence of how an answer was made: its tool calls and, if asked for, its model's messages.

    Only a tool's span counts as a call. Nothing that a model said, or was told, does.
    """
    calls = [_call(span) for span in spans if span.resource.startswith("tool:")]
    messages = [_message(span) for span in spans if span.resource.startswith("model:")] if with_messages else None
    return _within_limit(Evidence(calls=calls, sources=[], used_source_ids=[], messages=messages))
