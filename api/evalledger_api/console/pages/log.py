"""The pages that show the audit log, a run's timeline, one event, and who has read protected content.

They check no signature: `evalledger audit` does that.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, NamedTuple

from fastapi import Query, Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.api import LogEntry
from evalledger_schemas.errors import BadInputError, LedgerError, RefusedError
from evalledger_schemas.operations.parameters import EventCursor, NumberCursor, RowIndex, RunReference

router = console_router()

_PAGE_SIZE = 50
# The fields of an event's body that its summary mentions.
_SUMMARY_FIELDS = (
    "name", "attempt", "status", "cause", "isolation", "kind", "rows", "planned", "verdict", "outcome", "state", "gate",
)  # fmt: skip
_COLLAPSED_TYPES = ("measurements.projected", "call.finished", "evidence.linked")


class EventSummary(NamedTuple):
    """One line in a list of events. It stands for `times` events in a row. `event` is None if it is unreadable."""

    position: int
    event: Event | None
    notes: str
    times: int = 1


def _summarise(entry: LogEntry) -> EventSummary:
    try:
        event = read_admitted(entry.line.encode())
    except RefusedError as error:
        return EventSummary(entry.index, None, error.message)
    data = event.body.model_dump()
    notes = (f"{name} {data[name]}" for name in _SUMMARY_FIELDS if isinstance(data.get(name), str | int))
    return EventSummary(entry.index, event, ", ".join(notes))


def _timeline(entries: Sequence[LogEntry]) -> list[EventSummary]:
    """Summarises the entries, collapsing consecutive events of a repetitive type into one line."""

    def group_key(summary: EventSummary) -> object:
        event = summary.event
        return event.header.type if event and event.header.type in _COLLAPSED_TYPES else summary.position

    groups = (list(group) for _, group in groupby(map(_summarise, entries), group_key))
    return [group[0]._replace(notes="", times=len(group)) if len(group) > 1 else group[0] for group in groups]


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
        summaries += map(_summarise, entries)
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
    return viewer.render("event", summary=_summarise(entries[0]), line=entries[0].line, proof=proof)


@router.get("/runs/{run}/timeline")
def timeline_page(viewer: CurrentViewer, run: RunReference, cursor: EventCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    page = viewer.attempt(viewer.api.runs.events, view.run_id, limit=200, cursor=cursor)
    steps = [] if isinstance(page, LedgerError) else _timeline(page.items)
    return viewer.render("timeline", run=view, page=page, steps=steps)
