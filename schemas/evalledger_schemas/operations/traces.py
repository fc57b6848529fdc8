"""Declares the operations on spans, erasure, retention and storage."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import Page
from evalledger_schemas.base import Digest, RunId, SpanId, TraceId, WorkId
from evalledger_schemas.evidence import SpanOrigin, SpanSummary, SpanView
from evalledger_schemas.operations.declaration import ApiGroup, Json, operation
from evalledger_schemas.operations.parameters import ArrivalCursor, Limit, NumberCursor, RowIndex, SpanCursor
from evalledger_schemas.permissions import ADMINISTER, ERASE, READ_LOG, SEE_RUNS, SEE_SPAN_BODIES, SEE_SPANS
from evalledger_schemas.retention import Erased, ErasedFiles, LoggedRead, Retention, Storage


class TracesApi(ApiGroup):
    """Reads the spans that the gateway captured, and those that other programs sent."""

    @operation("list_spans", "GET", "/api/v1/spans", needs=SEE_SPANS)
    def newest(self, *, limit: Limit = 100, cursor: ArrivalCursor = None) -> Page[SpanSummary]:
        """Lists spans without their bodies, the last to arrive first."""

    @operation("get_trace", "GET", "/api/v1/traces/{trace}", needs=SEE_SPANS)
    def page(self, trace: TraceId, *, limit: Limit = 100, cursor: SpanCursor = None) -> Page[SpanSummary]:
        """Lists one trace's spans without their bodies, by id."""

    @operation("get_span", "GET", "/api/v1/traces/{trace}/spans/{span}", needs=SEE_SPAN_BODIES)
    def span(self, trace: TraceId, span: SpanId, *, origin: SpanOrigin | None = None) -> SpanView:
        """Returns a span with its bodies, and logs the read.

        The span of an evaluator's call also needs both evaluation permissions.
        """


class RetentionApi(ApiGroup):
    """Erases content, sets how long it is kept, and shows who has read it."""

    @operation("erase_trace", "POST", "/api/v1/traces/{trace}/erase", needs=ERASE)
    def erase_trace(self, trace: TraceId) -> Erased:
        """Destroys a trace's spans, those that arrive later, and all that was made from them."""

    @operation("erase_span", "POST", "/api/v1/traces/{trace}/spans/{span}/erase", needs=ERASE)
    def erase_span(self, trace: TraceId, span: SpanId) -> Erased:
        """Destroys one span, and all that was made from it."""

    @operation("erase_answer", "POST", "/api/v1/runs/{run}/answers/{row}/erase", needs=ERASE)
    def erase_answer(self, run: RunId, row: RowIndex) -> Erased:
        """Destroys one answer, its traces, all that was made from it, and the run's native files and logs."""

    @operation("erase_suite", "POST", "/api/v1/workflows/{digest}/erase", needs=ERASE)
    def erase_suite(self, workflow: Annotated[Digest, Field(alias="digest")]) -> ErasedFiles:
        """Destroys a workflow version's uploaded files, except those of another version. They can be sent again."""

    @operation("erase_file", "POST", "/api/v1/files/{digest}/erase", needs=ERASE)
    def erase_file(self, digest: Digest) -> ErasedFiles:
        """Destroys one uploaded file in every version that has it. The same bytes are refused from then on."""

    @operation("erase_reason", "POST", "/api/v1/proposals/{proposal}/reason/erase", needs=ERASE)
    def erase_reason(self, proposal: WorkId) -> Erased:
        """Destroys a proposal's reason, and those that it had before an edit. The proposal itself stays as it is."""

    @operation("get_storage", "GET", "/api/v1/storage", needs=SEE_RUNS)
    def storage(self) -> Storage:
        """Returns the size of the team's content, and the most that it may have."""

    @operation("get_retention", "GET", "/api/v1/retention", needs=SEE_RUNS)
    def get(self) -> Retention:
        """Returns how long evidence, runs' content and uploaded suites are kept."""

    @operation("set_retention", "PUT", "/api/v1/retention", needs=(*ADMINISTER, *ERASE))
    def set(self, retention: Retention | Json) -> Retention:
        """Sets how long content is kept. It also applies to what is already stored."""

    @operation("list_reads", "GET", "/api/v1/reads", needs=READ_LOG)
    def reads(self, *, limit: Limit = 100, cursor: NumberCursor = None) -> Page[LoggedRead]:
        """Lists who read which protected content, newest first."""
