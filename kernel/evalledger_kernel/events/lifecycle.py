"""The order of a run's events, as a table. An event out of order is refused, never repaired.

The state has a fixed size, so checking an event costs the same however long its stream is. That is why
rows must ascend by key: the last key is enough to refuse a second result for any of them.
"""

from collections.abc import Callable
from typing import Any, Literal

from evalledger_schemas.base import Document
from evalledger_schemas.control import CancelRequested, RunAbandoned, RunAssigned, RunErased, RunRequested
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import (
    ArtifactCommitted,
    AttemptEnded,
    AttemptStarted,
    Body,
    CallFinished,
    GateDecided,
    MeasurementsProjected,
    ResultAccepted,
    RunnerAnswered,
    WorkflowCompleted,
    WorkflowValidated,
)
from evalledger_schemas.governance import BaselineChosen
from evalledger_schemas.retention import EvidenceLinked
from evalledger_schemas.rows import Row

RUNS = "run/"

Phase = Literal[
    "new", "validated", "attempting", "succeeded", "stopped", "measuring", "measured", "decided", "sealed",
    "abandoned",
]  # fmt: skip


def run_stream(run: str) -> str:
    return RUNS + run


def run_control_stream(run: str) -> str:
    return control_stream(run_stream(run))


def control_stream(stream: str) -> str:
    """Returns the stream in which the control plane records its events about a host's stream."""
    return f"control/{stream}"


class RunState(Document):
    """What is needed to check a run's next event.

    `host` is None while a requested run waits for its first worker. `is_grading` holds while the grading pass that its
    workflow pins is open. `open_work` counts the later grading passes and decisions that are open.
    """

    host: str | None
    workflow: str
    request: RunRequested | None = None
    requested_at: str | None = None
    assignments: int = 0
    cancel_requested: bool = False
    erased: bool = False
    phase: Phase = "new"
    opened: WorkflowValidated | None = None
    attempt: int = 0
    may_run: bool = True
    has_result: bool = False
    trials: int | None = None
    rows_due: int = 0
    last_case: str = ""
    last_twin: int = 0
    last_trial: int = 0
    baseline: str | None = None
    selected: str | None = None
    is_grading: bool = False
    open_work: int = 0

    @property
    def closed(self) -> bool:
        return self.phase in ("sealed", "abandoned")


Changes = dict[str, Any]


def require_legal(condition: bool, message: str) -> None:
    """Refuses the event as an illegal transition unless the condition holds."""
    if not condition:
        raise RefusedError("illegal_transition", message)


def _validate(state: RunState, body: WorkflowValidated) -> Changes:
    require_legal((body.import_key is None) == (body.origin == "executed"), "only an import has an import key")
    require_legal(state.request is None or state.request.opening == body, "this is not the run that was requested")
    return {"phase": "validated", "opened": body}


def _request(state: RunState, body: RunRequested) -> Changes:
    require_legal(state.request is None, "the run was already requested")
    require_legal((body.inputs is None) == (body.opening.origin == "executed"), "only an import has uploaded results")
    return {"request": body}


def _start(state: RunState, body: AttemptStarted) -> Changes:
    assert state.opened
    require_legal(body.attempt == state.attempt + 1, f"the next attempt is number {state.attempt + 1}")
    if state.opened.origin == "imported":
        require_legal(body.isolation == "none" and body.subject_mode is None, "an import cannot claim isolation")
    may_run = body.isolation == "sandbox" or not state.opened.sandbox_required
    return {"phase": "attempting", "attempt": body.attempt, "may_run": may_run, "has_result": False}


def _commit(state: RunState, body: ArtifactCommitted) -> Changes:
    require_legal(body.attempt == state.attempt, f"the open attempt is number {state.attempt}")
    return {"has_result": state.has_result or body.kind == "result"}


def _record_in_attempt(state: RunState, body: CallFinished | RunnerAnswered | EvidenceLinked) -> Changes:
    assert state.opened
    require_legal(body.attempt == state.attempt, f"the open attempt is number {state.attempt}")
    require_legal(state.opened.origin == "executed" and state.may_run, "nothing runs in this attempt")
    return {}


