"""The audit log, one of its events, and who read protected content."""

from typing import Annotated

from fastapi import Query, Response

from evalledger_api.console import events
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.public import log, traces
from evalledger_api.public.guard import NumberCursor, RowIndex
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.log.checkpoint import Checkpoint

router = console_router()

_EVENTS = 50


@router.get("/log")
def log_page(viewer: Visit, before: Annotated[int | None, Query(ge=1)] = None) -> Response:
    checkpoint = Checkpoint.read(bytes(viewer.ask(log.get_checkpoint).body).decode())
    end = min(before or checkpoint.size, checkpoint.size)
    start, found = max(0, end - _EVENTS), list[events.Shown]()
    while (place := found[-1].place + 1 if found else start) < end and (
        entries := viewer.ask(log.list_entries, limit=end - place, cursor=str(place)).items
    ):
        found += map(events.shown, entries)
    return viewer.render("log", checkpoint=checkpoint, entries=found[::-1], start=start, end=end)


@router.get("/log/reads")
def reads_page(viewer: Visit, cursor: NumberCursor = None) -> Response:
    return viewer.render("reads", page=viewer.ask(traces.list_reads, limit=_EVENTS, cursor=cursor))


@router.get("/log/{index}")
def event_page(viewer: Visit, index: RowIndex) -> Response:
    if not (found := viewer.ask(log.list_entries, limit=1, cursor=str(index)).items):
        raise BadInputError("event_not_found", f"the log has no event {index}")
    proof = bytes(viewer.ask(log.get_inclusion_proof, index=index).body).decode()
    return viewer.render("event", shown=events.shown(found[0]), line=found[0].line, proof=proof)
