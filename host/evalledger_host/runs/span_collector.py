"""Stores an attempt's calls as spans while it runs, and then links each answer to the spans of its traces.

An answer gets a link only if the gateway has all of its calls. Anything less counts as no evidence, and never as "no
calls".
"""

import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import NamedTuple

from evalledger_host.gateway.observations import ObservedCall, SubjectQuestion
from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import digest
from evalledger_kernel.credentials import mask_credentials
from evalledger_kernel.grading import capture
from evalledger_schemas.base import time_text
from evalledger_schemas.errors import LedgerError, UnavailableError
from evalledger_schemas.evidence import AnswerLink, Span, SpanReference
from evalledger_schemas.operations.host import HostGradingApi
from evalledger_schemas.retention import EvidenceLinked, RowLink

MAX_SPANS_AN_ANSWER = 1_000
MAX_BYTES_AN_ANSWER = 16 << 20

_MAX_WAITING_BYTES = 128 << 20
_BATCH_BYTES = 2 << 20
_PAUSE_SECONDS = 0.25
_LAST_WAIT_SECONDS = 300
_TRACES_AN_EVENT = 150


class _StoredSpan(NamedTuple):
    start: float
    size: int
    reference: SpanReference


@dataclass
class _Trace:
    """The calls that were seen under one trace id, and the spans that have been stored for them."""

    spans: list[_StoredSpan] = field(default_factory=list)
    calls: int = 0
    has_tools: bool = False


def _size(call: ObservedCall) -> int:
    return len(call.arguments) + len(call.result) + 1_000


def _masked_field(data: bytes, secret: str) -> capture.CapturedText:
    """Returns a field with its credentials masked. It is then incomplete, so no evaluator reads it."""
    kept = capture.capture_text(data, secret)
    text = mask_credentials(kept.text or "")
    return kept if text == kept.text else capture.capture_text(text.encode())._replace(complete=False)


def _span(call: ObservedCall, is_full: bool) -> tuple[Span, bytes]:
    """Returns a call as a span, and the span's bytes. Unless `is_full`, its arguments and result are left out."""
    arguments = _masked_field(call.arguments, call.secret)
    result = _masked_field(bytes(call.result), call.secret)
    span_id = secrets.token_hex(8)
    span = Span(
        salt=new_salt(),
        row=None,
        dependencies=[],
        trace_id=call.trace or secrets.token_hex(16),
        span_id=span_id,
        parent_span_id=call.parent,
        call_id=span_id,
        resource=call.resource,
        schema_hash=call.schema_hash,
        started_at=time_text(call.started_at),
        duration_ms=round(call.seconds * 1_000),
        arguments=arguments.text,
        result=result.text,
        arguments_complete=arguments.complete and call.was_sent,
        result_complete=result.complete and call.is_whole and not call.transformed,
        transformed_fields=call.transformed,
        error=call.error,
        detail=None,
    )
    return capture.span_document(span if is_full else capture.without_bodies(span))


