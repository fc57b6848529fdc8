"""What is kept of a call, and the evidence that is frozen from it. Whatever is cut or changed is marked."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from evalledger_kernel.grading.values import ABSENT, ExecutionError, compact, follow, steps_of
from evalledger_schemas.evidence import Evidence, EvidenceCall, ForeignSpan, Message, Span, SpanSummary, ValidatorResult

MAX_FIELD_BYTES = 256 << 10
MAX_OBSERVATION_BYTES = 1 << 20
MAX_ATTRIBUTE_CHARS = 16_384
MAX_EVIDENCE_BYTES = 512 << 10
# Of the protected documents that a host sends at once.
MAX_DEPOSIT_BYTES = 16 << 20

_REDACTED = "[redacted]"
# Anything shorter is a placeholder such as `none`, which would be found in honest answers too.
SHORTEST_SECRET = 8


class Kept(NamedTuple):
    text: str | None
    complete: bool


def masked(text: str, secret: str) -> str:
    return text.replace(json.dumps(secret)[1:-1], _REDACTED) if len(secret) >= SHORTEST_SECRET else text


def keep(data: bytes, secret: str = "") -> Kept:
    """Of JSON text. A credential that is quoted in it is taken out."""
    whole = masked(data.decode(errors="replace"), secret).encode()
    return Kept(whole[:MAX_FIELD_BYTES].decode(errors="ignore"), whole == data and len(data) <= MAX_FIELD_BYTES)


def detail_of(fault: ExecutionError, secret: str, is_redacted: bool) -> str:
    """An error's words have no fields to redact, so under such a rule none of them is kept."""
    words = "a tool rule redacts this tool's results, so its error is not kept" if is_redacted else fault.message
    return masked(words, secret).encode(errors="replace").decode()[:MAX_ATTRIBUTE_CHARS]


def redact(payload: Any, pointers: Sequence[str]) -> tuple[Any, list[str]]:
    """Changes it in place. Gives it, with the pointers that found something."""
    holder, transformed = {"": payload}, []
    for pointer in pointers:
        *inside, last = steps = ["", *steps_of(pointer)]
        if follow(holder, steps) is not ABSENT:
            parent = follow(holder, inside)
            parent[int(last) if isinstance(parent, list) else last] = _REDACTED
            transformed.append(pointer)
    return holder[""], transformed


def observation(span: Span) -> tuple[Span, bytes]:
    """Escapes can make two fields that fit into a document that does not."""
    while len(document := span.model_dump_json().encode()) > MAX_OBSERVATION_BYTES:
        field = "arguments" if len(span.arguments or "") > len(span.result or "") else "result"
        text = getattr(span, field)
        span = span.model_copy(update={field: text[: len(text) // 2], f"{field}_complete": False})
    return span, document


def summary_of(span: Span | ForeignSpan, received_at: str) -> SpanSummary:
    shared = {name: getattr(span, name) for name in SpanSummary.model_fields if hasattr(span, name)}
    own: dict[str, Any] = {"origin": "gateway", "name": span.resource} if isinstance(span, Span) else {"origin": "otlp"}
    return SpanSummary(received_at=received_at, **shared | own)


def without_bodies(span: Span) -> Span:
    """What `metadata` capture keeps."""
    nothing = {"arguments": None, "result": None, "detail": None, "arguments_complete": False, "result_complete": False}
    return span.model_copy(update=nothing)


def whole_result(span: Span) -> Any:
    if not (span.arguments_complete and span.result_complete and span.result):
        changed = f"; a tool rule redacted {', '.join(span.transformed_fields)}" * bool(span.transformed_fields)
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


def _message(span: Span) -> Message:
    return Message(
        trace_id=span.trace_id,
        span_id=span.span_id,
        input=span.arguments if span.arguments_complete else None,
        output=span.result if span.result_complete else None,
        input_complete=span.arguments_complete,
        output_complete=span.result_complete,
        metadata={"model": span.resource, "startedAt": span.started_at, "error": span.error},
    )


def freeze(span: Span, result: ValidatorResult) -> Evidence:
    return _within_limit(Evidence(calls=[_call(span)], sources=result.sources, used_source_ids=result.used_source_ids))


def freeze_generation(spans: Sequence[Span], with_messages: bool) -> Evidence:
    """A call is a span of a tool. Nothing that a model said, or was told, is looked at to find one."""
    calls = [_call(span) for span in spans if span.resource.startswith("tool:")]
    messages = [_message(span) for span in spans if span.resource.startswith("model:")] if with_messages else None
    return _within_limit(Evidence(calls=calls, sources=[], used_source_ids=[], messages=messages))
