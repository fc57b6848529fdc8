"""Signed events, read for showing. Nothing here checks a signature: `audit` does, away from the server."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_schemas.api import LogEntry

_NOTED = (
    "name",
    "attempt",
    "status",
    "cause",
    "isolation",
    "kind",
    "rows",
    "planned",
    "verdict",
    "outcome",
    "state",
    "gate",
)
_RUNS_TOGETHER = ("measurements.projected", "call.finished", "evidence.linked")


class Shown(NamedTuple):
    """`event` is None for a line that cannot be read. It may stand for `times` of its type in a row."""

    place: int
    event: Event | None
    notes: str
    times: int = 1


def shown(entry: LogEntry) -> Shown:
    try:
        event = read_admitted(entry.line.encode())
    except RefusedError as error:
        return Shown(entry.index, None, error.message)
    data = event.body.model_dump()
    notes = (f"{name} {data[name]}" for name in _NOTED if isinstance(data.get(name), str | int))
    return Shown(entry.index, event, ", ".join(notes))


def timeline(entries: Sequence[LogEntry]) -> list[Shown]:
    def kind(one: Shown) -> object:
        return one.event.header.type if one.event and one.event.header.type in _RUNS_TOGETHER else one.place

    groups = (list(same) for _, same in groupby(map(shown, entries), kind))
    return [same[0]._replace(notes="", times=len(same)) if same[1:] else same[0] for same in groups]
