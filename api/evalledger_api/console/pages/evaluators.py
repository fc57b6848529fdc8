"""The pages that list, show and import the team's evaluators, and try one on chosen answers."""

from itertools import groupby

from fastapi import Response

from evalledger_api.console.forms import read_as_file
from evalledger_api.console.guard import UPLOADS_TO, CurrentViewer, console_router
from evalledger_api.console.run_parts import rows_of
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_api.console.viewer import Viewer
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_kernel.arguments import build_request
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import MAX_IMPORT_BYTES, EvaluatorId, GradingPlan, PlannedStage
from evalledger_schemas.grading import SampleRequest
from evalledger_schemas.operations.grading import VersionNumber
from evalledger_schemas.operations.parameters import RowCursor
from evalledger_schemas.passes import EvaluatorVersion

router = console_router()

_FORM_OVERHEAD_BYTES = 4 << 10


def versions_by_id(viewer: Viewer) -> dict[str, list[EvaluatorVersion]]:
    """Returns the versions of each of the team's evaluators, newest first."""
    all_versions = viewer.all_items(viewer.api.evaluators.page)
    return {name: list(versions)[::-1] for name, versions in groupby(all_versions, lambda saved: saved.evaluator_id)}


@router.get("/evaluators")
def evaluators_page(viewer: CurrentViewer) -> Response:
    picker = ToolPicker(viewer.api.grading)
    return viewer.render("evaluators", known=versions_by_id(viewer), picker=picker)


@router.post(
    "/evaluators",
    openapi_extra={UPLOADS_TO: "import_evaluators", BODY_LIMIT: MAX_IMPORT_BYTES + _FORM_OVERHEAD_BYTES},
)
def import_file(viewer: CurrentViewer) -> Response:
    def act() -> str:
        if not (viewer.upload and viewer.upload.filename):
            raise BadInputError("invalid_request", "choose a YAML or JSON file to import")
        evaluators = read_as_file(viewer.readers.evaluators, viewer.upload.filename, viewer.upload.file.read())
        saved = viewer.api.evaluators.save(evaluators)
        return f"/evaluators?done={'imported' if saved.new else 'unchanged'}"

    return viewer.submit(act, lambda: evaluators_page(viewer))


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
