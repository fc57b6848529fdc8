"""Starting a run, and grading a finished one again."""

from collections.abc import Callable

from fastapi import Response

from evalledger_api.console.forms import checked
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.console.planner import Planner, plan_of
from evalledger_api.console.viewer import Viewer
from evalledger_schemas.api import RunRequest
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.grading import PassRequest
from evalledger_schemas.operations.parameters import RunReference

router = console_router()


def _answer(viewer: Viewer, act: Callable[[], str], page: Callable[[], Response]) -> Response:
    return viewer.submit(act, page) if viewer.form["do"] == "start" else page()


@router.api_route("/start", methods=["GET", "POST"])
def start_page(viewer: Visit, run: str = "") -> Response:
    """A worker can run only a suite that was uploaded, so the choice is of the workflows that workers have run."""
    viewer.require(viewer.api.runs.request)
    listed, form = viewer.api.runs.page(limit=200).items, viewer.form
    newest = {one.workflow: one for one in reversed(listed) if one.managed and one.origin == "executed"}
    choices = sorted(newest.values(), key=lambda one: one.started_at, reverse=True)
    if (like := viewer.api.runs.get(run) if run else next(iter(choices), None)) is None:
        return viewer.render("start", like=None)
    workflow = viewer.api.runs.workflow(like.workflow)
    planner = Planner(viewer, workflow.suite.grading)
    form.setdefault("name", like.name)

    def act(plan: GradingPlan | None) -> str:
        asked = checked(
            RunRequest, workflow=like.workflow, name=form["name"].strip(), baseline=form["baseline"] or None, plan=plan
        )
        accepted = viewer.api.runs.request(
            asked.workflow, asked.name, baseline=asked.baseline, plan=plan, idempotency_key=viewer.key
        )
        return f"/runs/{accepted.run_id}"

    def page() -> Response:
        others, baselines = (
            [one for one in choices if one.workflow != like.workflow],
            [one for one in listed if one.sealed],
        )
        return viewer.render("start", like=like, others=others, workflow=workflow, planner=planner, baselines=baselines)

    return _answer(viewer, planner.then(act, is_needed=bool(workflow.suite.grading)), page)


@router.api_route("/runs/{run}/regrade", methods=["GET", "POST"])
def regrade_page(viewer: Visit, run: RunReference) -> Response:
    viewer.require(viewer.api.passes.request)
    view = viewer.api.runs.get(run)
    earlier = [one for one in viewer.api.passes.page(view.run_id).items if not one.sample]
    planner = Planner(viewer, next((plan_of(one) for one in earlier if one.selected), None))

    def act(plan: GradingPlan | None) -> str:
        asked = checked(PassRequest, plan=plan, carry_over=viewer.form["carry_over"] or None)
        return f"/passes/{viewer.api.passes.request(view.run_id, asked=asked, idempotency_key=viewer.key).pass_id}"

    def page() -> Response:
        return viewer.render("regrade", run=view, planner=planner, earlier=[one for one in earlier if one.closed])

    return _answer(viewer, planner.then(act, is_needed=True), page)
