"""The forms that start a run, and that grade a finished run again."""

from collections.abc import Callable

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.plan_form import PlanForm, plan_of
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_schemas.grading import PassRequest
from evalledger_schemas.operations.parameters import RunReference

router = console_router()


def _start_or_show(viewer: Viewer, act: Callable[[], str], page: Callable[[], Response]) -> Response:
    """Calls `act` if the start button was pressed. Any other request only shows the form."""
    return viewer.submit(act, page) if viewer.form["do"] == "start" else page()


@router.api_route("/start", methods=["GET", "POST"])
def start_page(viewer: CurrentViewer, run: str = "") -> Response:
    """Shows or submits the form that starts a run with the workflow of an earlier one.

    A worker can run only a suite that was uploaded, so the form offers the workflows that workers have run.
    """
    viewer.require(viewer.api.runs.request)
    form = viewer.form
    runs = viewer.api.runs.page(limit=200).items
    newest = {one.workflow: one for one in reversed(runs) if one.managed and one.origin == "executed"}
    choices = sorted(newest.values(), key=lambda one: one.started_at, reverse=True)
    source_run = viewer.api.runs.get(run) if run else next(iter(choices), None)
    if source_run is None:
        return viewer.render("start", source_run=None)
    workflow = viewer.api.runs.workflow(source_run.workflow)
    plan_form = PlanForm(viewer, workflow.suite.grading)
    form.setdefault("name", source_run.name)

    def act() -> str:
        plan = plan_form.ready_plan(is_required=bool(workflow.suite.grading))
        baseline = form["baseline"] or None
        accepted = viewer.api.runs.request(
            source_run.workflow,
            form["name"].strip(),
            baseline=baseline,
            plan=plan,
            idempotency_key=viewer.idempotency_key,
        )
        return f"/runs/{accepted.run_id}"

    def page() -> Response:
        others = [one for one in choices if one.workflow != source_run.workflow]
        baselines = [one for one in runs if one.sealed]
        return viewer.render(
            "start", source_run=source_run, others=others, workflow=workflow, plan_form=plan_form, baselines=baselines
        )

    return _start_or_show(viewer, act, page)


@router.api_route("/runs/{run}/regrade", methods=["GET", "POST"])
def regrade_page(viewer: CurrentViewer, run: RunReference) -> Response:
    """Shows or submits the form that requests a grading pass. It starts from the selected one's plan."""
    viewer.require(viewer.api.passes.request)
    view = viewer.api.runs.get(run)
    earlier = [one for one in viewer.api.passes.page(view.run_id).items if not one.sample]
    plan_form = PlanForm(viewer, next((plan_of(one) for one in earlier if one.selected), None))

    def act() -> str:
        plan = plan_form.ready_plan(is_required=True)
        request = build_request(PassRequest, plan=plan, carry_over=viewer.form["carry_over"] or None)
        grading_pass = viewer.api.passes.request(view.run_id, request, idempotency_key=viewer.idempotency_key)
        return f"/passes/{grading_pass.pass_id}"

    def page() -> Response:
        return viewer.render("regrade", run=view, plan_form=plan_form, earlier=[one for one in earlier if one.closed])

    return _start_or_show(viewer, act, page)
