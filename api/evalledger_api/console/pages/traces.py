"""The pages that list a trace's spans, and show one span."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_schemas.base import SpanId, TraceId
from evalledger_schemas.evidence import SpanOrigin
from evalledger_schemas.operations.parameters import SpanCursor

router = console_router()


@router.get("/traces/{trace}")
def trace_page(viewer: CurrentViewer, trace: TraceId, cursor: SpanCursor = None) -> Response:
    return viewer.render("trace", trace=trace, page=viewer.api.traces.page(trace, cursor=cursor))


@router.get("/traces/{trace}/{span}")
def span_page(viewer: CurrentViewer, trace: TraceId, span: SpanId, origin: SpanOrigin | None = None) -> Response:
    return viewer.render("span", found=viewer.api.traces.span(trace, span, origin=origin))
