"""A pass or a sample, and one execution with its evidence."""

from fastapi import Response

from evalledger_api.console.answers import answers_of
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.public import passes, runs
from evalledger_api.public.guard import Prefix, RowIndex
from evalledger_api.public.passes import ExecutionCursor
from evalledger_schemas.base import WorkId
from evalledger_schemas.evaluators import EvaluatorId

router = console_router()


@router.get("/passes/{pass_id}")
def pass_page(viewer: Visit, pass_id: Prefix, failing: bool = False, cursor: ExecutionCursor = None) -> Response:
    graded = viewer.ask(passes.get_pass, pass_id=pass_id)
    found = viewer.ask(passes.list_executions, pass_id=graded.pass_id, passed=not failing, limit=40, cursor=cursor)
    answers = answers_of(viewer, graded.run_id, {one.row for one in found.items})
    run = viewer.ask(runs.get_run, run=graded.run_id)
    return viewer.render("pass", run=run, graded=graded, page=found, answers=answers, failing=failing)


@router.post("/passes/{pass_id}")
def act_on_pass(viewer: Visit, pass_id: WorkId) -> Response:
    def act() -> str:
        if viewer.form["do"] == "select":
            return f"/runs/{viewer.ask(passes.select_pass, pass_id=pass_id).run_id}?done=selected"
        return f"/passes/{viewer.ask(passes.cancel_pass, pass_id=pass_id).pass_id}"

    return viewer.submit(act, lambda: pass_page(viewer, pass_id))


@router.get("/passes/{pass_id}/{row}/{evaluator}")
def execution_page(viewer: Visit, pass_id: Prefix, row: RowIndex, evaluator: EvaluatorId) -> Response:
    graded = viewer.ask(passes.get_pass, pass_id=pass_id)
    place = {"pass_id": graded.pass_id, "row": row, "evaluator": evaluator}
    execution = viewer.ask(passes.get_execution, **place)
    is_open = execution.state in ("pending", "running", "waiting")
    return viewer.render(
        "execution",
        run=viewer.ask(runs.get_run, run=graded.run_id),
        graded=graded,
        execution=execution,
        is_open=is_open,
        shown=viewer.attempt(runs.get_answer, run=graded.run_id, row=row),
        inspection=None if is_open else viewer.attempt(passes.inspect_execution, **place),
    )
