"""The pages that show the audit log, a run's timeline, one event, and who has read protected content.

They check no signature: `evalledger audit` does that.
"""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from typing import Annotated, NamedTuple

from fastapi import Query, Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.log.checkpoint import Checkpoint
from evalledger_schemas.api import LogEntry, Page
from evalledger_schemas.base import MAX_SAFE_INTEGER
from evalledger_schemas.bodies import BODIES
from evalledger_schemas.errors import BadInputError, LedgerError, RefusedError
from evalledger_schemas.log_search import LEDGER, OPERATOR, LoggedEvent
from evalledger_schemas.operations.parameters import EventCursor, NumberCursor, RowIndex, RunReference

router = console_router()

_PAGE_SIZE = 50
_FILTERS = ("actor", "type", "object", "since", "until")
# The fields of an event's body that its summary mentions.
_SUMMARY_FIELDS = (
    "name", "attempt", "status", "cause", "isolation", "kind", "rows", "planned", "verdict", "outcome", "state", "row",
    "scope",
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


def _actor_choices(viewer: Viewer, chosen: str) -> list[tuple[str, str]]:
    """Returns the actors that the viewer can know of, each with its name, and the chosen one in any case."""
    people = viewer.all_items(viewer.api.team.principals) if viewer.may(viewer.api.team.principals) else []
    people += [viewer.me.principal] if viewer.me and viewer.me.principal else []
    named = {person.id: viewer.name_of(person.id) for person in people}
    for host in viewer.all_items(viewer.api.hosts.page):
        key = f"key {host.key_id.removeprefix('SHA256:')[:12]}"
        named[host.key_id] = f"{host.name} ({key})" if host.name else key
    named |= {OPERATOR: viewer.name_of(None), LEDGER: "the ledger"}
    if chosen and chosen not in named:
        named[chosen] = viewer.name_of(chosen)
    return sorted(named.items(), key=lambda choice: choice[1].casefold())


def _is_day(text: str) -> bool:
    """Says whether a date field can hold a text. An address may also have a time, or such as `7d`."""
    try:
        return not text or date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


@router.get("/log")
def log_page(viewer: CurrentViewer, before: Annotated[int | None, Query(ge=1, le=MAX_SAFE_INTEGER)] = None) -> Response:
    checkpoint = Checkpoint.read(viewer.api.log.checkpoint())
    filters = {name: viewer.request.query_params.get(name, "").strip() for name in _FILTERS}
    wanted = {name: value or None for name, value in filters.items()}
    page = viewer.attempt(viewer.api.log.search, limit=_PAGE_SIZE, cursor=str(before) if before else None, **wanted)
    if isinstance(page, LedgerError):
        viewer.problem, page = page, Page[LoggedEvent](items=[], next=None)
    types = sorted({body.TYPE for body in BODIES} | {filters["type"]} - {""})
    return viewer.render(
        "log",
        checkpoint=checkpoint,
        entries=[(event, _summarise(event)) for event in page.items],
        filters=filters,
        days=[name for name in ("since", "until") if _is_day(filters[name])],
        actors=_actor_choices(viewer, filters["actor"]),
        types=[(name, name) for name in types],
        before=before,
        older=page.next,
    )


@router.get("/log/reads")
def reads_page(viewer: CurrentViewer, cursor: NumberCursor = None) -> Response:
    return viewer.render("reads", page=viewer.api.retention.reads(limit=_PAGE_SIZE, cursor=cursor))


@router.get("/log/{index}")
def event_page(viewer: CurrentViewer, index: RowIndex) -> Response:
    entries = viewer.api.log.entries(limit=1, cursor=str(index)).items
    if not entries:
        raise BadInputError("event_not_found", f"the log has no event {index}")
    proof = viewer.api.log.inclusion_proof(index)
    found = viewer.maybe(viewer.api.log.search, limit=1, cursor=str(index + 1))  # A damaged log cannot be searched.
    named = found.items[0] if found and found.items else None
    return viewer.render("event", summary=_summarise(entries[0]), named=named, line=entries[0].line, proof=proof)


@router.get("/runs/{run}/timeline")
def timeline_page(viewer: CurrentViewer, run: RunReference, cursor: EventCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    page = viewer.attempt(viewer.api.runs.events, view.run_id, limit=200, cursor=cursor)
    steps = [] if isinstance(page, LedgerError) else _timeline(page.items)
    hosts = viewer.all_items(viewer.api.hosts.page) if steps else []
    names = {host.key_id: host.name for host in hosts}
    return viewer.render("timeline", run=view, page=page, steps=steps, host_names=names)
