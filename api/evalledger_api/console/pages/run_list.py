"""The page that lists runs."""

from typing import Literal

from fastapi import Response

from evalledger_api.console import charts
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import grading_pass_of
from evalledger_api.console.run_picker import RunKind, runs_of_kind
from evalledger_schemas.base import Verdict
from evalledger_schemas.operations.parameters import NumberCursor
from evalledger_schemas.operations.runs import NamePart, SearchText

router = console_router()

_RUNS_PER_PAGE = 40


@router.get("/runs")
def runs_page(
    viewer: CurrentViewer, name: NamePart = None, verdict: Verdict | Literal[""] = "", cursor: NumberCursor = None
) -> Response:
    name = (name or "").strip()
    page = viewer.api.runs.page(limit=_RUNS_PER_PAGE, cursor=cursor, name=name, verdict=verdict or None)
    rated = [(run, charts.lowest_rate(run, grading_pass_of(viewer, run))) for run in page.items]
    return viewer.render("runs", page=page, rated=rated, trend=charts.trend(rated), name=name, verdict=verdict)


@router.get("/find-run")
def find_run_page(
    viewer: CurrentViewer, kind: RunKind = "sealed", search: SearchText = None, cursor: NumberCursor = None
) -> Response:
    """Searches the runs that a form's picker may choose from."""
    search = (search or "").strip()
    return viewer.render("find_run", page=runs_of_kind(viewer, kind, search, cursor), kind=kind, search=search)