class SpanCollector:
    """Sends spans to the ledger from a thread of its own."""

    def __init__(self, ledger: HostGradingApi, stream: str) -> None:
        self._ledger = ledger
        self._stream = stream
        self._waiting: deque[ObservedCall] = deque()
        self._queued_bytes = self._sent_bytes = 0
        self._traces: dict[str | None, _Trace] = defaultdict(_Trace)
        self._is_observable: dict[str, bool] = {}
        self._closing = Event()
        self._given_up = Event()
        self._thread = Thread(target=self._deliver_all, daemon=True)
        self._thread.start()

    def observe(self, observations: list[ObservedCall | SubjectQuestion]) -> None:
        """Queues calls to be stored, without waiting. A call with no room is lost, and its trace is incomplete."""
        for call in observations:
            if isinstance(call, SubjectQuestion):
                self._is_observable[call.trace] = call.is_observable
                continue
            self._traces[call.trace].has_tools |= call.resource.startswith("tool:")
            self._traces[call.trace].calls += 1
            if self._queued_bytes - self._sent_bytes < _MAX_WAITING_BYTES:
                self._queued_bytes += _size(call)
                self._waiting.append(call)

    def _deliver(self, batch: list[ObservedCall]) -> None:
        """Stores one batch. While the ledger is away it keeps trying, until the collector gives up."""
        spans = None
        while not self._given_up.is_set():
            with suppress(UnavailableError):
                level = self._ledger.settings().settings.team_capture
                if level == "off":
                    return
                spans = spans or [_span(call, level == "full") for call in batch]
                refused = self._ledger.store_spans(self._stream, [text for _, text in spans])
                for call, (span, text) in zip(batch, spans, strict=True):
                    name = digest(text)
                    if name not in refused:
                        reference = SpanReference(trace_id=span.trace_id, span_id=span.span_id, digest=name)
                        self._traces[call.trace].spans.append(_StoredSpan(call.start, len(text), reference))
                return
            self._given_up.wait(_PAUSE_SECONDS)

    def _deliver_all(self) -> None:
        while not self._given_up.is_set() and (not self._closing.wait(_PAUSE_SECONDS) or self._waiting):
            while self._waiting:
                batch = []
                start = self._sent_bytes
                while self._waiting and self._sent_bytes - start < _BATCH_BYTES:
                    batch.append(self._waiting.popleft())
                    self._sent_bytes += _size(batch[-1])
                with suppress(LedgerError):  # The run was taken from this host. Its next append will say so.
                    self._deliver(batch)
                if self._sent_bytes - start < _BATCH_BYTES:
                    break

    def close(self, is_cancelled: Callable[[], bool] = lambda: True) -> None:
        """Waits for the spans that are still queued, until the run is cancelled or five minutes have passed."""
        if self._closing.is_set():
            return
        self._closing.set()
        deadline = time.monotonic() + _LAST_WAIT_SECONDS
        try:
            self._thread.join(1)
            while self._thread.is_alive() and time.monotonic() < deadline and not is_cancelled():
                self._thread.join(_PAUSE_SECONDS)
        finally:
            self._given_up.set()

    def _spans_of(self, traces: list[str]) -> list[_StoredSpan] | None:
        """Returns the traces' spans in order, or None if any is missing or they are too large.

        The host knows every call of a subject that it ran. Otherwise it knows only the calls that carried the trace id.
        """
        spans = []
        for trace in traces:
            known = self._traces.get(trace, _Trace())
            if len(known.spans) < known.calls or not self._is_observable.get(trace, known.calls):
                return None
            spans += known.spans
        is_small = len(spans) <= MAX_SPANS_AN_ANSWER and sum(span.size for span in spans) <= MAX_BYTES_AN_ANSWER
        return sorted(spans, key=lambda span: span.start) if is_small else None

    def _store_links(self, attempt: int, links: dict[bytes, tuple[int, list[str]]]) -> Iterator[EvidenceLinked]:
        """Stores the link documents, and yields the event that names those which were accepted."""
        refused = self._ledger.store_evidence(self._stream, list(links)) if links else []
        kept = [RowLink(row=row, traces=traces, link=digest(text)) for text, (row, traces) in links.items()]
        kept = [one for one in kept if one.link not in refused]
        if kept:
            yield EvidenceLinked(attempt=attempt, links=kept)

    def links(self, attempt: int, rows: Iterable[tuple[int, list[str]]]) -> Iterator[EvidenceLinked]:
        """Yields the events that link rows to their spans. `rows` has each row's index and trace ids.

        If a tool was called under no row's trace, the call could be any row's, so nothing is linked.
        """
        if not (self._traces or self._is_observable) or self._ledger.settings().settings.team_capture == "off":
            return
        rows = list(rows)
        recorded = {trace for _, traces in rows for trace in traces}
        if any(known.has_tools and trace not in recorded for trace, known in self._traces.items()):
            return
        links: dict[bytes, tuple[int, list[str]]] = {}
        count = size = 0
        for row, traces in rows:
            spans = self._spans_of(traces)
            if spans is not None:
                link = AnswerLink(
                    salt=new_salt(), row=row, traces=traces, dependencies=[span.reference for span in spans]
                )
                links[link.model_dump_json().encode()] = row, traces
                count += len(traces)
                size += sum(span.size for span in spans)
            if count >= _TRACES_AN_EVENT or size >= _BATCH_BYTES:
                yield from self._store_links(attempt, links)
                links = {}
                count = size = 0
        yield from self._store_links(attempt, links)
