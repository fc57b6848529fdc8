"""The forms that start a run and that grade a finished run again."""

from collections.abc import Callable

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages.plan_form import PlanForm
from evalledger_api.console.run_picker import run_choices
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import GradingPlan, PlannedStage
from evalledger_schemas.grading import PassRequest, PassView
from evalledger_schemas.operations.parameters import RunReference
from evalledger_schemas.operations.workflows import UploadedWorkflow, WorkflowCursor

router = console_router()

_WORKFLOWS_AT_ONCE = 25
_MAX_NAME_CHARS = 128


def _plan_of(grading_pass: PassView) -> GradingPlan:
    """Returns the plan that a grading pass followed."""
    stages = [
        PlannedStage(
            evaluator_id=stage.evaluator.evaluator_id,
            version=stage.evaluator.version,
            evidence_from=stage.evidence_from,
        )
        for stage in grading_pass.stages
    ]
    enrichment = stages.pop(0) if grading_pass.stages[0].role == "enrichment" else None
    return GradingPlan(enrichment=enrichment, judges=stages)


def _start_or_show(viewer: Viewer, act: Callable[[], str], page: Callable[[], Response]) -> Response:
    """Calls `act` if the start button was pressed. Any other request only shows the form."""
    return viewer.submit(act, page) if viewer.form["do"] == "start" else page()


@router.get("/start/workflows")
def workflows_page(viewer: CurrentViewer, search: str = "", cursor: WorkflowCursor = None) -> Response:
    """Lists the workflows that can be started. It is a page apart, so that the form is always of the one it shows."""
    viewer.require(viewer.api.runs.request)
    search = " ".join(search.split())[:_MAX_NAME_CHARS]
    page = viewer.api.workflows.page(search=search or None, limit=_WORKFLOWS_AT_ONCE, cursor=cursor)
    return viewer.render("workflows", page=page, search=search)


def _workflow_to_start(viewer: Viewer, workflow: str, run: str) -> UploadedWorkflow | None:
    """Returns the workflow with this digest, or else that of this run, or else the one that was last used."""
    wanted = workflow or (viewer.api.runs.get(run).workflow if run else None)
    matches = viewer.api.workflows.page(search=wanted, limit=_WORKFLOWS_AT_ONCE if wanted else 1).items
    found = next((one for one in matches if wanted in (None, one.workflow)), None)
    if wanted and not found:
        raise BadInputError(
            "workflow_not_found",
            "this workflow's files were never uploaded, or are gone; `evalledger run --managed` sends them",
        )
    return found


@router.api_route("/start", methods=["GET", "POST"])
def start_page(viewer: CurrentViewer, workflow: str = "", run: str = "") -> Response:
    """Shows or submits the form that starts a run of an uploaded workflow."""
    viewer.require(viewer.api.runs.request)
    form = viewer.form
    uploaded = _workflow_to_start(viewer, workflow, run)
    if uploaded is None:
        return viewer.render("start", uploaded=None)
    version = viewer.api.runs.workflow(uploaded.workflow)
    plan_form = PlanForm(viewer, version.suite.grading, workflow=uploaded.workflow)
    form.setdefault("name", uploaded.last_run.name if uploaded.last_run else "")

    def act() -> str:
        name = " ".join(form["name"].split())
        if not 0 < len(name) <= _MAX_NAME_CHARS:
            raise BadInputError("invalid_request", f"give the run a name, of at most {_MAX_NAME_CHARS} characters")
        accepted = viewer.api.runs.request(
            uploaded.workflow,
            name,
            baseline=form["baseline"].strip() or None,
            plan=plan_form.ready_plan(is_required=bool(version.suite.grading)),
            idempotency_key=viewer.idempotency_key,
        )
        return f"/runs/{accepted.run_id}"

    def page() -> Response:
        baselines = run_choices(viewer, form["baseline"]) if version.policy.reads_baseline else None
        return viewer.render("start", uploaded=uploaded, version=version, plan_form=plan_form, baselines=baselines)

    return _start_or_show(viewer, act, page)


@router.api_route("/runs/{run}/regrade", methods=["GET", "POST"])
def regrade_page(viewer: CurrentViewer, run: RunReference) -> Response:
    """Shows or submits the form that requests a grading pass. It starts from the selected one's plan."""
    viewer.require(viewer.api.passes.request)
    view = viewer.api.runs.get(run)
    selected = _plan_of(viewer.api.passes.get(view.selected_pass)) if view.selected_pass else None
    plan_form = PlanForm(viewer, selected, run=view.run_id)

    def act() -> str:
        plan = plan_form.ready_plan(is_required=True)
        request = build_request(PassRequest, plan=plan, carry_over=viewer.form["carry_over"] or None)
        grading_pass = viewer.api.passes.request(view.run_id, request, idempotency_key=viewer.idempotency_key)
        return f"/passes/{grading_pass.pass_id}"

    def page() -> Response:
        passes = viewer.all_items(viewer.api.passes.page, view.run_id)
        earlier = [one for one in passes if one.closed and not one.sample]
        return viewer.render("regrade", run=view, plan_form=plan_form, earlier=earlier)

    return _start_or_show(viewer, act, page)
