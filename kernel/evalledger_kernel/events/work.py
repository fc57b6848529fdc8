"""The order of the events of work, which is a grading pass or a decision that is requested after the run is sealed.

Executions interleave. A grading pass's state holds only the rows that have been reached and are not finished, up to a
limit, so checking an event costs the same however long the grading pass is.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

from pydantic import Field

from evalledger_kernel.canonical import digest
from evalledger_kernel.cost import Spend
from evalledger_kernel.events import executions
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.executions import ExecutionProgress
from evalledger_kernel.events.lifecycle import RUNS, require_legal
from evalledger_schemas.base import Document
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import GateDecided, StreamHead
from evalledger_schemas.passes import (
    CostAdjusted,
    DecisionRequested,
    ExecutionBody,
    ExecutionEnded,
    PassCompleted,
    PassPlanned,
    PassRequested,
    WorkAbandoned,
    WorkAssigned,
    WorkCancelRequested,
)
from evalledger_schemas.views import GateView

PASSES = "pass/"
DECISIONS = "decision/"
MAX_OPEN_ROWS = 1_024

_MAX_ERROR_CODES = 32


def work_stream(stream: str) -> str | None:
    """Returns the host's stream of the work that this stream belongs to, or None if it belongs to no work."""
    own = stream.removeprefix("control/")
    return own if own.startswith((PASSES, DECISIONS)) else None


def pinned_pass(run: str) -> str:
    """Returns the stream of the grading pass that a run's workflow pins.

    It is derived from the run's id, so that a host that takes the run over finds it.
    """
    return PASSES + digest(run.encode())[-32:]


def id_of(stream: str) -> str:
    """Returns the last part of a stream's name, which is the id of its run, grading pass or decision."""
    return stream.rpartition("/")[2]


class WorkState(Document):
    """The state that grading passes and later decisions share.

    A grading pass that a workflow pins is not `requested`, and belongs to its run's host.
    """

    run: str
    workflow: str
    started_at: str
    requested: bool
    by: str | None = None
    host: str | None = None
    assignments: int = 0
    cancel_requested: bool = False
    phase: Literal["new", "open", "completed", "cancelled", "abandoned"] = "new"

    @property
    def closed(self) -> bool:
        return self.phase not in ("new", "open")


class DecisionState(WorkState):
    """The state of a decision that was requested after its run was sealed. `gate` is its verdict, once made."""

    policy: str
    pass_id: str | None
    baseline: str | None
    gate: GateView | None = None
    calibration_runs: list[str] = Field(default=[], exclude_if=lambda runs: not runs)


class StageTotals(Document):
    """The counts of one stage's executions, by how they ended and by error code, and their cost."""

    ended: dict[str, int] = Field(default={})
    errors: dict[str, int] = Field(default={})
    passed: int = 0
    spend: Spend = Field(default_factory=Spend)


class PassState(WorkState):
    """The state of a grading pass.

    Rows go by their position in it. Those before `reached` are finished, unless they are in `open`.
    """

    plan: PassPlanned
    totals: list[StageTotals]
    reached: int = 0
    open: dict[int, list[ExecutionProgress]] = Field(default={})


def baseline_in(inputs: Sequence[StreamHead], run: str | None) -> str | None:
    """Returns the id of the baseline run among a decision's inputs, if there is one."""
    return next(
        (id_of(head.stream) for head in inputs if head.stream.startswith(RUNS) and id_of(head.stream) != run), None
    )


def _passes_with_previous(inputs: Sequence[StreamHead]) -> list[tuple[StreamHead, StreamHead]]:
    return [(previous, head) for previous, head in pairwise(inputs) if head.stream.startswith(PASSES)]


def passes_in(inputs: Sequence[StreamHead]) -> dict[str, str]:
    """Returns the grading pass that a decision read of each run. In its inputs, a pass follows its run."""
    pairs = _passes_with_previous(inputs)
    return {id_of(run.stream): id_of(graded.stream) for run, graded in pairs if run.stream.startswith(RUNS)}


def calibration_in(inputs: Sequence[StreamHead]) -> list[tuple[StreamHead, StreamHead]]:
    """Returns the labels and the grading pass of each calibration. A decision's inputs end with these pairs."""
    return [pair for pair in _passes_with_previous(inputs) if not pair[0].stream.startswith(RUNS)]


def without_calibration(inputs: Sequence[StreamHead]) -> Sequence[StreamHead]:
    """Returns those of a decision's inputs that come before its calibrations."""
    return inputs[: len(inputs) - 2 * len(calibration_in(inputs))]


def signed_verdict(decision: GateDecided) -> GateView:
    """Returns a decision's verdict as it was signed."""
    return GateView(
        verdict=decision.verdict, reasons=decision.reasons, figures=decision.figures, quarantine=decision.quarantine
    )


