"""The pages that show one case with its answer, scores, evidence and traces."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.run_parts import grading_pass_of, policy_of
from evalledger_schemas.api import RowView
from evalledger_schemas.base import SpanId, TraceId
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evidence import SpanOrigin
from evalledger_schemas.operations.parameters import RowIndex, RunReference, SpanCursor

router = console_router()


@router.get("/runs/{run}/cases/{row}")
def case_page(viewer: CurrentViewer, run: RunReference, row: RowIndex) -> Response:
    """Shows a case, with the evidence of the first evaluator that did not pass it. Reading evidence is logged."""
    view = viewer.api.runs.get(run)
    answer = viewer.attempt(viewer.api.runs.answer, view.run_id, row)
    if isinstance(answer, BadInputError):
        raise answer
    grading_pass = grading_pass_of(viewer, view)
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
        policy=policy_of(viewer, view),
        executions=executions,
        first_failure=first_failure,
        inspection=inspection,
    )


@router.get("/traces/{trace}")
def trace_page(viewer: CurrentViewer, trace: TraceId, cursor: SpanCursor = None) -> Response:
    return viewer.render("trace", trace=trace, page=viewer.api.traces.page(trace, cursor=cursor))


@router.get("/traces/{trace}/{span}")
def span_page(viewer: CurrentViewer, trace: TraceId, span: SpanId, origin: SpanOrigin | None = None) -> Response:
    return viewer.render("span", found=viewer.api.traces.span(trace, span, origin=origin))
