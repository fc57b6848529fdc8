"""Builds a grading plan from the form that picks evaluators, for a new run or a regrade."""

from itertools import groupby
from typing import NamedTuple

from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.evaluators import GradingPlan, PlannedStage
from evalledger_schemas.grading import PassView, Readiness
from evalledger_schemas.passes import EvaluatorVersion


class EvaluatorOption(NamedTuple):
    """One evaluator's row in the form: its versions, and what is chosen for it."""

    versions: list[EvaluatorVersion]
    chosen: EvaluatorVersion
    is_used: bool
    evidence_from: str


def plan_of(grading_pass: PassView) -> GradingPlan:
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


def versions_by_id(viewer: Viewer) -> dict[str, list[EvaluatorVersion]]:
    """Returns the versions of each of the team's evaluators, newest first."""
    all_versions = viewer.all_items(viewer.api.evaluators.page)
    return {name: list(versions)[::-1] for name, versions in groupby(all_versions, lambda saved: saved.evaluator_id)}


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