def _begin(event: Event) -> WorkState:
    header, body = event.header, event.body
    assert header.run
    assert header.workflow
    is_pass = header.stream.removeprefix("control/").startswith(PASSES)
    common: dict[str, Any] = {"run": header.run, "workflow": header.workflow, "started_at": header.time}
    common |= {"requested": not isinstance(body, PassPlanned), "by": getattr(body, "by", None)}
    if isinstance(body, DecisionRequested) and not is_pass:
        return DecisionState(policy=body.policy, pass_id=body.pass_id, baseline=body.baseline, **common)
    plan = body.plan if isinstance(body, PassRequested) else body
    if not (isinstance(plan, PassPlanned) and is_pass):
        raise RefusedError("illegal_transition", f"{header.stream} does not start with {body.TYPE}")
    _check_plan(plan)
    common["phase"] = "new" if common["requested"] else "open"
    return PassState(plan=plan, totals=[StageTotals()] * len(plan.stages), **common)


def _check_plan(plan: PassPlanned) -> None:
    first, *others = plan.stages
    is_enriched = first.role == "enrichment" and first.evaluator.kind == "tool_validator"
    require_legal(
        first.evidence_from == "generation"
        and (is_enriched or first.role == "judge")
        and all(stage.role == "judge" and (is_enriched or stage.evidence_from == "generation") for stage in others)
        and len({stage.evaluator.score.name for stage in plan.stages}) == len(plan.stages),
        "the stages are not a plan",
    )
    require_legal(
        plan.sample is None or 0 < plan.rows == len(set(plan.sample)) == len(plan.sample), "this is not a sample"
    )


def _totals_after(state: PassState, body: ExecutionBody | CostAdjusted) -> list[StageTotals]:
    require_legal(body.stage < len(state.totals), "the plan has no such stage")
    totals = list(state.totals)
    before = totals[body.stage]
    changes: dict[str, Any] = {"spend": before.spend.after(body)}
    if isinstance(body, ExecutionEnded):
        changes["ended"] = before.ended | {body.state: before.ended.get(body.state, 0) + 1}
        if body.value is not None:
            changes["passed"] = before.passed + state.plan.stages[body.stage].evaluator.score.passes(body.value)
        if body.code in before.errors or (body.code and len(before.errors) < _MAX_ERROR_CODES):
            changes["errors"] = before.errors | {body.code: before.errors.get(body.code, 0) + 1}
    totals[body.stage] = before.model_copy(update=changes)
    return totals


def _execute(state: PassState, body: ExecutionBody, time: str) -> dict[str, Any]:
    plan = state.plan
    totals = _totals_after(state, body)
    require_legal(body.row in plan.sample if plan.sample else body.row < plan.rows, "the pass has no such row")
    place = plan.sample.index(body.row) if plan.sample else body.row
    require_legal(len(state.open) + place - state.reached < MAX_OPEN_ROWS, "too many rows are open at once")
    rows = dict(state.open)
    if place >= state.reached:
        rows |= dict.fromkeys(range(state.reached, place + 1), [ExecutionProgress()] * len(plan.stages))
    require_legal(place in rows, "the execution has ended")
    rows[place] = stages = list(rows[place])
    stages[body.stage] = executions.evolve(stages, body, plan, time)
    if all(execution.ended for execution in stages):
        del rows[place]
    return {"open": rows, "reached": max(state.reached, place + 1), "totals": totals}


def _complete(state: PassState, body: PassCompleted) -> dict[str, Any]:
    require_legal(
        not any(execution.is_calling for stages in state.open.values() for execution in stages),
        "a call has not finished",
    )
    is_whole = state.reached == state.plan.rows and not state.open
    require_legal(is_whole or body.status == "cancelled", "an execution has not ended")
    return {"phase": body.status, "open": {}}


def _changes(state: WorkState, event: Event) -> dict[str, Any]:
    match state, event.body:
        case PassState(phase="open") as open_pass, ExecutionBody() as body:
            return _execute(open_pass, body, event.header.time)
        case PassState() as closed_pass, CostAdjusted() as body:
            return {"totals": _totals_after(closed_pass, body)}
        case _ if state.closed:
            pass
        case PassState(phase="new", plan=plan), PassPlanned() as body:
            require_legal(body == plan, "this is not the pass that was requested")
            return {"phase": "open"}
        case PassState(phase="open") as open_pass, PassCompleted() as body:
            return _complete(open_pass, body)
        case DecisionState(), GateDecided() as body:
            baseline = baseline_in(body.inputs, state.run)
            require_legal(state.baseline in (None, baseline), "this is not the baseline that was asked for")
            calibration_runs = [id_of(labels.stream) for labels, _ in calibration_in(body.inputs)]
            return {
                "phase": "completed",
                "baseline": baseline,
                "gate": signed_verdict(body),
                "calibration_runs": calibration_runs,
            }
        case WorkState(requested=True), WorkAssigned(host=host):
            return {"host": host, "assignments": state.assignments + 1}
        case WorkState(requested=True, cancel_requested=False), WorkCancelRequested():
            return {"cancel_requested": True}
        case WorkState(requested=True), WorkAbandoned():
            return {"phase": "abandoned"}
    raise RefusedError("illegal_transition", f"{event.body.TYPE} is out of place: the work is {state.phase}")


def evolve(state: WorkState | None, event: Event) -> WorkState:
    """Returns the work's state after an event of its own stream or its control stream, or refuses the event."""
    return _begin(event) if state is None else state.model_copy(update=_changes(state, event))
