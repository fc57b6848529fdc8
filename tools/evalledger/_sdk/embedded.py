"""Carries out a client's calls on this home's own ledger, where there is no server and no worker."""

import logging
import weakref
from contextlib import ExitStack
from functools import partial
from typing import Any

from evalledger._backend.grading import wait_for_decision, wait_for_pass
from evalledger._home import Home
from evalledger._local.ledger import open_ledger
from evalledger_kernel.paging import all_items
from evalledger_schemas.api import Accepted
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.operations.declaration import Arguments, Operation, operation_of
from evalledger_schemas.operations.grading import EvaluatorsApi, GradingApi
from evalledger_schemas.operations.passes import DecisionsApi, PassesApi
from evalledger_schemas.operations.runs import RunsApi
from evalledger_schemas.operations.transfers import TransfersApi

_tell = logging.getLogger("evalledger").info

_QUEUES_AN_EXECUTION = {operation_of(RunsApi.request), operation_of(RunsApi.retry)}
_QUEUES_AN_IMPORT = operation_of(TransfersApi.request_import)
_QUEUES_A_GRADING_PASS = {operation_of(PassesApi.request), operation_of(PassesApi.sample)}
_QUEUES_A_DECISION = operation_of(DecisionsApi.request)
_READS_CONNECTOR_REPORTS = {
    operation_of(GradingApi.reports),
    operation_of(GradingApi.readiness),
    operation_of(EvaluatorsApi.save_one),
    operation_of(EvaluatorsApi.save_file),
}


class EmbeddedLedger:
    """Holds the home's ledger open until it is closed, or the program ends.

    A call that queues work also does that work before it returns, since there may be no worker to wait for.
    """

    def __init__(self, home: Home) -> None:
        with ExitStack() as opening:
            self._ledger = opening.enter_context(open_ledger(home, writing=True))
            self._ledger.apply_config()
            self._finalizer = weakref.finalize(self, opening.pop_all().close)

    def close(self) -> None:
        """Closes the ledger. The embedded PostgreSQL stops, unless something else is using it."""
        self._finalizer()

    def call(self, operation: Operation, arguments: Arguments) -> Any:
        """Carries out one operation, with the work that it queues."""
        ledger = self._ledger
        if not self._finalizer.alive:
            raise BadInputError("usage", "this client is closed")
        request = partial(ledger.api.call, operation, arguments)
        if operation in _READS_CONNECTOR_REPORTS:
            ledger.apply_config(asking=None)
        if operation in _QUEUES_A_GRADING_PASS:
            return wait_for_pass(ledger, lambda _: request(), _tell)
        if operation is _QUEUES_A_DECISION:
            return wait_for_decision(ledger, lambda _: request(), _tell)
        if operation in _QUEUES_AN_EXECUTION or operation is _QUEUES_AN_IMPORT:
            with ledger.worker(operation in _QUEUES_AN_EXECUTION, _tell) as work_on:
                accepted: Accepted = request()
                work_on(accepted.run_id)
                next(view for view in ledger.api.runs.follow(accepted.run_id) if view.closed)
            # Results that were submitted before are decided again, if the policy or the baseline is another.
            for decision in all_items(ledger.api.decisions.page, accepted.run_id):
                self._make_decision(decision)
            return accepted
        return request()

    def _make_decision(self, decision: DecisionView) -> None:
        if not decision.closed:
            wait_for_decision(self._ledger, lambda _: decision, _tell)
