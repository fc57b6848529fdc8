"""The pages that show the audit log, one of its events, and who has read protected content."""

from typing import Annotated

from fastapi import Query, Response

from evalledger_api.console.event_summaries import EventSummary, summarise
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.parameters import NumberCursor, RowIndex

router = console_router()

_PAGE_SIZE = 50


@router.get("/log")
def log_page(viewer: CurrentViewer, before: Annotated[int | None, Query(ge=1)] = None) -> Response:
    checkpoint = Checkpoint.read(viewer.api.log.checkpoint())
    end = min(before or checkpoint.size, checkpoint.size)
    start = max(0, end - _PAGE_SIZE)
    summaries: list[EventSummary] = []
    index = start
    while index < end:  # The API may return fewer entries than were asked for.
        entries = viewer.api.log.entries(limit=end - index, cursor=str(index)).items
        if not entries:
            break
        summaries += map(summarise, entries)
        index = entries[-1].index + 1
    return viewer.render("log", checkpoint=checkpoint, entries=summaries[::-1], start=start, end=end)


@router.get("/log/reads")
def reads_page(viewer: CurrentViewer, cursor: NumberCursor = None) -> Response:
    return viewer.render("reads", page=viewer.api.retention.reads(limit=_PAGE_SIZE, cursor=cursor))


@router.get("/log/{index}")
def event_page(viewer: CurrentViewer, index: RowIndex) -> Response:
    entries = viewer.api.log.entries(limit=1, cursor=str(index)).items
    if not entries:
        raise BadInputError("event_not_found", f"the log has no event {index}")
    proof = viewer.api.log.inclusion_proof(index)
    return viewer.render("event", summary=summarise(entries[0]), line=entries[0].line, proof=proof)
