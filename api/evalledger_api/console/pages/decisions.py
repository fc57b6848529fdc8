"""The page that lists a run's decisions."""

from fastapi import Response

from evalledger_api.console.decision_details import decisions_of, details_of
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_schemas.operations.parameters import NumberCursor, RunReference

router = console_router()


@router.get("/runs/{run}/decisions")
def decisions_page(viewer: CurrentViewer, run: RunReference, cursor: NumberCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    page = decisions_of(viewer, view, limit=10, cursor=cursor)
    listed = [details_of(viewer, view, decision) for decision in page.items]
    return viewer.render("decisions", run=view, page=page, listed=listed)
