"""The part of a form that picks evaluators, with the grading plan that they make and that plan's readiness.

Only an evaluator's tick decides whether it is in the plan. The menus in its row say how it is used.
"""

from typing import NamedTuple

from evalledger_api.console.pages.evaluators import versions_by_id
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.arguments import build_request
from evalledger_kernel.canonical import hash_of
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.evaluators import MAX_STAGES, GradingPlan, PlannedStage
from evalledger_schemas.grading import Readiness
from evalledger_schemas.passes import EvaluatorVersion

# The choice, beside the two sources of evidence, that makes an evaluator the plan's enrichment.
_ENRICHES = "enriches"


class EvaluatorOption(NamedTuple):
    """One evaluator's row in the form: its versions, newest first, and what is chosen for it."""

    versions: list[EvaluatorVersion]
    chosen: EvaluatorVersion
    is_used: bool
    evidence: str

    @property
    def name(self) -> str:
        return self.chosen.evaluator_id

    def stage(self) -> PlannedStage:
        source = "generation" if self.evidence == _ENRICHES else self.evidence
        return build_request(PlannedStage, evaluator_id=self.name, version=self.chosen.version, evidence_from=source)


def _fields_of(plan: GradingPlan) -> dict[str, str]:
    fields = {}
    for stage in plan.stages:
        fields[f"use:{stage.evaluator_id}"] = "on"
        fields[f"version:{stage.evaluator_id}"] = str(stage.version)
        fields[f"from:{stage.evaluator_id}"] = _ENRICHES if stage is plan.enrichment else stage.evidence_from
    return fields


def _invalid_plan(message: str) -> BadInputError:
    return BadInputError("invalid_plan", message)


class PlanForm:
    """The state of the form, for a plan that is to grade `run`, or the next run of `workflow`.

    A fresh form is filled in from `earlier` and keeps its order, so submitting it untouched gives the same plan.
    """

    def __init__(
        self, viewer: Viewer, earlier: GradingPlan | None, *, run: str | None = None, workflow: str | None = None
    ) -> None:
        self._form = form = viewer.form
        if earlier and not form:
            form |= _fields_of(earlier)
        known = versions_by_id(viewer)
        shown = [field.removeprefix("version:") for field in form if field.startswith("version:")]
        self.options = [self._option(name, known[name]) for name in dict.fromkeys([*shown, *known]) if name in known]
        self.used = [option for option in self.options if option.is_used]
        self.plan: GradingPlan | None = None
        self.readiness: Readiness | None = None
        self.error: LedgerError | None = None
        try:
            if self.used:
                self.plan = self._plan()
                self.readiness = viewer.api.grading.readiness(self.plan, run=run, workflow=workflow)
        except LedgerError as error:
            self.error = error

    def _option(self, name: str, versions: list[EvaluatorVersion]) -> EvaluatorOption:
        form = self._form
        number = form[f"version:{name}"] or str(versions[0].version)
        chosen = next((saved for saved in versions if str(saved.version) == number), None)
        if chosen is None:
            raise BadInputError("evaluator_not_found", f"the team has no such version of `{name}`")
        return EvaluatorOption(versions, chosen, bool(form[f"use:{name}"]), form[f"from:{name}"] or "generation")

    def _plan(self) -> GradingPlan:
        enrichers = [option for option in self.used if option.evidence == _ENRICHES]
        dependents = [option for option in self.used if option.evidence == "enrichment"]
        if len(self.used) > MAX_STAGES:
            raise _invalid_plan(f"{len(self.used)} evaluators are ticked, and a plan may have {MAX_STAGES}")
        if len(enrichers) > 1:
            raise _invalid_plan(f"only one of `{enrichers[0].name}` and `{enrichers[1].name}` can be the enrichment")
        if dependents and not enrichers:
            raise _invalid_plan(
                f"`{dependents[0].name}` takes its evidence from the enrichment, and the plan has none; "
                "tick a tool validator and make it the enrichment, or take the evidence from generation"
            )
        judges = [option.stage() for option in self.used if option.evidence != _ENRICHES]
        return build_request(GradingPlan, enrichment=enrichers[0].stage() if enrichers else None, judges=judges)

    @property
    def choices(self) -> str:
        """The choices that the plan was made from, as `plan.js` writes those that the form has now."""
        return " ".join(f"{option.name}/{option.chosen.version}/{option.evidence}" for option in self.used)

    @property
    def waiver(self) -> str:
        """The value of "start anyway". It names the plan and its faults, so that the tick excuses no others."""
        assert self.readiness
        return hash_of([self.readiness.plan_hash, [one.model_dump() for one in self.readiness.checks if not one.ok]])

    def ready_plan(self, is_required: bool) -> GradingPlan | None:
        """Returns the plan to start. Raises if it is invalid, or is not ready and "start anyway" is not ticked."""
        if self.error:
            raise self.error
        if is_required and not self.plan:
            raise _invalid_plan("tick at least one evaluator")
        if self.readiness and not (self.readiness.ready or self._form["anyway"] == self.waiver):
            raise BadInputError("not_ready", "the plan is not ready; fix what the check found, or start anyway")
        return self.plan
