"""The team's evaluators: their versions, importing them, and trying one on chosen answers."""

from typing import Annotated

from fastapi import Query, Response

from evalledger_api.console.answers import rows_of
from evalledger_api.console.forms import checked, read_as_file
from evalledger_api.console.guard import UPLOADS_TO, Visit, console_router
from evalledger_api.console.picker import Picker
from evalledger_api.console.planner import versions_by_id
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.evaluators import (
    MAX_IMPORT_BYTES,
    MAX_VERSION,
    EvaluatorId,
    GradingPlan,
    PlannedStage,
)
from evalledger_schemas.grading import SampleRequest
from evalledger_schemas.operations.parameters import RowCursor

router = console_router()

Version = Annotated[int | None, Query(ge=1, le=MAX_VERSION)]
_ROOM_FOR_THE_FORM = 4 << 10


@router.get("/evaluators")
def evaluators_page(viewer: Visit) -> Response:
    picker = Picker(viewer.api.grading.settings(), viewer.api.grading.reports())
    return viewer.render("evaluators", known=versions_by_id(viewer), picker=picker)


@router.post(
    "/evaluators",
    openapi_extra={UPLOADS_TO: "import_evaluators", BODY_LIMIT: MAX_IMPORT_BYTES + _ROOM_FOR_THE_FORM},
)
def import_file(viewer: Visit) -> Response:
    def act() -> str:
        if not (viewer.upload and viewer.upload.filename):
            raise BadInputError("invalid_request", "choose a YAML or JSON file to import")
        found = read_as_file(viewer.readers.evaluators, viewer.upload.filename, viewer.upload.file.read())
        saved = viewer.api.evaluators.save(found)
        return f"/evaluators?done={'imported' if saved.new else 'unchanged'}"

    return viewer.submit(act, lambda: evaluators_page(viewer))


@router.get("/evaluators/{evaluator}")
def evaluator_page(
    viewer: Visit, evaluator: EvaluatorId, version: Version = None, run: str = "", cursor: RowCursor = None
) -> Response:
    known = versions_by_id(viewer)
    if not (saved := next((one for one in known.get(evaluator, []) if version in (None, one.version)), None)):
        raise BadInputError("evaluator_not_found", "the team has no such evaluator, or no such version of it")
    chosen = viewer.api.runs.get(run) if run else None
    listed = [chosen, *(one for one in viewer.api.runs.page().items if one.sealed and not one.erased)]
    return viewer.render(
        "evaluator",
        saved=saved,
        versions=known[evaluator],
        document=viewer.attempt(viewer.api.evaluators.get, evaluator, version=saved.version),
        picker=Picker(viewer.api.grading.settings(), viewer.api.grading.reports()),
        enrichers=[own[0] for name, own in known.items() if own[0].kind == "tool_validator" and name != evaluator],
        choices={one.run_id: one for one in listed if one}.values(),
        run=chosen,
        page=chosen and rows_of(viewer, chosen.run_id, limit=25, cursor=cursor),
    )


@router.post("/evaluators/{evaluator}")
def try_evaluator(
    viewer: Visit, evaluator: EvaluatorId, run: str, version: Version = None, cursor: RowCursor = None
) -> Response:
    form = viewer.form

    def act() -> str:
        if not (rows := [form.whole_number(name, "row") for name in form if name.startswith("row:")]):
            raise BadInputError("invalid_request", "tick at least one answer")
        name, _, number = form["enrichment"].partition("@")
        enrichment = checked(PlannedStage, evaluator_id=name, version=number) if name else None
        source = "enrichment" if enrichment else "generation"
        stage = checked(PlannedStage, evaluator_id=evaluator, version=version, evidence_from=source)
        asked = checked(SampleRequest, plan=checked(GradingPlan, enrichment=enrichment, judges=[stage]), rows=rows)
        return f"/passes/{viewer.api.passes.sample(run, asked=asked, idempotency_key=viewer.key).pass_id}"

    return viewer.submit(act, lambda: evaluator_page(viewer, evaluator, version, run, cursor))
