"""The page that shows what the framework printed in a run."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.log_excerpt import excerpt
from evalledger_api.web.guard import streaming_response
from evalledger_schemas.base import RunId
from evalledger_schemas.operations.parameters import NumberCursor, RunReference
from evalledger_schemas.operations.runs import AttemptNumber

router = console_router()


@router.get("/runs/{run}/log")
def run_log_page(
    viewer: CurrentViewer, run: RunReference, attempt: AttemptNumber = None, cursor: NumberCursor = None
) -> Response:
    view = viewer.api.runs.get(run)
    page = viewer.attempt(lambda: excerpt(viewer.api.runs.log(view.run_id, attempt=attempt), int(cursor or 0)))
    return viewer.render("run_log", run=view, attempt=attempt or view.attempts, page=page, start=int(cursor or 0))


@router.get("/runs/{run}/log.txt")
def run_log_file(viewer: CurrentViewer, run: RunId, attempt: AttemptNumber = None) -> Response:
    response = streaming_response(viewer.api.runs.log(run, attempt=attempt), "application/octet-stream")
    response.headers["Content-Disposition"] = f"attachment; filename={run[:12]}.log"
    return response
