"""A pass or a sample, and one execution with its evidence."""

from fastapi import Response

from evalledger_api.console.answers import answers_of
from evalledger_api.console.guard import Visit, console_router
from evalledger_schemas.base import WorkId
from evalledger_schemas.evaluators import EvaluatorId
from evalledger_schemas.operations.parameters import ExecutionCursor, IdPrefix, RowIndex

router = console_router()


@router.get("/passes/{pass_id}")
def pass_page(viewer: Visit, pass_id: IdPrefix, failing: bool = False, cursor: ExecutionCursor = None) -> Response:
    graded = viewer.api.passes.get(pass_id)
    found = viewer.api.passes.executions(graded.pass_id, passed=not failing, limit=40, cursor=cursor)
    answers = answers_of(viewer, graded.run_id, {one.row for one in found.items})
    run = viewer.api.runs.get(graded.run_id)
    return viewer.render("pass", run=run, graded=graded, page=found, answers=answers, failing=failing)


@router.post("/passes/{pass_id}")
def act_on_pass(viewer: Visit, pass_id: WorkId) -> Response:
    def act() -> str:
        if viewer.form["do"] == "select":
            return f"/runs/{viewer.api.passes.select(pass_id).run_id}?done=selected"
        return f"/passes/{viewer.api.passes.cancel(pass_id).pass_id}"

    return viewer.submit(act, lambda: pass_page(viewer, pass_id))


@router.get("/passes/{pass_id}/{row}/{evaluator}")
def execution_page(viewer: Visit, pass_id: IdPrefix, row: RowIndex, evaluator: EvaluatorId) -> Response:
    graded = viewer.api.passes.get(pass_id)
    execution = viewer.api.passes.execution(graded.pass_id, row, evaluator)
    is_open = execution.state in ("pending", "running", "waiting")
    return viewer.render(
        "execution",
        run=viewer.api.runs.get(graded.run_id),
        graded=graded,
        execution=execution,
        is_open=is_open,
        shown=viewer.attempt(viewer.api.runs.answer, graded.run_id, index=row),
        inspection=None
        if is_open
        else viewer.attempt(viewer.api.evidence.of_execution, graded.pass_id, row, evaluator),
    )
