"""The observation store: taking other producers' spans, and reading anyone's."""

from collections import Counter
from collections.abc import Sequence

from evalledger_api.operations.ledger import Caller, page
from evalledger_ingestion.control import erasure
from evalledger_ingestion.evidence import spans
from evalledger_ingestion.evidence.spans import Indexed
from evalledger_ingestion.evidence.vault import Opened
from evalledger_kernel.errors import BadInputError, LedgerError
from evalledger_kernel.grading.capture import summary_of
from evalledger_kernel.permissions import SEE_EVIDENCE, require
from evalledger_schemas.api import Page
from evalledger_schemas.evidence import ForeignSpan, Span, SpanOrigin, SpanSummary, SpanView
from evalledger_schemas.retention import EvidenceRead

_OPENED_AT_ONCE = 20
_STORED_AT_ONCE = 1_000


def _summary(one: Indexed, opened: Opened | LedgerError) -> SpanSummary:
    if isinstance(opened, Opened) and isinstance(opened.document, Span | ForeignSpan):
        return summary_of(opened.document, one.received_at)
    code = opened.code if isinstance(opened, LedgerError) else None
    return SpanSummary(
        trace_id=one.trace, span_id=one.span, origin=one.origin, received_at=one.received_at, unavailable=code
    )


class Traces:
    def __init__(self, caller: Caller) -> None:
        self._caller, self._team, self._database = caller, caller.team, caller.ledger.database
        self._vault = caller.ledger.vault(caller.team)

    def take(self, body: bytes, is_json: bool) -> Counter[str]:
        """Gives how many spans were rejected, for each reason."""
        from evalledger_ingestion.evidence.otlp import read_export  # Only a server needs protobuf.

        kept, rejected = read_export(body, is_json)
        for start in range(0, len(kept), _STORED_AT_ONCE):
            rejected["of a trace that was erased"] += len(
                self._vault.deliver(None, kept[start : start + _STORED_AT_ONCE])
            )
        return +rejected

    def _summaries(self, found: Sequence[Indexed]) -> list[SpanSummary]:
        parts = (found[start : start + _OPENED_AT_ONCE] for start in range(0, len(found), _OPENED_AT_ONCE))
        return [summary for part in parts for summary in map(_summary, part, self._vault.open_spans(part))]

    def newest(self, *, limit: int = 100, cursor: str | None = None) -> Page[SpanSummary]:
        with self._database.reading() as sql:
            found = spans.newest(sql, self._team, (cursor or "~___").split("_"), limit + 1)
        return page(list(zip(("_".join(one[:4]) for one in found), self._summaries(found), strict=True)), limit)

    def page(self, trace: str, *, limit: int = 100, cursor: str | None = None) -> Page[SpanSummary]:
        with self._database.reading() as sql:
            found = spans.of_trace(sql, self._team, trace, (cursor or "_").split("_"), limit + 1)
        if not (found or cursor):
            raise BadInputError("trace_not_found", f"no span of trace {trace} has arrived")
        return page(
            list(zip((f"{one.span}_{one.origin}" for one in found), self._summaries(found), strict=True)), limit
        )

    def span(self, trace: str, span: str, *, origin: SpanOrigin | None = None) -> SpanView:
        """The gateway's, where both origins have these ids."""
        origins: list[SpanOrigin] = [origin] if origin else ["gateway", "otlp"]
        with self._database.reading() as sql:
            found = [one for kind in origins for one in spans.find(sql, self._team, kind, [(trace, span)])][:1]
        if not found:
            raise BadInputError("span_not_found", f"span {span} of trace {trace} has not arrived")
        if isinstance(opened := self._vault.open_spans(found)[0], LedgerError):
            raise opened
        call = opened.document if isinstance(opened.document, Span) else None
        reported = opened.document if isinstance(opened.document, ForeignSpan) else None
        if call and call.row is not None:  # An evaluator's call is evidence, and holds what it concluded.
            require(self._caller.permissions, SEE_EVIDENCE)
        erasure.record_read(self._caller.plane, EvidenceRead(trace=trace, span=span, by=self._caller.plane.by))
        return SpanView(summary=_summary(found[0], opened), call=call, reported=reported)
