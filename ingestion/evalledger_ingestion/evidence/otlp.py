"""Parses an OTLP trace export, in protobuf or JSON. Each span is accepted or rejected by itself."""

import json
import math
import secrets
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from evalledger_kernel.credentials import mask_credentials
from evalledger_kernel.grading.capture import MAX_ATTRIBUTE_CHARS, MAX_OBSERVATION_BYTES
from evalledger_schemas.base import time_text
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evidence import OtlpSpan

MAX_SPANS = 10_000
# A resource's attributes are kept with each of its spans, so a small request can stand for much more.
MAX_KEPT_BYTES = 64 << 20

M = TypeVar("M", bound=Message)
# Protobuf raises SystemError for a field's name that is not valid Unicode.
_UNREADABLE = (
    json_format.ParseError,
    ValueError,
    TypeError,
    AttributeError,
    RecursionError,
    OverflowError,
    SystemError,
)


def _value(value: AnyValue) -> Any:
    """Converts an OTLP value to one that JSON can hold."""
    kind = value.WhichOneof("value")
    match kind:
        case "array_value":
            return list(map(_value, value.array_value.values))
        case "kvlist_value":
            return {pair.key: _value(pair.value) for pair in value.kvlist_value.values}
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case "double_value" if not math.isfinite(value.double_value):
            return str(value.double_value)
    return getattr(value, kind) if kind else None


def _truncated(name: str, value: Any, cut: list[str]) -> Any:
    """Returns the value, or its start if it is too long, in which case its name is added to `cut`."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= MAX_ATTRIBUTE_CHARS:
        return value
    cut.append(name)
    return text[:MAX_ATTRIBUTE_CHARS]


def _attributes(pairs: Iterable[KeyValue], cut: list[str]) -> dict[str, Any]:
    return {pair.key: _truncated(pair.key, _value(pair.value), cut) for pair in pairs}


def _document(span: Span, resource: dict[str, Any], cut: list[str]) -> bytes:
    """Returns the span as the document to store, with credentials masked. It raises `ValueError` for a bad id."""
    if not (any(span.trace_id) and any(span.span_id)):
        raise ValueError
    started = datetime.fromtimestamp(span.start_time_unix_nano // 1_000 / 1e6, UTC)
    document = OtlpSpan(
        salt=secrets.token_hex(16),
        row=None,
        dependencies=[],
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_span_id=span.parent_span_id.hex() or None,
        name=_truncated("name", span.name, cut),
        started_at=time_text(started),
        duration_ms=max(0, span.end_time_unix_nano - span.start_time_unix_nano) // 1_000_000,
        error="error" if span.status.code == Status.STATUS_CODE_ERROR else None,
        status_message=_truncated("status", span.status.message, cut),
        attributes=_attributes(span.attributes, cut),
        resource_attributes=resource,
        events=[{"name": event.name, "attributes": _attributes(event.attributes, cut)} for event in span.events],
        cut=cut,
    )
    return mask_credentials(document.model_dump_json()).encode()


def _from_json(value: Any, message: M) -> M | None:
    """Fills a message from OTLP's JSON, or returns None if that is malformed.

    OTLP has ids in hex, where protobuf's own JSON has base64.
    """
    try:
        ids = {
            name: b64encode(bytes.fromhex(value[name])).decode()
            for name in ("traceId", "spanId", "parentSpanId")
            if value.get(name)
        }
        return json_format.ParseDict(
            value | ids | {"links": []}, message, ignore_unknown_fields=True, max_recursion_depth=40
        )
    except _UNREADABLE:
        return None


def _integer(digits: str) -> int | float:
    """Parses a JSON integer. A very long one becomes a float, since Python's refusal would fail the whole request."""
    return int(digits) if len(digits) < 100 else float(digits)


def _member_list(holder: Any, name: str, misspelt: str) -> Any:
    """Returns the list called `name`, and refuses its snake-case spelling.

    Unknown members are ignored, but to ignore this one would drop its spans in silence.
    """
    if holder.get(misspelt):
        raise BadInputError("malformed", f"OTLP's JSON has its names in camel case: `{name}`, not `{misspelt}`")
    return holder.get(name) or []


def _resource_spans(body: bytes, is_json: bool) -> Iterator[tuple[Resource | None, Iterable[Span | None]]]:
    """Yields each resource with its spans. None stands for one that is malformed."""
    try:
        if not is_json:
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                yield group.resource, (span for scope in group.scope_spans for span in scope.spans)
            return
        for one in _member_list(json.loads(body, parse_int=_integer), "resourceSpans", "resource_spans"):
            given = [
                span for scope in _member_list(one, "scopeSpans", "scope_spans") for span in scope.get("spans") or []
            ]
            yield _from_json(one.get("resource") or {}, Resource()), (_from_json(span, Span()) for span in given)
    except (DecodeError, *_UNREADABLE):
        raise BadInputError("malformed", "the body is not an ExportTraceServiceRequest") from None


def read_export(body: bytes, is_json: bool) -> tuple[list[bytes], Counter[str]]:
    """Returns the documents of the spans to store, and how many spans are rejected for each reason."""
    kept: list[bytes] = []
    rejected: Counter[str] = Counter()
    room = MAX_KEPT_BYTES
    for resource, spans in _resource_spans(body, is_json):
        shared_cut: list[str] = []
        shared = _attributes(resource.attributes, shared_cut) if resource else {}
        for span in spans:
            if len(kept) == MAX_SPANS or room < 0:
                rejected[f"past {MAX_SPANS:,} spans, or {MAX_KEPT_BYTES:,} bytes to keep, in one request"] += 1
                continue
            try:
                text = _document(span, shared, [*shared_cut]) if span and resource else None
            except ValueError:
                text = None
            room -= len(text or b"")
            if text is None:
                rejected["malformed, or with an invalid id"] += 1
            elif len(text) > MAX_OBSERVATION_BYTES:
                rejected[f"past {MAX_OBSERVATION_BYTES:,} bytes"] += 1
            else:
                kept.append(text)
    return kept, rejected
