"""Decides which gate and which baseline may be proposed, and which events a step of a proposal takes.

`governance.proposals` then judges whether those events are allowed.
"""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any, NamedTuple

from evalledger_kernel.governance.gates import GateState
from evalledger_kernel.governance.proposals import STALE_MESSAGE, ProposalState, is_stale, live_approvals
from evalledger_schemas.base import time_after
from evalledger_schemas.control import ControlBody
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.governance import (
    Activated,
    Approved,
    Baseline,
    GateChanged,
    GovernanceRules,
    Published,
    Reviewed,
    Revoked,
)
from evalledger_schemas.releases import ProposalStep, StepRequest
from evalledger_schemas.views import RunView


class StepCommand(NamedTuple):
    """A request for one step of a proposal. `request` is an id that stays the same when it is sent again."""

    proposal: str
    gate: str
    step: ProposalStep
    asked: StepRequest
    request: str
    by: str | None


def check_gate_exists(gate: str, gates: Collection[str], named_by_runs: Collection[str]) -> None:
    """Refuses a proposal that would make a gate by accident, as a missing or mistyped name does.

    A team that has no `gates` yet may make its first without saying so, unless its runs name another.
    """
    if gate in gates or (not gates and (gate in named_by_runs or not named_by_runs)):
        return
    close = get_close_matches(
        gate, sorted({*gates, *named_by_runs} - {gate}), n=1, cutoff=0 if gate == "default" else 0.6
    )
    unnamed = ", which is what a policy with no `name` is for" if gate == "default" else ""
    guess = f"did you mean `{close[0]}`? If not, confirm" if close else "confirm"
    raise BadInputError(
        "gate_not_found",
        f"there is no gate `{gate}`{unnamed}; {guess} that it is new, with `--new-gate` or in the API with `newGate`",
    )


def check_not_stale(state: ProposalState, step: ProposalStep, changes: int) -> None:
    """Refuses to spend a review or an approval on a proposal that can never be activated."""
    if step != "revoke" and is_stale(state, changes):
        raise BadInputError("proposal_stale", STALE_MESSAGE)


def check_baseline_run(run: RunView) -> None:
    """Checks that a run is fit to be proposed as a baseline."""
    if run.tainted or not run.sealed or run.status != "succeeded":
        raise BadInputError("not_sealed", "a baseline is a finished, untainted run whose attempt succeeded")


def check_baseline_suite(baseline: Baseline, proposed_suite: str | None, gate: GateState | None) -> None:
    """Checks that a proposed baseline is a run of the suite that its gate will have, if it will have one."""
    suite = proposed_suite or (gate.suite if gate else None)
    if suite and suite != baseline.suite:
        raise BadInputError("invalid_request", "a baseline is a run of the proposed suite, or else of the active one")


def _default_approvals(state: ProposalState, now: str) -> list[str]:
    """Returns the ids of the unexpired approvals. If all have expired, it names those, so that the refusal says why."""
    return [approval.id for approval in live_approvals(state, now) or state.approvals]


def take_step(state: ProposalState, rules: GovernanceRules, command: StepCommand, now: str) -> list[ControlBody]:
    """Returns the step's event, followed by the gate's change if the step makes one."""
    proposal, gate, step, asked, request, by = command
    common: dict[str, Any] = {"gate": gate, "digest": asked.digest, "by": by}
    is_same = state.digest == asked.digest
    match step:
        case "review":
            return [] if is_same and by in state.reviewed_by else [Reviewed(**common)]
        case "approve":
            approved = Approved(approval=request, expires_at=time_after(now, rules.approval_seconds), **common)
            return [] if any(approval.id == request for approval in state.approvals) else [approved]
        case "publish":
            approvals = _default_approvals(state, now) if asked.approvals is None else asked.approvals
            published = Published(approvals=approvals, request=request, **common)
            return [] if state.published_as == request else [published]
    is_revoked = step == "revoke"
    if is_same and state.phase == ("revoked" if is_revoked else "active"):
        return []
    own = Revoked(**common) if is_revoked else Activated(**common)
    if is_revoked and not state.was_active:
        return [own]
    return [own, GateChanged(proposal=proposal, change=state.change, revoked=is_revoked, by=by)]
