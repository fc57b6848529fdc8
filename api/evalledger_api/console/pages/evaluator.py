"""The page that shows one evaluator, and tries it on chosen answers."""

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages.evaluators import versions_by_id
from evalledger_api.console.run_parts import rows_of
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_kernel.arguments import build_request
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import EvaluatorId, GradingPlan, PlannedStage
from evalledger_schemas.grading import SampleRequest
from evalledger_schemas.operations.grading import VersionNumber
from evalledger_schemas.operations.parameters import RowCursor

router = console_router()


@router.get("/evaluators/{evaluator}")
def evaluator_page(
    viewer: CurrentViewer,
    evaluator: EvaluatorId,
    version: VersionNumber = None,
    run: str = "",
    cursor: RowCursor = None,
) -> Response:
    known = versions_by_id(viewer)
    saved = next((one for one in known.get(evaluator, []) if version in (None, one.version)), None)
    if not saved:
        raise BadInputError("evaluator_not_found", "the team has no such evaluator, or no such version of it")
    chosen = viewer.api.runs.get(run) if run else None
    runs = [chosen, *(one for one in viewer.api.runs.page().items if one.sealed and not one.erased)]
    return viewer.render(
        "evaluator",
        saved=saved,
        versions=known[evaluator],
        document=viewer.attempt(viewer.api.evaluators.get, evaluator, version=saved.version),
        picker=ToolPicker(viewer.api.grading),
        enrichers=[
            versions[0]
            for name, versions in known.items()
            if versions[0].kind == "tool_validator" and name != evaluator
        ],
        choices={one.run_id: one for one in runs if one}.values(),
        run=chosen,
        page=chosen and rows_of(viewer, chosen.run_id, limit=25, cursor=cursor),
    )


@router.post("/evaluators/{evaluator}")
def try_evaluator(
    viewer: CurrentViewer, evaluator: EvaluatorId, run: str, version: VersionNumber = None, cursor: RowCursor = None
) -> Response:
    """Requests a sample: the evaluator grades the ticked answers, and the run gets no score from it."""
    form = viewer.form

    def act() -> str:
        rows = [form.whole_number(name, "row") for name in form if name.startswith("row:")]
        if not rows:
            raise BadInputError("invalid_request", "tick at least one answer")
        name, _, number = form["enrichment"].partition("@")
        enrichment = build_request(PlannedStage, evaluator_id=name, version=number) if name else None
        source = "enrichment" if enrichment else "generation"
        stage = build_request(PlannedStage, evaluator_id=evaluator, version=version, evidence_from=source)
        plan = build_request(GradingPlan, enrichment=enrichment, judges=[stage])
        request = build_request(SampleRequest, plan=plan, rows=rows)
        sample = viewer.api.passes.sample(run, request, idempotency_key=viewer.idempotency_key)
        return f"/passes/{sample.pass_id}"

    return viewer.submit(act, lambda: evaluator_page(viewer, evaluator, version, run, cursor))
