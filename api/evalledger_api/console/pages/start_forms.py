"""The forms that start a run and that grade a finished run again, and the grading plan that each builds."""

from collections.abc import Callable
from typing import NamedTuple

from fastapi import Response

from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages.evaluators import versions_by_id
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.evaluators import GradingPlan, PlannedStage
from evalledger_schemas.grading import PassRequest, PassView, Readiness
from evalledger_schemas.operations.parameters import RunReference
from evalledger_schemas.passes import EvaluatorVersion

router = console_router()


class EvaluatorOption(NamedTuple):
    """One evaluator's row in the form: its versions, and what is chosen for it."""

    versions: list[EvaluatorVersion]
    chosen: EvaluatorVersion
    is_used: bool
    evidence_from: str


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


class PlanForm:
    """The state of the form that picks evaluators: its rows, the plan that they make, and that plan's readiness.

    A fresh form is filled in from `earlier` and keeps its order, so submitting it untouched gives the same plan.
    """

    def __init__(self, viewer: Viewer, earlier: GradingPlan | None) -> None:
        self._form = form = viewer.form
        stages = earlier.stages if earlier else []
        known = versions_by_id(viewer)
        if not form:
            form["enrichment"] = earlier.enrichment.evaluator_id if earlier and earlier.enrichment else ""
            for stage in stages:
                name = stage.evaluator_id
                form |= {
                    f"use:{name}": "on",
                    f"version:{name}": str(stage.version),
                    f"from:{name}": stage.evidence_from,
                }
        names = dict.fromkeys([*(stage.evaluator_id for stage in stages), *known])
        self.options = [self._option(name, known[name]) for name in names if name in known]
        self.plan: GradingPlan | None = None
        self.readiness: Readiness | None = None
        self.error: LedgerError | None = None
        try:
            self.plan = self._plan()
            self.readiness = viewer.api.grading.readiness(self.plan) if self.plan else None
        except LedgerError as error:
            self.error = error

    def _option(self, name: str, versions: list[EvaluatorVersion]) -> EvaluatorOption:
        form = self._form
        chosen = next((saved for saved in versions if str(saved.version) == form[f"version:{name}"]), versions[0])
        is_used = bool(form[f"use:{name}"]) or name == form["enrichment"]
        return EvaluatorOption(versions, chosen, is_used, form[f"from:{name}"] or "generation")

    def _plan(self) -> GradingPlan | None:
        enrichment_id = self._form["enrichment"]
        stages = {
            option.chosen.evaluator_id: build_request(
                PlannedStage,
                evaluator_id=option.chosen.evaluator_id,
                version=option.chosen.version,
                evidence_from="generation" if option.chosen.evaluator_id == enrichment_id else option.evidence_from,
            )
            for option in self.options
            if option.is_used
        }
        if not stages:
            return None
        return build_request(GradingPlan, enrichment=stages.pop(enrichment_id, None), judges=list(stages.values()))

    def ready_plan(self, is_required: bool) -> GradingPlan | None:
        """Returns the plan to start. Raises if it is invalid, or is not ready and "start anyway" is not ticked."""
        if self.error:
            raise self.error
        if is_required and not self.plan:
            raise BadInputError("invalid_plan", "choose at least one evaluator")
        if self.readiness and not (self.readiness.ready or self._form["anyway"]):
            raise BadInputError("not_ready", "the plan is not ready; fix what the check found, or start anyway")
        return self.plan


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
    plan_form = PlanForm(viewer, next((_plan_of(one) for one in earlier if one.selected), None))

    def act() -> str:
        plan = plan_form.ready_plan(is_required=True)
        request = build_request(PassRequest, plan=plan, carry_over=viewer.form["carry_over"] or None)
        grading_pass = viewer.api.passes.request(view.run_id, request, idempotency_key=viewer.idempotency_key)
        return f"/passes/{grading_pass.pass_id}"

    def page() -> Response:
        return viewer.render("regrade", run=view, plan_form=plan_form, earlier=[one for one in earlier if one.closed])

    return _start_or_show(viewer, act, page)
