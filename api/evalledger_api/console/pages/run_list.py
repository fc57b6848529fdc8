"""The pages that list runs."""

import re
from collections import defaultdict
from typing import Any

from fastapi import Response

from evalledger_api.console import charts
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import decided_pass_of
from evalledger_api.console.run_picker import RunKind, runs_of_kind
from evalledger_api.console.viewer import Viewer
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.operations.parameters import NumberCursor
from evalledger_schemas.operations.runs import SearchText
from evalledger_schemas.releases import GateStatus
from evalledger_schemas.views import RunView

router = console_router()

_RUNS_PER_PAGE = 40

_NAME = r"[^\x00-\x1f\x7f]{1,128}", "write one line of at most 128 characters"
_DATE = r".{1,64}", "write a date such as 2026-03-01, yesterday or 7d"
# Each filter that the page's query may have, with the form of its value and what to say of any other.
_FILTERS = {
    "name": _NAME,
    "verdict": ("pass|fail|inconclusive", "choose pass, fail or inconclusive"),
    "gate": _NAME,
    "branch": _NAME,
    "commit": ("[0-9a-fA-F]{4,64}", "write a commit's id, or at least its first 4 characters"),
    "id": ("[0-9a-fA-F]{1,32}", "write a run's id or the start of it, which has only 0-9 and a-f"),
    "since": _DATE,
    "until": _DATE,
    "reason": ("[a-z][a-z0-9_]{0,63}", "write a reason's code, such as `review_pending`"),
    "host": ("SHA256:[A-Za-z0-9+/]{43}", "write a key's whole id, which starts with `SHA256:`"),
    "unpriced_since": _DATE,
    "managed": ("true|false", "write true or false"),
}


def _given_filters(viewer: Viewer) -> dict[str, str]:
    """Returns the filters in the page's query that are not empty."""
    given = {name: viewer.request.query_params.get(name, "").strip() for name in _FILTERS}
    given["branch"] = given["branch"].removeprefix("refs/heads/")
    return {name: value for name, value in given.items() if value}


def _matching_runs(viewer: Viewer, filters: dict[str, str], cursor: str | None) -> Page[RunView]:
    """Returns a page of the runs that match. Raises, with the field's name, if a filter cannot be read."""
    arguments: dict[str, Any] = {}
    for name, value in filters.items():
        pattern, advice = _FILTERS[name]
        if not re.fullmatch(pattern, value):
            raise BadInputError("invalid_request", f"{name.replace('_', ' ').capitalize()}: {advice}")
        arguments[name] = value == "true" if name == "managed" else value
    return viewer.api.runs.page(limit=_RUNS_PER_PAGE, cursor=cursor, **arguments)


def _gates_by_baseline(gates: list[GateStatus]) -> dict[str, list[str]]:
    """Returns the names of the gates whose baseline each run is now."""
    names = defaultdict(list)
    for status in gates:
        if status.baseline:
            names[status.baseline.run].append(status.gate)
    return dict(names)


@router.get("/runs")
def runs_page(viewer: CurrentViewer, cursor: NumberCursor = None) -> Response:
    filters = _given_filters(viewer)
    try:
        page = _matching_runs(viewer, filters, cursor)
    except BadInputError as error:
        viewer.problem = error
        page = Page(items=[], next=None)
    rated = [(run, charts.lowest_rate(run, decided_pass_of(viewer, run))) for run in page.items]
    gates = viewer.all_items(viewer.api.gates.page)
    return viewer.render(
        "runs",
        page=page,
        rated=rated,
        trend=charts.trend(rated),
        filters=filters,
        gates=gates,
        baselines=_gates_by_baseline(gates),
    )


@router.get("/find-run")
def find_run_page(
    viewer: CurrentViewer, kind: RunKind = "sealed", search: SearchText = None, cursor: NumberCursor = None
) -> Response:
    """Searches the runs that a form's picker may choose from."""
    search = (search or "").strip()
    return viewer.render("find_run", page=runs_of_kind(viewer, kind, search, cursor), kind=kind, search=search)
