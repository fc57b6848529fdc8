"""Stores the spans that other programs send, and reads those and the gateway's."""

from collections import Counter
from collections.abc import Sequence

from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import erasure
from evalledger_ingestion.evidence import index
from evalledger_ingestion.evidence.index import SpanEntry
from evalledger_ingestion.evidence.store import OpenedDocument
from evalledger_kernel.grading.capture import summary_of
from evalledger_kernel.paging import page_of
from evalledger_kernel.permissions import require
from evalledger_projections import spans
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.evidence import OtlpSpan, Span, SpanOrigin, SpanSummary, SpanView
from evalledger_schemas.operations.traces import TracesApi
from evalledger_schemas.permissions import SEE_EVIDENCE
from evalledger_schemas.retention import EvidenceRead

_OPENED_AT_ONCE = 20
_STORED_AT_ONCE = 1_000


def trace_not_found(trace: str) -> BadInputError:
    return BadInputError("trace_not_found", f"no span of trace {trace} has arrived")


def _summary(one: SpanEntry, opened: OpenedDocument | LedgerError) -> SpanSummary:
    if isinstance(opened, OpenedDocument) and isinstance(opened.document, Span | OtlpSpan):
        return summary_of(opened.document, one.received_at)
    code = opened.code if isinstance(opened, LedgerError) else None
    return SpanSummary(
        trace_id=one.trace, span_id=one.span, origin=one.origin, received_at=one.received_at, unavailable=code
    )


class TracesHandler(Handler):
    group = TracesApi

    def store_export(self, body: bytes, is_json: bool) -> Counter[str]:
        """Stores the spans of an OTLP export. Returns how many were rejected, for each reason."""
        from evalledger_ingestion.evidence.otlp import read_export  # Only a server needs protobuf.

        kept, rejected = read_export(body, is_json)
        for start in range(0, len(kept), _STORED_AT_ONCE):
            erased = self._evidence.store_spans(None, kept[start : start + _STORED_AT_ONCE])
            rejected["of a trace that was erased"] += len(erased)
        return Counter({reason: count for reason, count in rejected.items() if count})

    def _summaries(self, found: Sequence[SpanEntry]) -> list[SpanSummary]:
        parts = (found[start : start + _OPENED_AT_ONCE] for start in range(0, len(found), _OPENED_AT_ONCE))
        return [summary for part in parts for summary in map(_summary, part, self._evidence.open_spans(part))]

    def newest(self, *, limit: int, cursor: str | None) -> Page[SpanSummary]:
        found = self._query(spans.newest, (cursor or "~___").split("_"), limit + 1)
        cursors = ["_".join(one[:4]) for one in found]
        return page_of(list(zip(cursors, self._summaries(found), strict=True)), limit)

    def page(self, trace: str, *, limit: int, cursor: str | None) -> Page[SpanSummary]:
        found = self._query(spans.of_trace, trace, (cursor or "_").split("_"), limit + 1)
        if not (found or cursor):
            raise trace_not_found(trace)
        cursors = [f"{one.span}_{one.origin}" for one in found]
        return page_of(list(zip(cursors, self._summaries(found), strict=True)), limit)

    def find_span(self, trace: str, span: str, origin: SpanOrigin | None = None) -> SpanEntry:
        """Finds a span. Where both origins have one with these ids, and none is asked for, it is the gateway's."""
        origins: list[SpanOrigin] = [origin] if origin else ["gateway", "otlp"]
        for kind in origins:
            if found := self._query(index.find_spans, kind, [(trace, span)]):
                return found[0]
        raise BadInputError("span_not_found", f"span {span} of trace {trace} has not arrived")

    def span(self, trace: str, span: str, *, origin: SpanOrigin | None) -> SpanView:
        found = self.find_span(trace, span, origin)
        (opened,) = self._evidence.open_spans([found])
        if isinstance(opened, LedgerError):
            raise opened
        call = opened.document if isinstance(opened.document, Span) else None
        reported = opened.document if isinstance(opened.document, OtlpSpan) else None
        if call and call.row is not None:  # An evaluator's call is evidence, and holds what it concluded.
            require(self._caller.permissions, SEE_EVIDENCE)
        erasure.record_read(self._writer, EvidenceRead(trace=trace, span=span, by=self._writer.by))
        return SpanView(summary=_summary(found, opened), call=call, reported=reported)
