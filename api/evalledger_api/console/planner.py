"""The one control that picks evaluators and plans them, for a new run and for a regrade."""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from evalledger_api.console.forms import checked
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.errors import BadInputError, LedgerError
from evalledger_schemas.evaluators import GradingPlan, PlannedStage
from evalledger_schemas.grading import PassView, Readiness
from evalledger_schemas.passes import EvaluatorVersion


class Option(NamedTuple):
    versions: list[EvaluatorVersion]
    chosen: EvaluatorVersion
    is_used: bool
    evidence_from: str


def plan_of(graded: PassView) -> GradingPlan:
    stages = [
        PlannedStage(
            evaluator_id=one.evaluator.evaluator_id, version=one.evaluator.version, evidence_from=one.evidence_from
        )
        for one in graded.stages
    ]
    is_enriched = graded.stages[0].role == "enrichment"
    return GradingPlan(enrichment=stages[0] if is_enriched else None, judges=stages[is_enriched:])


def versions_by_id(viewer: Viewer) -> dict[str, list[EvaluatorVersion]]:
    """Newest first."""
    listed = viewer.all_items(viewer.api.evaluators.page)
    return {name: list(own)[::-1] for name, own in groupby(listed, lambda one: one.evaluator_id)}


class Planner:
    """It starts as `earlier`, whose order it keeps, so that a form that is sent untouched gives that very plan."""

    def __init__(self, viewer: Viewer, earlier: GradingPlan | None) -> None:
        self._form = form = viewer.form
        stages, known = earlier.stages if earlier else [], versions_by_id(viewer)
        if not form:
            form["enrichment"] = earlier.enrichment.evaluator_id if earlier and earlier.enrichment else ""
            for one in stages:
                name = one.evaluator_id
                form |= {f"use:{name}": "on", f"version:{name}": str(one.version), f"from:{name}": one.evidence_from}
        self.options = [
            Option(
                known[name],
                next((one for one in known[name] if str(one.version) == form[f"version:{name}"]), known[name][0]),
                bool(form[f"use:{name}"]) or name == form["enrichment"],
                form[f"from:{name}"] or "generation",
            )
            for name in dict.fromkeys([*(one.evaluator_id for one in stages), *known])
            if name in known
        ]
        self.plan: GradingPlan | None = None
        self.readiness: Readiness | None = None
        self.fault: LedgerError | None = None
        try:
            self.plan = self._plan()
            self.readiness = viewer.api.grading.readiness(self.plan) if self.plan else None
        except LedgerError as error:
            self.fault = error

    def _plan(self) -> GradingPlan | None:
        enriching = self._form["enrichment"]
        stages = {
            one.chosen.evaluator_id: checked(
                PlannedStage,
                evaluator_id=one.chosen.evaluator_id,
                version=one.chosen.version,
                evidence_from="generation" if one.chosen.evaluator_id == enriching else one.evidence_from,
            )
            for one in self.options
            if one.is_used
        }
        if not stages:
            return None
        return checked(GradingPlan, enrichment=stages.pop(enriching, None), judges=list(stages.values()))

    def then(self, act: Callable[[GradingPlan | None], str], is_needed: bool) -> Callable[[], str]:
        def once_sound() -> str:
            if self.fault:
                raise self.fault
            if is_needed and not self.plan:
                raise BadInputError("invalid_plan", "choose at least one evaluator")
            if self.readiness and not (self.readiness.ready or self._form["anyway"]):
                raise BadInputError("not_ready", "the plan is not ready; mend what the check found, or start anyway")
            return act(self.plan)

        return once_sound
