"""Gathers what readiness needs to know of the run, or of the workflow, that a grading plan is to grade."""

from collections.abc import Sequence
from functools import cache, partial

from evalledger_api.operations.handler import Handler
from evalledger_ingestion.control import evaluators
from evalledger_kernel.grading.plan_fit import (
    GateNeeds,
    SubjectCalls,
    calls_of_next_run,
    evidence_findings,
    gate_findings,
)
from evalledger_kernel.rows import key_of_name
from evalledger_projections import links, rows, workflows
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.evidence import Span
from evalledger_schemas.grading import GradingSettings, ReadinessCheck
from evalledger_schemas.passes import Stage
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import RunView
from evalledger_schemas.workflow import WorkflowVersion


class PlanTargets(Handler):
    """Holds a plan against a finished run, against the next run of a workflow, or against any run of the team."""

    def findings(
        self, stages: Sequence[Stage], settings: GradingSettings, run: str | None, workflow: str | None
    ) -> list[ReadinessCheck | str]:
        """Returns the checks of the plan's evidence and of the gate's scores, and what could not be checked."""
        if run and workflow:
            raise BadInputError("invalid_request", "give either a run or a workflow")
        self._catch_up()
        may_name_scores = self._may(SEE_CONTENT)
        gate = None
        if run:
            view = self._run(run)
            calls = partial(self._calls_of_run, view)
            gate = GateNeeds(self._policy_of(view), partial(self._run_has, view), may_name_scores)
        elif workflow:
            version = self._workflow(workflow).version
            calls = partial(calls_of_next_run, settings, version)
            gate = GateNeeds(version.policy, partial(self._suite_gives, workflow, version), may_name_scores)
        else:
            calls = partial(self._calls_of_any_run, settings)
        documents = [evaluators.document_of(self._writer, stage.evaluator) for stage in stages]
        return [*evidence_findings(stages, documents, cache(calls)), *gate_findings(stages, gate)]

    def _policy_of(self, run: RunView) -> Policy:
        workflow = self._workflow(run.workflow)
        return workflow.version.policy if run.policy == workflow.policy else self._policy(run.policy)

    def _calls_of_any_run(self, settings: GradingSettings) -> SubjectCalls:
        """Counts on the capture level only if no earlier run has captured calls, since the plan may be for that one."""
        return "unknown" if self._query(links.first, None) else calls_of_next_run(settings, None)

    def _calls_of_run(self, run: RunView) -> SubjectCalls:
        """Says what was captured of a run's calls. The first answer that has any stands for the level of them all."""
        if run.origin != "executed":
            return "imported"
        if not run.closed:
            return "unknown"
        link = self._query(links.first, run.run_id)
        if link is None or run.erased:
            return "none_captured"
        (opened,) = self._evidence.open(run.run_id, [link])
        if isinstance(opened, LedgerError):
            return "unknown"
        spans = [Span.model_validate_json(source.text) for source in opened.sources]
        return "capture_metadata" if spans and all(span.arguments is None for span in spans) else "whole"

    def _rows_have(self, run: str, score: str) -> bool:
        return self._query(rows.have_score, run, score, key_of_name(score))

    def _run_has(self, run: RunView, score: str) -> bool | None:
        return self._rows_have(run.run_id, score) or (False if run.closed else None)

    def _suite_gives(self, workflow: str, version: WorkflowVersion, score: str) -> bool | None:
        """Goes by a finished run. With none, a score of the workflow's own plan is taken to come only from there."""
        if run := self._query(workflows.succeeded_run, workflow):
            return self._rows_have(run, score)
        own = evaluators.stages_of(self._writer, version.suite.grading) if version.suite.grading else []
        return False if any(stage.evaluator.score.name == score for stage in own) else None
