"""The pages that show a trace as a tree with timings, and one span with its bodies."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.span_tree import span_tree
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.base import SpanId, TraceId
from evalledger_schemas.evidence import SpanOrigin
from evalledger_schemas.operations.parameters import SpanCursor

router = console_router()


@router.get("/traces/{trace}")
def trace_page(viewer: CurrentViewer, trace: TraceId, cursor: SpanCursor = None) -> Response:
    page = viewer.api.traces.page(trace, limit=MAX_PAGE_ITEMS, cursor=cursor)
    is_whole = not (cursor or page.next)
    return viewer.render("trace", trace=trace, page=page, tree=span_tree(page.items), is_whole=is_whole)


@router.get("/traces/{trace}/{span}")
def span_page(viewer: CurrentViewer, trace: TraceId, span: SpanId, origin: SpanOrigin | None = None) -> Response:
    return viewer.render("span", found=viewer.api.traces.span(trace, span, origin=origin))
