"""The audit log, one of its events, and who read protected content."""

from typing import Annotated

from fastapi import Query, Response

from evalledger_api.console import events
from evalledger_api.console.guard import Visit, console_router
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.operations.parameters import NumberCursor, RowIndex

router = console_router()

_EVENTS = 50


@router.get("/log")
def log_page(viewer: Visit, before: Annotated[int | None, Query(ge=1)] = None) -> Response:
    checkpoint = Checkpoint.read(viewer.api.log.checkpoint())
    end = min(before or checkpoint.size, checkpoint.size)
    start, found = max(0, end - _EVENTS), list[events.Shown]()
    while (place := found[-1].place + 1 if found else start) < end and (
        entries := viewer.api.log.entries(limit=end - place, cursor=str(place)).items
    ):
        found += map(events.shown, entries)
    return viewer.render("log", checkpoint=checkpoint, entries=found[::-1], start=start, end=end)


@router.get("/log/reads")
def reads_page(viewer: Visit, cursor: NumberCursor = None) -> Response:
    return viewer.render("reads", page=viewer.api.retention.reads(limit=_EVENTS, cursor=cursor))


@router.get("/log/{index}")
def event_page(viewer: Visit, index: RowIndex) -> Response:
    if not (found := viewer.api.log.entries(limit=1, cursor=str(index)).items):
        raise BadInputError("event_not_found", f"the log has no event {index}")
    proof = viewer.api.log.inclusion_proof(index)
    return viewer.render("event", shown=events.shown(found[0]), line=found[0].line, proof=proof)
