"""Finds the runs that a form offers to choose from."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from evalledger_api.console.viewer import Viewer
from evalledger_schemas.views import RunView

RunKind = Literal["sealed", "readable"]

_IS_OF_KIND: dict[RunKind, Callable[[RunView], bool]] = {
    "sealed": lambda run: run.sealed,
    "readable": lambda run: run.sealed and not run.erased,
}


class RunChoices(NamedTuple):
    """What the macro in `parts/run_picker.html` shows. `chosen` is always among `runs`."""

    kind: RunKind
    chosen: RunView | None
    runs: list[RunView]


def run_choices(viewer: Viewer, chosen: str | None, kind: RunKind = "sealed") -> RunChoices:
    """Returns the newest runs of a kind, and the one that is chosen, however old it is."""
    current = viewer.maybe(viewer.api.runs.get, chosen) if chosen else None
    newest = filter(_IS_OF_KIND[kind], viewer.api.runs.page().items)
    runs = {run.run_id: run for run in [*newest, current] if run}
    return RunChoices(kind, current, list(runs.values()))
