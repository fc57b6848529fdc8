"""Decides what may be done to a run, its grading passes and its later decisions, and when to give them up."""

from collections.abc import Callable
from typing import NamedTuple

from evalledger_kernel.events.lifecycle import RunState
from evalledger_kernel.events.work import DecisionState, PassState, WorkState, id_of
from evalledger_kernel.governance.gates import GateState
from evalledger_schemas.control import CancelRequested, ControlBody, RunAbandoned, RunErased
from evalledger_schemas.errors import BadInputError, RefusedError, run_open
from evalledger_schemas.grading import DecisionRequest
from evalledger_schemas.passes import PassSelected, WorkAbandoned, WorkCancelRequested
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import RunView

# A host's own run cannot be taken over, so its host is given long to come back.
SILENT_HOST_SECONDS = 600
UNCLAIMED_SECONDS = 86_400


def not_found(run: str) -> BadInputError:
    """Returns the error for a run that the team does not have."""
    return BadInputError("run_not_found", f"no run matches {run!r}; `evalledger runs` lists them")


def require_sealed(state: RunState, run: str) -> None:
    """Raises unless the run has finished."""
    if state.phase != "sealed":
        raise BadInputError("not_sealed", f"run {run} has not finished, or was abandoned")


def check_baseline(state: RunState | None, baseline: str, policy: Policy, run: str | None) -> None:
    """Checks that the policy reads a baseline, and that the baseline, with this state, is another finished run."""
    if not policy.reads_baseline:
        raise BadInputError("usage", "no rule of the policy reads a baseline; add `regressions` or `nonInferior`")
    if state is None:
        raise not_found(baseline)
    if state.phase != "sealed" or baseline == run:
        raise BadInputError(
            "not_sealed", f"run {baseline} cannot be the baseline: it must be another run, and finished"
        )


def require_held(holder: RunState | WorkState | None, stream: str, host: str) -> None:
    """Raises unless the run or the requested work that a stream belongs to is open, and is assigned to this host."""
    if holder is None or holder.host != host or holder.closed:
        raise RefusedError("wrong_host", f"{stream} is not open, or is not assigned to {host}")


def may_read_as_baseline(
    other: str,
    state: RunState,
    work: WorkState | None,
    policy: Policy,
    gate_state: Callable[[str], GateState | None],
    run_state: Callable[[str], RunState | None],
) -> bool:
    """Returns whether the host of a run, or of `work` on it, may read the run `other` for the decision that is due.

    A worker reads the baseline that was asked for, or else the gate's. A host's own run may name any sealed run.
    """
    is_deciding = isinstance(work, DecisionState) or (work is None and state.phase in ("measured", "stopped"))
    if not (is_deciding and policy.reads_baseline):
        return False
    asked = work.baseline if isinstance(work, DecisionState) else state.baseline
    if asked:
        return other == asked
    if work or state.request:
        gate = gate_state(policy.name)
        return bool(gate and gate.baseline and gate.baseline.run == other)
    named = run_state(other)
    return named is not None and named.phase == "sealed"


def is_reusable_import(earlier: RunView) -> bool:
    """Says whether an earlier import of the same files can stand for a new one: its files decide how it ends."""
    stopped = earlier.status == "abandoned" or earlier.cause in ("host_lost", "reader_version")
    return not (earlier.tainted or earlier.cancel_requested or (stopped and earlier.closed))


def decision_terms(asked: DecisionRequest, last_policy: Policy, last_baseline: str | None) -> tuple[Policy, str | None]:
    """Returns the policy of a requested decision, and any baseline in place of the gate's own.

    The last decision's baseline is kept only under the same gate, and not by a request that may `reuse` a decision.
    """
    policy = asked.policy or last_policy
    keeps_baseline = not asked.reuse and policy.name == last_policy.name and policy.reads_baseline
    return policy, asked.baseline or (last_baseline if keeps_baseline else None)


def cancel(state: RunState, run: str, by: str | None) -> list[ControlBody]:
    """Returns the events that stop a run. One that no host has taken is closed at once; a host seals any other."""
    if state.cancel_requested:
        return []
    if state.closed:
        raise BadInputError("run_closed", f"run {run} has already ended")
    closing = [] if state.host else [RunAbandoned(cause="cancelled", head=None)]
    return [CancelRequested(by=by), *closing]


def cancel_work(state: WorkState, stream: str, by: str | None) -> list[ControlBody]:
    """Returns the events that stop requested work. What no host has taken is closed at once; a host stops any other."""
    if state.cancel_requested:
        return []
    if state.closed:
        raise BadInputError("pass_closed", f"pass {id_of(stream)} has already ended")
    if not state.requested:
        raise BadInputError("usage", f"the run's workflow pins this pass; cancel run {state.run}")
    closing = [] if state.host else [WorkAbandoned(cause="cancelled", head=None)]
    return [WorkCancelRequested(by=by), *closing]


def erase(state: RunState, run: str, by: str | None) -> list[ControlBody]:
    """Returns the event that erases a run's content. The run, and all work on it, must have ended."""
    if not state.closed:
        raise run_open(run)
    if state.open_work:
        raise BadInputError(
            "run_open", f"run {run} is being graded or decided; `evalledger pass cancel` stops a grading pass"
        )
    return [] if state.erased else [RunErased(by=by)]


def select_pass(state: RunState, run: str, chosen: PassState | None, pass_id: str, by: str | None) -> list[ControlBody]:
    """Returns the event that makes a completed grading pass the one whose scores count for its finished run."""
    require_sealed(state, run)
    if not chosen or chosen.phase != "completed" or chosen.plan.sample:
        raise BadInputError("not_selectable", "only a completed pass can be selected, and never a sample")
    return [] if state.selected == pass_id else [PassSelected(pass_id=pass_id, by=by)]


class IdleWork(NamedTuple):
    """An open run, grading pass or decision on which nobody has held a lease, or written, for `seconds`."""

    stream: str
    host: str
    seconds: float
    requested: bool
    had_lease: bool
    cancelled: bool
    resumable: bool


def abandonment_cause(idle: IdleWork, local_host: str | None, is_attended: bool) -> str | None:
    """Returns why idle work should be abandoned, or None if a host may yet finish it.

    A run of `local_host` that has no lease needs no waiting, since a command takes its lease before it opens the run.
    """
    if idle.requested:
        if idle.cancelled:
            return "cancelled"
        return "not_claimed" if idle.seconds > UNCLAIMED_SECONDS else None
    # An import that has paid for grading waits for the same command to be given again.
    may_resume = idle.resumable and not idle.cancelled and idle.seconds < UNCLAIMED_SECONDS
    if may_resume or is_attended:
        return None
    is_lost = (idle.host == local_host and not idle.had_lease) or idle.seconds > SILENT_HOST_SECONDS
    return "host_lost" if is_lost else None
