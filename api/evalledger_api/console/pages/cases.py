"""A run's cases, and one of them with all that was said of it."""

from fastapi import Response

from evalledger_api.console.answers import grading_pass_of, policy_of, rows_of
from evalledger_api.console.guard import Visit, console_router
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.grading.views import shown_pass
from evalledger_schemas.api import RowView
from evalledger_schemas.operations.parameters import RowCursor, RowIndex, RunReference

router = console_router()


@router.get("/runs/{run}/cases")
def cases_page(viewer: Visit, run: RunReference, failing: bool = False, cursor: RowCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    found = rows_of(viewer, view.run_id, passed=not failing, limit=50, cursor=cursor, graded_by=shown_pass(view))
    return viewer.render("cases", run=view, page=found, failing=failing, policy=policy_of(viewer, view))


@router.get("/runs/{run}/cases/{row}")
def case_page(viewer: Visit, run: RunReference, row: RowIndex) -> Response:
    """It opens the evidence of the first evaluator that did not pass it. Each read of evidence is logged."""
    view, executions = viewer.api.runs.get(run), []
    answer = viewer.attempt(viewer.api.runs.answer, view.run_id, index=row)
    if isinstance(answer, BadInputError):
        raise answer
    graded = grading_pass_of(viewer, view)
    if graded:
        executions = [
            viewer.api.passes.execution(graded.pass_id, row=row, evaluator=stage.evaluator.evaluator_id)
            for stage in graded.stages
        ]
    if isinstance(answer, RowView):
        answer = answer.but(graded=[one.graded_score for one in executions])
    opened = next((one for one in executions if one.passed is False or one.state == "errored"), None)
    inspection = None
    if opened:
        name = opened.evaluator.evaluator_id
        inspection = viewer.attempt(viewer.api.evidence.of_execution, opened.pass_id, row=row, evaluator=name)
    return viewer.render(
        "case",
        run=view,
        row=row,
        shown=answer,
        policy=policy_of(viewer, view),
        executions=executions,
        opened=opened,
        inspection=inspection,
    )
