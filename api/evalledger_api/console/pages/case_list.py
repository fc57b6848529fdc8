"""The page that lists a run's cases."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import policy_of, rows_of
from evalledger_kernel.grading.views import shown_pass
from evalledger_schemas.operations.parameters import RowCursor, RunReference

router = console_router()


@router.get("/runs/{run}/cases")
def cases_page(viewer: CurrentViewer, run: RunReference, failing: bool = False, cursor: RowCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    page = rows_of(viewer, view.run_id, passed=not failing, limit=50, cursor=cursor, graded_by=shown_pass(view))
    return viewer.render("cases", run=view, page=page, failing=failing, policy=policy_of(viewer, view))
