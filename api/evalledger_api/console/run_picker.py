"""Finds the runs that a form offers to choose from."""

from typing import Any, Literal, NamedTuple

from evalledger_api.console.viewer import Viewer
from evalledger_schemas.api import Page
from evalledger_schemas.views import RunView

# A readable run is sealed, and still has its answers.
RunKind = Literal["sealed", "readable"]

_FILTERS_OF_KIND: dict[RunKind, dict[str, Any]] = {
    "sealed": {"sealed": True},
    "readable": {"sealed": True, "erased": False},
}
_RUNS_AT_ONCE = 50


class RunChoices(NamedTuple):
    """What the macro in `parts/run_picker.html` shows. `chosen` is always among `runs`.

    With `has_more`, the team has older runs of this kind, and the picker offers a search.
    """

    kind: RunKind
    chosen: RunView | None
    runs: list[RunView]
    has_more: bool = False


def runs_of_kind(viewer: Viewer, kind: RunKind, search: str = "", cursor: str | None = None) -> Page[RunView]:
    """Returns a page of the runs of a kind, newest first. `search` is part of a name, or starts an id or a commit."""
    return viewer.api.runs.page(limit=_RUNS_AT_ONCE, cursor=cursor, search=search or None, **_FILTERS_OF_KIND[kind])


def run_choices(viewer: Viewer, chosen: str | None, kind: RunKind = "sealed") -> RunChoices:
    """Returns the newest runs of a kind, and the one that is chosen, however old it is."""
    current = viewer.maybe(viewer.api.runs.get, chosen.strip()) if chosen else None
    newest = runs_of_kind(viewer, kind)
    runs = {run.run_id: run for run in [*newest.items, current] if run}
    return RunChoices(kind, current, list(runs.values()), newest.next is not None)
