"""Asks for grading passes and samples, and reads them, with their executions, evidence and cost."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import cache

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import row_count, row_not_found
from evalledger_ingestion.control import erasure, evaluators
from evalledger_ingestion.control import work as control
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.grading.result_reuse import check_carry_over
from evalledger_kernel.grading.scores import sampled_value
from evalledger_kernel.grading.views import ExecutionFacts, pass_view
from evalledger_kernel.paging import page_of
from evalledger_kernel.permissions import require
from evalledger_projections import costs, executions, rows, runs, work
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError, LedgerError, idempotency_mismatch
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import ExecutionResult, FrozenEvidence, Span
from evalledger_schemas.grading import (
    Adjustment,
    ExecutionView,
    Inspection,
    PassRequest,
    PassView,
    RunCost,
    SampleRequest,
)
from evalledger_schemas.operations.passes import CostsApi, EvidenceApi, PassesApi, RecentCost
from evalledger_schemas.passes import CostAdjusted, EvaluatorVersion, PassPlanned
from evalledger_schemas.permissions import SEE_CONTENT, SEE_EVIDENCE
from evalledger_schemas.retention import EvidenceRead


class PassesHandler(Handler):
    group = PassesApi

    def page(self, run: str, *, limit: int, cursor: str | None) -> Page[PassView]:
        run, keys = self._run(run).run_id, self._keyring()
        with self._database.snapshot() as sql:
            facts = runs.facts_of(sql, self._team, run)
            found = work.of_run(sql, self._team, run, PASSES, int(cursor) if cursor else None, limit + 1)
        states = ((one, one.state) for one in found if isinstance(one.state, PassState))
        return page_of([(str(one.opened_at), pass_view(one.id, state, facts, keys)) for one, state in states], limit)

    def _find(self, reference: str) -> tuple[PassView, PassPlanned]:
        self._catch_up()
        keys = self._keyring()
        with self._database.snapshot() as sql:
            found = work.find(sql, self._team, PASSES, reference)
            state = found.state
            assert isinstance(state, PassState)
            return pass_view(found.id, state, runs.facts_of(sql, self._team, state.run), keys), state.plan

    def get(self, pass_id: str) -> PassView:
        return self._find(pass_id)[0]

    def evaluator_of_score(self, pass_id: str | None, score: str) -> EvaluatorVersion | None:
        """Returns the evaluator that gives a score in a grading pass, if there is such a pass and evaluator."""
        stages = self.get(pass_id).stages if pass_id else []
        return next((stage.evaluator for stage in stages if stage.evaluator.score.name == score), None)

    def executions(self, pass_id: str, *, passed: bool, limit: int, cursor: str | None) -> Page[ExecutionView]:
        view, plan = self._find(pass_id)
        after = tuple(map(int, (cursor or "0.-1").split(".")))
        found = self._query(executions.of_pass, view.pass_id, after, limit + 1, passed)
        views = [facts.view(view.pass_id, row, plan.stages[stage], not view.closed) for (row, stage), facts in found]
        if view.sample:
            views = self._with_sampled_values(view, views, [facts for _, facts in found])
        cursors = (f"{row}.{stage}" for (row, stage), _ in found)
        return page_of(list(zip(cursors, views, strict=True)), limit)

    def _with_sampled_values(
        self, sample: PassView, executions: Sequence[ExecutionView], facts: Sequence[ExecutionFacts]
    ) -> list[ExecutionView]:
        """Adds each value that the caller may inspect. It is only in the saved result, and goes when that is erased."""

        @cache
        def score_of(evaluator: str) -> ScoreDefinition:
            version = next(stage.evaluator for stage in sample.stages if stage.evaluator.evaluator_id == evaluator)
            return evaluators.document_of(self._writer, version).score

        def with_value(execution: ExecutionView, known: ExecutionFacts) -> ExecutionView:
            may_inspect = self._may(SEE_EVIDENCE if execution.evaluator.protected else SEE_CONTENT)
            if not (may_inspect and known.ended and known.ended.state == "scored"):
                return execution
            (opened,) = self._evidence.open(sample.run_id, [known.ended.result])
            result = None if isinstance(opened, LedgerError) else opened.document
            if not (isinstance(result, ExecutionResult) and result.measurement):
                return execution
            sampled = sampled_value(result.measurement, score_of(execution.evaluator.evaluator_id))
            return execution.model_copy(update={"sampled": sampled})

        return list(map(with_value, executions, facts))

    def find_execution(
        self, pass_id: str, row: int, evaluator: str
    ) -> tuple[PassView, int, ExecutionFacts, ExecutionView]:
        """Returns the grading pass, the evaluator's place in its plan, and the execution's facts and view."""
        view, plan = self._find(pass_id)
        names = [stage.evaluator.evaluator_id for stage in plan.stages]
        if evaluator not in names or row not in (plan.sample or range(plan.rows)):
            raise BadInputError("execution_not_found", f"the pass has no execution of `{evaluator}` on row {row}")
        stage = names.index(evaluator)
        facts = self._query(executions.facts_of, view.pass_id, row, stage)
        return view, stage, facts, facts.view(view.pass_id, row, plan.stages[stage], not view.closed)

    def execution(self, pass_id: str, row: int, evaluator: str) -> ExecutionView:
        view, _, facts, execution = self.find_execution(pass_id, row, evaluator)
        return self._with_sampled_values(view, [execution], [facts])[0] if view.sample else execution

    def _open_pass_with_plan(self, run: str, plan: PassPlanned) -> str | None:
        self._catch_up()
        found = self._query(work.of_run, run, PASSES)
        under_way = (
            one for one in found if one.state.requested and not (one.state.closed or one.state.cancel_requested)
        )
        return next((one.id for one in under_way if isinstance(one.state, PassState) and one.state.plan == plan), None)

    def _request(self, run: str, plan: PassPlanned, key: str | None) -> PassView:
        """Queues a grading pass, or joins one that is under way with this plan, so that nothing is paid twice."""
        self._caller.require_evidence_access(plan.stages)
        pass_id = self._caller.new_id("pass", key)[:32]
        with self._database.polled_lock(f"{self._team}/passes/{run}"):
            if control.state_of(self._writer, PASSES + pass_id) is None:
                pass_id = self._open_pass_with_plan(run, plan) or pass_id
            self._caller.note_write(control.request_pass(self._writer, run, PASSES + pass_id, plan))
        view, recorded = self._find(pass_id)
        if (view.run_id, recorded) != (run, plan):
            raise idempotency_mismatch()
        return view

    def request(self, run: str, asked: PassRequest, *, idempotency_key: str | None) -> PassView:
        view, stages = self._run(run), evaluators.stages_of(self._writer, asked.plan)
        if view.sealed and not row_count(view):
            raise BadInputError("nothing_to_grade", f"run {view.run_id} has no answers")
        if asked.carry_over:
            check_carry_over(self.get(asked.carry_over), view.run_id)
        plan = PassPlanned(stages=stages, rows=row_count(view), sample=None, carried_from=asked.carry_over)
        return self._request(view.run_id, plan, idempotency_key)

    def _check_sample(self, run: str, chosen: Sequence[int]) -> None:
        found = self._query(rows.by_index, run, chosen)
        for index in chosen:
            if index not in found:
                raise row_not_found(run, index)
            if found[index].outcome == "errored":
                raise BadInputError("answer_errored", f"row {index} ended in an error, so it has no answer to grade")

    def sample(self, run: str, asked: SampleRequest, *, idempotency_key: str | None) -> PassView:
        run, chosen = self._run(run).run_id, sorted(set(asked.rows))
        stages = evaluators.stages_of(self._writer, asked.plan)
        self._check_sample(run, chosen)
        plan = PassPlanned(stages=stages, rows=len(chosen), sample=chosen, carried_from=None)
        return self._request(run, plan, idempotency_key)

    def cancel(self, pass_id: str) -> PassView:
        view, plan = self._find(pass_id)
        self._caller.require_evidence_access(plan.stages)
        self._caller.note_write(control.cancel(self._writer, PASSES + view.pass_id))
        return self.get(view.pass_id)

    def select(self, pass_id: str) -> PassView:
        view = self.get(pass_id)
        self._caller.note_write(control.select(self._writer, view.run_id, view.pass_id))
        return self.get(view.pass_id)

    def adjust(self, pass_id: str, asked: Adjustment) -> ExecutionView:
        pass_id = self.get(pass_id).pass_id

        def adjustment() -> CostAdjusted | None:
            view, stage, facts, _ = self.find_execution(pass_id, asked.row, asked.evaluator_id)
            if not view.closed:
                raise BadInputError("pass_open", "the pass is still open; adjust its cost once it has ended")
            if asked.call > len(facts.calls):
                raise BadInputError("call_not_found", f"the execution made {len(facts.calls)} calls")
            call = facts.calls[asked.call - 1]
            body = CostAdjusted(
                row=asked.row,
                stage=stage,
                call=asked.call,
                cost_usd=asked.cost_usd,
                previous_usd=call.cost_usd,
                held_usd=call.cost_usd or call.reserved_usd or "0",
                by=self._writer.by,
            )
            return None if call.cost_usd == asked.cost_usd else body

        self._caller.note_write(control.adjust(self._writer, PASSES + pass_id, adjustment))
        return self.execution(pass_id, asked.row, asked.evaluator_id)


class EvidenceHandler(Handler):
    """Shows what an execution concluded, and from what. It gives nothing until every source has been checked."""

    group = EvidenceApi

    def of_execution(self, pass_id: str, row: int, evaluator: str) -> Inspection:
        view, stage, facts, execution = PassesHandler(self._caller).find_execution(pass_id, row, evaluator)
        self._caller.require_evidence_access([view.stages[stage]])
        names = [name for name in (facts.ended.result, facts.ended.evidence) if name] if facts.ended else []
        measurement = message = evidence = None
        spans: dict[bytes, Span] = {}
        for opened in self._evidence.open(view.run_id, names):
            if isinstance(opened, LedgerError):
                raise opened
            spans |= {source.text: Span.model_validate_json(source.text) for source in opened.sources}
            if isinstance(opened.document, ExecutionResult):
                measurement, message = opened.document.measurement, opened.document.message
            elif isinstance(opened.document, FrozenEvidence):
                evidence = opened.document.evidence
        if spans or evidence:
            require(self._caller.permissions, SEE_EVIDENCE)
            read = EvidenceRead(pass_id=view.pass_id, row=row, stage=stage, by=self._writer.by)
            erasure.record_read(self._writer, read)
        return Inspection(
            execution=execution, measurement=measurement, message=message, evidence=evidence, spans=list(spans.values())
        )

    def of_measurement(self, run: str, row: int, score: str) -> Inspection:
        selected = self._run(run).selected_pass
        evaluator = PassesHandler(self._caller).evaluator_of_score(selected, score)
        if not (selected and evaluator):
            raise BadInputError("score_not_found", "the run has no selected grading pass that gives this score")
        return self.of_execution(selected, row, evaluator.evaluator_id)


class CostsHandler(Handler):
    group = CostsApi

    def of_run(self, run: str) -> RunCost:
        view = self._run(run)
        spent = self._query(costs.breakdown, run=view.run_id)
        selected = view.selected_pass
        selected_cost = PassesHandler(self._caller).get(selected).cost if selected else None
        return RunCost(**dict(spent), run_id=view.run_id, selected_pass=selected, selected_pass_cost=selected_cost)

    def recent(self, *, days: int) -> RecentCost:
        """Adds up the last days, of which today, in UTC, is the last."""
        self._catch_up()
        since = (date.fromisoformat(self._ledger.clock()[:10]) - timedelta(days - 1)).isoformat()
        spent = self._query(costs.breakdown, since=since)
        return RecentCost(**dict(spent), since=since, unpriced_runs=self._query(costs.count_unpriced, since))
