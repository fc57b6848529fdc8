"""The page that shows one evaluator with its agreement with people, and tries it on chosen answers."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import Query, Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages.evaluators import versions_by_id
from evalledger_api.console.run_parts import answers_of, rows_of
from evalledger_api.console.run_picker import run_choices
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_kernel.arguments import build_request
from evalledger_kernel.gate.agreement_words import agreement_notes, kappa_text
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import EvaluatorId, GradingPlan, PlannedStage
from evalledger_schemas.grading import SampleRequest
from evalledger_schemas.operations.grading import VersionNumber
from evalledger_schemas.operations.parameters import RowCursor, RowIndex
from evalledger_schemas.passes import MAX_SAMPLE_ROWS, EvaluatorVersion

router = console_router()

_ANSWERS_AT_ONCE = 25

TickedRows = Annotated[tuple[RowIndex, ...], Query(alias="row", max_length=MAX_SAMPLE_ROWS)]


def _enrichers(known: dict[str, list[EvaluatorVersion]], evaluator: str, chosen: str) -> list[EvaluatorVersion]:
    """Lists the validators that could give the evidence: the latest of each, and the chosen one however old it is."""
    return [
        one
        for name, versions in known.items()
        for one in versions
        if one.kind == "tool_validator"
        and name != evaluator
        and (one is versions[0] or f"{name}@{one.version}" == chosen)
    ]


@router.get("/evaluators/{evaluator}")
def evaluator_page(
    viewer: CurrentViewer,
    evaluator: EvaluatorId,
    version: VersionNumber = None,
    run: str = "",
    cursor: RowCursor = None,
    ticked: TickedRows = (),
    enrichment: str = "",
) -> Response:
    """Shows an evaluator. `ticked` and `enrichment` are what was chosen for a sample on other pages of answers."""
    known = versions_by_id(viewer)
    saved = next((one for one in known.get(evaluator, []) if version in (None, one.version)), None)
    if not saved:
        raise BadInputError("evaluator_not_found", "the team has no such evaluator, or no such version of it")
    chosen = viewer.api.runs.get(run.strip()) if run else None
    page = rows_of(viewer, chosen.run_id, limit=_ANSWERS_AT_ONCE, cursor=cursor) if chosen else None
    elsewhere = sorted(set(ticked).difference(one.row.index for one in page.items)) if page else []
    agreement = viewer.api.evaluators.agreement(evaluator, version=saved.version)
    return viewer.render(
        "evaluator",
        saved=saved,
        versions=known[evaluator],
        document=viewer.attempt(viewer.api.evaluators.get, evaluator, version=saved.version),
        picker=ToolPicker(viewer.api.grading),
        agreement=agreement,
        kappa=kappa_text(agreement),
        agreement_notes=agreement_notes(agreement),
        enrichers=_enrichers(known, evaluator, enrichment),
        enrichment=enrichment,
        choices=None if chosen else run_choices(viewer, None, "readable"),
        run=chosen,
        page=page,
        cursor=cursor,
        ticked=ticked,
        elsewhere=elsewhere,
        answers=answers_of(viewer, chosen.run_id, elsewhere) if chosen else {},
    )


def _sample_plan(evaluator: str, version: int | None, enrichment: str) -> GradingPlan:
    """Returns the plan that tries an evaluator. `enrichment` is empty, or a validator as `id@version`."""
    name, _, number = enrichment.partition("@")
    enricher = build_request(PlannedStage, evaluator_id=name, version=number) if name else None
    source = "enrichment" if enricher else "generation"
    stage = build_request(PlannedStage, evaluator_id=evaluator, version=version, evidence_from=source)
    return build_request(GradingPlan, enrichment=enricher, judges=[stage])


@router.post("/evaluators/{evaluator}")
def try_evaluator(
    viewer: CurrentViewer, evaluator: EvaluatorId, run: str, version: VersionNumber = None, cursor: RowCursor = None
) -> Response:
    """Turns to another page of answers with the ticks so far, or has the evaluator grade those as a sample."""
    form = viewer.form
    rows = tuple(form.whole_number(name, "row") for name in form if name.startswith("row:"))

    def act() -> str:
        if len(rows) > MAX_SAMPLE_ROWS:
            message = f"{len(rows)} answers are ticked, and a sample may have {MAX_SAMPLE_ROWS}"
            raise BadInputError("invalid_request", message)
        if "page" in form:
            kept = {"version": version, "run": run, "cursor": form["page"], "enrichment": form["enrichment"]}
            query = urlencode({name: value for name, value in kept.items() if value} | {"row": rows}, doseq=True)
            return f"/evaluators/{evaluator}?{query}#try"
        if not rows:
            raise BadInputError("invalid_request", "tick at least one answer")
        plan = _sample_plan(evaluator, version, form["enrichment"])
        request = build_request(SampleRequest, plan=plan, rows=list(rows))
        sample = viewer.api.passes.sample(run, request, idempotency_key=viewer.idempotency_key)
        return f"/passes/{sample.pass_id}"

    return viewer.submit(act, lambda: evaluator_page(viewer, evaluator, version, run, cursor, rows, form["enrichment"]))
