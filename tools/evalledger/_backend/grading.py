"""Asks for grading passes and decisions on behalf of a command, and waits for a worker to finish them."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from evalledger._backend.connection import Backend
from evalledger_kernel.grading.readiness import source_of
from evalledger_kernel.paging import all_items
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.grading import DecisionView, PassView, Readiness
from evalledger_schemas.operations.public import Api

View = TypeVar("View", PassView, DecisionView)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 0.5
_PROGRESS_SECONDS = 3


def readiness(backend: Backend, plan: GradingPlan, run: str | None = None, workflow: str | None = None) -> Readiness:
    """Checks whether the plan can run. A local ledger first asks the plan's connectors for their tools."""
    backend.apply_config()
    planned = {(stage.evaluator_id, stage.version) for stage in plan.stages}
    versions = (one for one in all_items(backend.api.evaluators.page) if (one.evaluator_id, one.version) in planned)
    backend.apply_config({source_of(one.resource)[0] for one in versions if one.resource})
    return backend.api.grading.readiness(plan, run=run, workflow=workflow)


def _tell_progress(view: PassView | DecisionView, tell: Callable[[str], None]) -> None:
    if view.status == "queued":
        tell("Waiting for a worker; `evalledger serve` or `evalledger worker` runs one")
    elif isinstance(view, PassView):
        counts = view.counts
        left = counts.pending + counts.running + counts.waiting
        waiting = f", {counts.waiting:,} waiting for evidence" if counts.waiting else ""
        tell(f"Graded {counts.planned - left:,} of {counts.planned:,}{waiting}")


def _poll_until_closed(view: View, fetch: Callable[[], View], tell: Callable[[str], None]) -> View:
    pause = _FIRST_PAUSE
    told_at = time.monotonic()
    while not view.closed:
        if time.monotonic() - told_at > _PROGRESS_SECONDS:
            told_at = time.monotonic()
            _tell_progress(view, tell)
        pause = min(pause * 1.3, _LONGEST_PAUSE)
        time.sleep(pause)
        view = fetch()
    return view


def wait_for_pass(backend: Backend, request: Callable[[Api], PassView], tell: Callable[[str], None]) -> PassView:
    """Requests a grading pass, and returns it once it has ended. The first Ctrl-C cancels it."""
    api = backend.api
    with backend.worker(False, tell) as work_on:
        view = request(api)
        pass_id = view.pass_id
        work_on(pass_id)
        try:
            return _poll_until_closed(view, lambda: api.passes.get(pass_id), tell)
        except KeyboardInterrupt:
            tell("Cancelling the grading pass once its calls have answered; interrupt again to stop waiting")
            with suppress(BadInputError):  # It has just ended.
                api.passes.cancel(pass_id)
            return _poll_until_closed(view, lambda: api.passes.get(pass_id), tell)


def wait_for_decision(
    backend: Backend, request: Callable[[Api], DecisionView], tell: Callable[[str], None]
) -> DecisionView:
    """Requests a decision, and returns it once it has been made."""
    with backend.worker(False, tell) as work_on:
        view = request(backend.api)
        if not view.closed:
            work_on(view.decision_id)
        return _poll_until_closed(view, lambda: backend.api.decisions.get(view.decision_id), tell)
