"""Builds what readers are shown of grading passes, executions and later decisions, for projections and the auditor."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from pydantic import Field

from evalledger_kernel.canonical import decimal_text, hash_of
from evalledger_kernel.cost import Spend, fee_of, spend_of
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.work import DecisionState, PassState, WorkState, baseline_in, passes_in
from evalledger_kernel.facts import RunFacts, no_verdict
from evalledger_schemas.base import Document
from evalledger_schemas.events import GateDecided
from evalledger_schemas.grading import (
    AdjustmentView,
    CallView,
    CostKind,
    DecisionView,
    ExecutionState,
    ExecutionView,
    PassCounts,
    PassView,
    StageView,
    WorkStatus,
)
from evalledger_schemas.passes import (
    CostAdjusted,
    EnrichmentPublished,
    ExecutionEnded,
    PaidCallFinished,
    PaidCallStarted,
    Stage,
)
from evalledger_schemas.views import GateView, RunView


def plan_hash(stages: Iterable[Stage]) -> str:
    """Returns the digest that identifies a grading plan's stages."""
    return hash_of([stage.model_dump() for stage in stages])


def status_of(work: WorkState, run: RunFacts) -> WorkStatus:
    if work.phase not in ("new", "open"):
        return work.phase
    if run.abandoned:
        return "abandoned"
    return "running" if work.host or not work.requested else "queued"


def spend_by_kind(state: PassState) -> dict[CostKind, Spend]:
    """Returns a grading pass's paid calls, totalled as sample, enrichment or grading."""
    kinds: dict[CostKind, Spend] = {}
    for stage, totals in zip(state.plan.stages, state.totals, strict=True):
        kind: CostKind = "sample" if state.plan.sample else "enrichment" if stage.role == "enrichment" else "grading"
        if totals.spend.calls:
            kinds[kind] = spend_of([kinds.get(kind, Spend()), totals.spend])
    return kinds


def _counts(counted: Counter[str]) -> PassCounts:
    return PassCounts(**{state: counted[state] for state in PassCounts.model_fields} | {"planned": counted.total()})


def _states(state: PassState, number: int, is_open: bool) -> Counter[str]:
    """Counts one stage's executions by their state."""
    counted = Counter(state.totals[number].ended)
    is_validator = state.plan.stages[number].evaluator.schema_hash
    if is_open:
        counted.update(row[number].state(bool(is_validator)) for row in state.open.values() if not row[number].ended)
    counted["pending" if is_open else "cancelled"] += state.plan.rows - counted.total()
    return counted


def pass_view(pass_id: str, state: PassState, run: RunFacts, keys: Keyring | None) -> PassView:
    status = status_of(state, run)
    plan = state.plan
    counted = [_states(state, number, status in ("queued", "running")) for number in range(len(plan.stages))]
    counts = _counts(sum(counted, Counter()))
    stages = [
        StageView(
            **dict(stage),
            counts=_counts(states),
            passed=totals.passed,
            failed=0 if plan.sample else states["scored"] - totals.passed,
            errors=totals.errors,
            cost=totals.spend.cost,
        )
        for stage, totals, states in zip(plan.stages, state.totals, counted, strict=True)
    ]
    return PassView(
        pass_id=pass_id,
        run_id=state.run,
        sample=plan.sample is not None,
        status=status,
        selected=run.selected_pass == pass_id,
        tainted=run.is_tainted(keys, with_later=state.requested),
        plan_hash=plan_hash(plan.stages),
        carried_from=plan.carried_from,
        started_at=state.started_at,
        requested_by=state.by,
        stages=stages,
        counts=counts,
        coverage=decimal_text(Fraction(counts.scored, counts.planned), 12) if counts.planned else None,
        cost=spend_of(totals.spend for totals in state.totals).cost,
    )


