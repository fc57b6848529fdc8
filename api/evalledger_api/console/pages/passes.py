"""The pages that list a run's grading passes and samples, and show one, or one of its executions with the evidence."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import answers_of
from evalledger_schemas.base import WorkId
from evalledger_schemas.evaluators import EvaluatorId
from evalledger_schemas.operations.parameters import ExecutionCursor, IdPrefix, NumberCursor, RowIndex, RunReference

router = console_router()


@router.get("/runs/{run}/passes")
def passes_page(viewer: CurrentViewer, run: RunReference, cursor: NumberCursor = None) -> Response:
    view = viewer.api.runs.get(run)
    return viewer.render("passes", run=view, page=viewer.api.passes.page(view.run_id, limit=20, cursor=cursor))


@router.get("/passes/{pass_id}")
def pass_page(
    viewer: CurrentViewer, pass_id: IdPrefix, failing: bool = False, cursor: ExecutionCursor = None
) -> Response:
    grading_pass = viewer.api.passes.get(pass_id)
    page = viewer.api.passes.executions(grading_pass.pass_id, passed=not failing, limit=40, cursor=cursor)
    answers = answers_of(viewer, grading_pass.run_id, {execution.row for execution in page.items})
    run = viewer.api.runs.get(grading_pass.run_id)
    return viewer.render("pass", run=run, grading_pass=grading_pass, page=page, answers=answers, failing=failing)


@router.post("/passes/{pass_id}")
def act_on_pass(viewer: CurrentViewer, pass_id: WorkId) -> Response:
    """Selects or cancels a grading pass, according to the button that was pressed."""

    def act() -> str:
        if viewer.form["do"] == "select":
            return f"/runs/{viewer.api.passes.select(pass_id).run_id}?done=selected"
        return f"/passes/{viewer.api.passes.cancel(pass_id).pass_id}"

    return viewer.submit(act, lambda: pass_page(viewer, pass_id))


@router.get("/passes/{pass_id}/{row}/{evaluator}")
def execution_page(viewer: CurrentViewer, pass_id: IdPrefix, row: RowIndex, evaluator: EvaluatorId) -> Response:
    grading_pass = viewer.api.passes.get(pass_id)
    execution = viewer.api.passes.execution(grading_pass.pass_id, row, evaluator)
    is_open = execution.state in ("pending", "running", "waiting")
    inspection = None
    if not is_open:
        inspection = viewer.attempt(viewer.api.evidence.of_execution, grading_pass.pass_id, row, evaluator)
    return viewer.render(
        "execution",
        run=viewer.api.runs.get(grading_pass.run_id),
        grading_pass=grading_pass,
        execution=execution,
        is_open=is_open,
        row_view=viewer.attempt(viewer.api.runs.answer, grading_pass.run_id, row),
        inspection=inspection,
    )
