"""The page that shows one case of a run, with its answer, scores, labels, evidence, traces and history."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.label_parts import labels_of_case
from evalledger_api.console.run_parts import decided_run
from evalledger_api.console.viewer import Viewer
from evalledger_schemas.api import RowView
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.operations.parameters import EventCursor, IdPrefix, RowIndex, RunReference

router = console_router()

_TRIALS_A_PAGE = 20


def _has_spans(viewer: Viewer, trace: str) -> bool:
    """Says whether a trace may have a span. An answer is given a trace whether or not it makes a call."""
    page = viewer.attempt(viewer.api.traces.page, trace, limit=1)
    return not (isinstance(page, LedgerError) and page.code == "trace_not_found")


@router.get("/runs/{run}/cases/{row}")
def case_page(
    viewer: CurrentViewer,
    run: RunReference,
    row: RowIndex,
    decision: IdPrefix | None = None,
    any_name: bool = False,
    cursor: EventCursor = None,
) -> Response:
    """Shows a case, with the evidence of the first evaluator that did not pass it. Reading evidence is logged."""
    shown = decided_run(viewer, run, decision)
    view = shown.run
    answer = viewer.attempt(viewer.api.runs.answer, view.run_id, row)
    if isinstance(answer, BadInputError):
        raise answer
    pass_id = shown.pass_id if shown.is_earlier else shown.pass_id or view.selected_pass
    grading_pass = viewer.api.passes.get(pass_id) if pass_id else None
    executions = []
    if grading_pass:
        evaluators = [stage.evaluator.evaluator_id for stage in grading_pass.stages]
        executions = [viewer.api.passes.execution(grading_pass.pass_id, row, evaluator) for evaluator in evaluators]
    if isinstance(answer, RowView):
        answer = answer.model_copy(update={"graded": [execution.graded_score for execution in executions]})
    first_failure = next(
        (execution for execution in executions if execution.passed is False or execution.state == "errored"), None
    )
    inspection = None
    if first_failure:
        name = first_failure.evaluator.evaluator_id
        inspection = viewer.attempt(viewer.api.evidence.of_execution, first_failure.pass_id, row, name)
    return viewer.render(
        "case",
        run=view,
        row=row,
        row_view=answer,
        shown=shown,
        executions=executions,
        first_failure=first_failure,
        inspection=inspection,
        labels=labels_of_case(viewer, view.run_id, row),
        traces=[trace for trace in answer.traces if _has_spans(viewer, trace)] if isinstance(answer, RowView) else [],
        history=viewer.api.cases.history_of_row(
            view.run_id, row, any_name=any_name, limit=_TRIALS_A_PAGE, cursor=cursor
        ),
        any_name=any_name,
    )