def decision_view(
    decision_id: str,
    state: DecisionState,
    run: RunFacts,
    keys: Keyring | None,
    baseline: RunFacts | None = None,
    calibration: Iterable[RunFacts | None] = (),
) -> DecisionView:
    """Shows a requested decision. `calibration` has the facts of the state's `calibration_runs`."""
    gate = run.trusted_verdict(state.gate or no_verdict("not_decided"), True, baseline, keys)
    if any(one and one.is_tainted(keys, with_later=True) for one in calibration):
        gate = no_verdict("calibration_tainted")
    return DecisionView(
        decision_id=decision_id,
        run_id=state.run,
        status=status_of(state, run),
        policy=state.policy,
        pass_id=state.pass_id,
        baseline=state.baseline,
        requested_by=state.by,
        time=state.started_at,
        gate=gate,
    )


def current_decision_id(run: RunView) -> str:
    """Returns the id of the decision that gives a run its verdict. A run's own decision goes by the run's id."""
    return run.decision or run.run_id


def shown_pass(run: RunView) -> str | None:
    """Returns the grading pass that the run's verdict read or, if it read none, the selected one."""
    return run.decided_pass or run.selected_pass


def own_decision_view(run: RunFacts, decision: GateDecided, gate: GateView) -> DecisionView:
    """Shows the decision in a run's own stream, which goes by the run's id."""
    assert run.own_decision_time
    return DecisionView(
        decision_id=run.run,
        run_id=run.run,
        status="completed",
        policy=decision.policy,
        pass_id=passes_in(decision.inputs).get(run.run),
        baseline=baseline_in(decision.inputs, run.run),
        requested_by=run.request.by if run.request else None,
        time=run.own_decision_time,
        gate=gate,
    )


class ExecutionFacts(Document):
    """A summary of one execution's events so far."""

    calls: list[CallView] = Field(default=[])
    spend: Spend = Field(default_factory=Spend)
    is_saved: bool = False
    published: str | None = None
    ended: ExecutionEnded | None = None

    def after(self, event: Event) -> "ExecutionFacts":
        """Returns the summary after one more event."""
        calls = list(self.calls)
        changes: dict[str, Any] = {"spend": self.spend.after(event.body)}
        match body := event.body:
            case PaidCallStarted():
                calls.append(
                    CallView(
                        call=body.call,
                        trace_id=body.trace,
                        span_id=body.span,
                        started_at=event.header.time,
                        reserved_usd=body.reserved_usd,
                        cost_usd=fee_of(body),
                    )
                )
            case PaidCallFinished():
                reported = ("outcome", "code", "cost_usd", "duration_ms", "input_tokens", "output_tokens")
                calls[-1] = calls[-1].model_copy(update={name: getattr(body, name) for name in reported})
                changes["is_saved"] = body.result is not None
            case CostAdjusted() if body.call <= len(calls):
                call = calls[body.call - 1]
                time = event.header.time
                made = AdjustmentView(cost_usd=body.cost_usd, previous_usd=body.previous_usd, by=body.by, time=time)
                update = {"cost_usd": body.cost_usd, "adjustments": [*call.adjustments, made]}
                calls[body.call - 1] = call.model_copy(update=update)
            case EnrichmentPublished():
                changes["published"] = body.evidence
            case ExecutionEnded():
                changes["ended"] = body
        return self.model_copy(update=changes | {"calls": calls})

    def has_passing_score(self, stage: Stage) -> bool:
        """Returns whether the execution has a score that passes."""
        return bool(self.ended and self.ended.value is not None and stage.evaluator.score.passes(self.ended.value))

    def view(self, pass_id: str, row: int, stage: Stage, is_open: bool) -> ExecutionView:
        ended = self.ended
        is_waiting = self.is_saved and stage.evaluator.schema_hash and not self.published
        state: ExecutionState = "waiting" if is_waiting else "running" if self.calls else "pending"
        return ExecutionView(
            pass_id=pass_id,
            row=row,
            evaluator=stage.evaluator,
            state=ended.state if ended else state if is_open else "cancelled",
            code=ended.code if ended else None,
            value=ended.value if ended else None,
            passed=self.has_passing_score(stage) if ended and ended.value is not None else None,
            carried=bool(ended and ended.carried),
            evidence=ended.evidence if ended else self.published,
            calls=self.calls,
            cost=self.spend.cost,
        )
