"""The order of the events of one execution, which is one evaluator grading one row.

    (call.started  call.finished)*  enrichment.published?  execution.ended

A further call may start only after one that is known not to have run, so no execution is paid for twice.
"""

from decimal import Decimal
from typing import Any

from evalledger_kernel.events.lifecycle import require_legal
from evalledger_schemas.base import Document
from evalledger_schemas.grading import ExecutionState
from evalledger_schemas.passes import (
    EnrichmentPublished,
    ExecutionBody,
    ExecutionEnded,
    PaidCallFinished,
    PaidCallStarted,
    PaidOutcome,
    PassPlanned,
)

MAX_CALLS = 100


class ExecutionProgress(Document):
    """The progress of one execution, which is all that a host needs to take it over. `outcome` is its last call's."""

    calls: int = 0
    reserved_usd: str | None = None
    outcome: PaidOutcome | None = None
    code: str | None = None
    result: str | None = None
    finished_at: str | None = None
    published: str | None = None
    ended: bool = False

    @property
    def is_calling(self) -> bool:
        return self.calls > 0 and self.outcome is None

    def state(self, is_validator: bool) -> ExecutionState:
        """Returns the state to show for an execution that has not ended."""
        if not self.calls:
            return "pending"
        return "waiting" if is_validator and self.result and not self.published else "running"


def _start(progress: ExecutionProgress, body: PaidCallStarted, plan: PassPlanned) -> dict[str, Any]:
    require_legal(body.resource == plan.stages[body.stage].evaluator.resource, "the evaluator calls no such thing")
    require_legal(
        not progress.calls or progress.outcome == "not_run", "the execution has made a call that may have run"
    )
    require_legal(body.call == progress.calls + 1 <= MAX_CALLS, "the execution has no such call left")
    return {"calls": body.call, "reserved_usd": body.reserved_usd, "outcome": None, "code": None}


def _finish(progress: ExecutionProgress, body: PaidCallFinished, plan: PassPlanned, time: str) -> dict[str, Any]:
    evaluator = plan.stages[body.stage].evaluator
    started = (progress.calls, evaluator.resource, progress.reserved_usd)
    require_legal(
        progress.is_calling and (body.call, body.resource, body.reserved_usd) == started, "no such call is under way"
    )
    if body.outcome == "not_run":
        require_legal(body.cost_usd is not None and not Decimal(body.cost_usd), "a call that did not run costs nothing")
    elif evaluator.kind == "tool_validator":
        require_legal(body.cost_usd == body.reserved_usd, "a tool's fee is due whether or not its call succeeded")
    require_legal(body.result is not None or body.outcome != "answered", "an answered call has a saved result")
    return {"outcome": body.outcome, "code": body.code, "result": body.result, "finished_at": time}


def _end(progress: ExecutionProgress, body: ExecutionEnded, plan: PassPlanned) -> dict[str, Any]:
    stage = plan.stages[body.stage]
    has_judged = body.state not in ("errored", "cancelled")
    require_legal(not progress.is_calling, "the execution's call has not finished")
    require_legal(
        not body.carried or bool(plan.carried_from and has_judged and not progress.calls), "this cannot be carried over"
    )
    require_legal((body.code is not None) == (body.state == "errored"), "an error has a code, and nothing else has")
    require_legal((body.value is not None) == (body.state == "scored" and not plan.sample), "only a score has a value")
    require_legal(
        body.value is None or stage.evaluator.score.contains(body.value), "the value is outside its definition"
    )
    if has_judged and stage.evaluator.resource:
        require_legal(body.carried is not None or progress.outcome == "answered", "no call was answered")
    if stage.role == "enrichment":
        published = body.evidence if body.state == "scored" else None
        require_legal(
            progress.published == published, "an enrichment that scores, and no other, has published its evidence"
        )
        require_legal(published is not None or body.state != "scored", "the enrichment has no evidence")
    return {"ended": True}


def evolve(row: list[ExecutionProgress], body: ExecutionBody, plan: PassPlanned, time: str) -> ExecutionProgress:
    """Returns an execution's progress after an event, or refuses the event.

    `row` has the executions of the event's row, one for each stage.
    """
    progress, stage = row[body.stage], plan.stages[body.stage]
    require_legal(not progress.ended, "the execution has ended")
    gives_up = isinstance(body, ExecutionEnded) and body.state in ("errored", "cancelled")
    if stage.evidence_from == "enrichment" and not gives_up:
        require_legal(row[0].published is not None, "the row's enrichment has not been published")
    match body:
        case PaidCallStarted():
            changes = _start(progress, body, plan)
        case PaidCallFinished():
            changes = _finish(progress, body, plan, time)
        case EnrichmentPublished():
            require_legal(
                stage.role == "enrichment" and not progress.published, "only an enrichment publishes, and only once"
            )
            require_legal(
                progress.outcome == "answered" or bool(plan.carried_from and not progress.calls), "no call was answered"
            )
            changes = {"published": body.evidence}
        case _:
            assert isinstance(body, ExecutionEnded)
            changes = _end(progress, body, plan)
    return progress.model_copy(update=changes)
