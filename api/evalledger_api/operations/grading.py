"""Saves a team's evaluators, and sets what they may call, capture and spend."""

from collections.abc import Iterator, Sequence

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.plan_targets import PlanTargets
from evalledger_ingestion.control import evaluators, reports, settings
from evalledger_kernel.credentials import refuse_secrets
from evalledger_kernel.events.grading_settings import FUNDS, SETTINGS
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.gate.calibration import describe_agreement, read_grades, read_labels
from evalledger_kernel.gate.pass_scores import LabelledPass
from evalledger_kernel.governance.gates import LABELS
from evalledger_kernel.grading.readiness import readiness
from evalledger_kernel.paging import page_of
from evalledger_projections import labels, work
from evalledger_schemas.agreement import EvaluatorAgreement
from evalledger_schemas.api import Page
from evalledger_schemas.evaluators import Evaluator, EvaluatorFile, GradingPlan, ToolRules
from evalledger_schemas.grading import (
    AllowanceChange,
    CaptureChange,
    ConnectorReports,
    Funds,
    FundsChange,
    GradingSettings,
    Readiness,
    SavedEvaluator,
    SavedEvaluators,
)
from evalledger_schemas.operations.grading import EvaluatorsApi, GradingApi
from evalledger_schemas.passes import EvaluatorVersion


class EvaluatorsHandler(Handler):
    group = EvaluatorsApi

    def page(self, *, limit: int, cursor: str | None) -> Page[EvaluatorVersion]:
        return page_of(evaluators.versions(self._writer, cursor or "", limit + 1), limit)

    def get(self, evaluator: str, *, version: int | None) -> SavedEvaluator:
        found = evaluators.find(self._writer, evaluator, version)
        return SavedEvaluator(saved=found, evaluator=evaluators.document_of(self._writer, found))

    def agreement(self, evaluator: str, *, version: int | None) -> EvaluatorAgreement:
        found = evaluators.find(self._writer, evaluator, version)
        self._catch_up()
        passes = {run: self._passes_with(found, run) for run in self._query(labels.runs_labelled, found.score.name)}
        graded = [run for run, names in passes.items() if names]
        tainted = list(filter(self._is_tainted, graded))
        labelled = (one for run in graded if run not in tainted for one in self._labelled(run, passes[run]))
        return describe_agreement(found, labelled, tainted)

    def _passes_with(self, evaluator: EvaluatorVersion, run: str) -> list[str]:
        """Lists the run's grading passes that have this evaluator version as a stage, oldest first."""
        return [
            one.id
            for one in reversed(self._query(work.of_run, run, PASSES))
            if isinstance(one.state, PassState) and any(stage.evaluator == evaluator for stage in one.state.plan.stages)
        ]

    def _labelled(self, run: str, passes: list[str]) -> Iterator[LabelledPass]:
        given = read_labels(self._events_of(LABELS + run))
        for name in passes:
            if scores := read_grades(run, self._events_of(PASSES + name)):
                yield LabelledPass(run, name, scores, given)

    def save_one(self, evaluator: Evaluator, *, expected_version: int | None) -> SavedEvaluators:
        return self._save([evaluator], expected_version)

    def save_file(self, file: EvaluatorFile) -> SavedEvaluators:
        return self._save(file.evaluators)

    def _save(self, given: Sequence[Evaluator], expected_version: int | None = None) -> SavedEvaluators:
        for evaluator in given:
            refuse_secrets(evaluator.model_dump(), "an evaluator")
        written, saved = evaluators.save(self._writer, given, expected_version)
        self._caller.note_write(written)
        return saved


class GradingHandler(Handler):
    group = GradingApi

    def settings(self) -> GradingSettings:
        return self._writer.history([SETTINGS]).settings

    def reports(self) -> ConnectorReports:
        """Returns the reports of only those connectors and models that are still registered."""
        known = self.settings()
        names = {*known.models, *(tool.removeprefix("tool:").partition("/")[0] for tool in known.tools)}
        found = reports.of_team(self._database, self._team)
        return ConnectorReports(reports=[report for name, report in found.items() if name in names])

    def change_allowance(self, change: AllowanceChange) -> GradingSettings:
        self._caller.note_write(settings.change_allowance(self._writer, change))
        return self.settings()

    def set_capture(self, change: CaptureChange) -> GradingSettings:
        self._caller.note_write(settings.set_capture(self._writer, change))
        return self.settings()

    def rules(self) -> ToolRules:
        return settings.rules_of(self._writer, self.settings())

    def set_rules(self, rules: ToolRules) -> GradingSettings:
        refuse_secrets(rules.model_dump(), "the tool rules")
        self._caller.note_write(settings.set_rules(self._writer, rules))
        return self.settings()

    def funds(self) -> Funds:
        return self._writer.history([FUNDS]).funds

    def set_funds(self, change: FundsChange) -> Funds:
        self._caller.note_write(settings.set_funds(self._writer, change))
        return self.funds()

    def readiness(self, plan: GradingPlan, *, run: str | None, workflow: str | None) -> Readiness:
        stages = evaluators.stages_of(self._writer, plan)
        history = self._writer.history([SETTINGS, FUNDS])
        reported = reports.of_team(self._database, self._team)
        fit = PlanTargets(self._caller).findings(stages, history.settings, run, workflow)
        return readiness(stages, history.settings, history.funds, reported, self._caller.permissions, fit)