def _end(state: RunState, body: AttemptEnded) -> Changes:
    require_legal(body.attempt == state.attempt, f"the open attempt is number {state.attempt}")
    require_legal(
        state.may_run or (body.status, state.has_result) == ("unsupported", False), "this workflow requires a sandbox"
    )
    if body.status == "succeeded":
        require_legal(state.has_result, "an attempt without a result cannot have succeeded")
        return {"phase": "succeeded"}
    return {"phase": "stopped", "has_result": state.has_result and body.status != "missing_evidence"}


def _accept(state: RunState, body: ResultAccepted) -> Changes:
    assert state.opened
    require_legal(body.attempt == state.attempt, f"the last attempt is number {state.attempt}")
    require_legal(state.has_result, "the attempt left no result to accept")
    require_legal(state.opened.expect_cases in (None, body.planned), "the plan is not the workflow's expectCases")
    return {"phase": "measuring" if body.rows else "measured", "rows_due": body.rows, "trials": body.trials}


def case_digests(row: Row) -> str:
    """Returns the key that rows are sorted by, before their twin and trial."""
    return row.case + row.variant + row.definition


def _measure(state: RunState, body: MeasurementsProjected) -> Changes:
    due = state.rows_due - len(body.rows)
    require_legal(due >= 0, "there are more rows than the accepted result stated")
    case, twin, trial = state.last_case, state.last_twin, state.last_trial
    for row in body.rows:
        digests = case_digests(row)
        may_follow = [(twin, trial + 1), (twin + 1, 1)] if digests == case else [(1, 1)]
        require_legal(
            digests >= case and (row.twin, row.trial) in may_follow, "a row repeats a key, or is out of order"
        )
        require_legal(
            row.trial <= (state.trials or row.trial), "a case has more trials than the accepted result stated"
        )
        case, twin, trial = digests, row.twin, row.trial
    phase = "measuring" if due else "measured"
    return {"phase": phase, "rows_due": due, "last_case": case, "last_twin": twin, "last_trial": trial}


def _to(phase: Phase) -> Callable[[RunState, Body], Changes]:
    return lambda state, body: {"phase": phase}


TRANSITIONS: dict[tuple[Phase, type[Body]], Callable[[RunState, Any], Changes]] = {
    ("new", RunRequested): _request,
    ("new", BaselineChosen): lambda state, body: {"baseline": body.baseline},
    ("new", WorkflowValidated): _validate,
    ("validated", AttemptStarted): _start,
    ("attempting", ArtifactCommitted): _commit,
    ("attempting", CallFinished): _record_in_attempt,
    ("attempting", RunnerAnswered): _record_in_attempt,
    ("attempting", EvidenceLinked): _record_in_attempt,
    ("attempting", AttemptEnded): _end,  # to succeeded or stopped
    ("succeeded", ResultAccepted): _accept,  # to measuring, or measured if it has no rows
    ("stopped", AttemptStarted): _start,
    ("stopped", ResultAccepted): _accept,
    ("stopped", GateDecided): _to("decided"),
    ("measuring", MeasurementsProjected): _measure,  # to measured with the last row
    ("measured", GateDecided): _to("decided"),
    ("decided", WorkflowCompleted): _to("sealed"),
}


def evolve(state: RunState, body: Body) -> RunState:
    """Returns a run's state after an event of its own stream or its control stream, or refuses the event."""
    if isinstance(body, RunErased):
        require_legal(state.closed and not state.erased, "only a closed run is erased, and only once")
        require_legal(not state.open_work, "a pass or a decision of the run is open")
        return state.model_copy(update={"erased": True})
    require_legal(not state.closed, f"{body.TYPE} comes after the run was {state.phase}")
    if isinstance(body, RunAssigned):
        return state.model_copy(update={"host": body.host, "assignments": state.assignments + 1})
    if isinstance(body, CancelRequested):
        require_legal(not state.cancel_requested, "the run was already asked to stop")
        return state.model_copy(update={"cancel_requested": True})
    if isinstance(body, RunAbandoned):
        return state.model_copy(update={"phase": "abandoned"})
    require_legal(not state.is_grading, "the run's first pass has not completed")
    if (step := TRANSITIONS.get((state.phase, type(body)))) is None:
        raise RefusedError("illegal_transition", f"{body.TYPE} is out of place: the run is {state.phase}")
    return state.model_copy(update=step(state, body))
