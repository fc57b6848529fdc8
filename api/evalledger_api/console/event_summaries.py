"""Summarises signed events for the log and timeline pages. It checks no signature: `evalledger audit` does that."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_schemas.api import LogEntry
from evalledger_schemas.errors import RefusedError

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


def summarise(entry: LogEntry) -> EventSummary:
    try:
        event = read_admitted(entry.line.encode())
    except RefusedError as error:
        return EventSummary(entry.index, None, error.message)
    data = event.body.model_dump()
    notes = (f"{name} {data[name]}" for name in _SUMMARY_FIELDS if isinstance(data.get(name), str | int))
    return EventSummary(entry.index, event, ", ".join(notes))


def timeline(entries: Sequence[LogEntry]) -> list[EventSummary]:
    """Summarises the entries, collapsing consecutive events of a repetitive type into one line."""

    def group_key(summary: EventSummary) -> object:
        event = summary.event
        return event.header.type if event and event.header.type in _COLLAPSED_TYPES else summary.position

    groups = (list(group) for _, group in groupby(map(summarise, entries), group_key))
    return [group[0]._replace(notes="", times=len(group)) if len(group) > 1 else group[0] for group in groups]
