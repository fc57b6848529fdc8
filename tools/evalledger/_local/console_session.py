"""The API as the console of a local ledger calls it: each operation comes with what its command would do around it."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Event, Lock, Thread
from typing import Any

from evalledger._home import Home
from evalledger._local.ledger import LocalLedger
from evalledger_api.operations.session import Session
from evalledger_schemas.api import Accepted
from evalledger_schemas.config import HostConfig
from evalledger_schemas.errors import BadInputError, LedgerError, NotAuthorisedError, UnavailableError
from evalledger_schemas.grading import DecisionView, PassView
from evalledger_schemas.operations.declaration import Arguments, Operation
from evalledger_schemas.operations.grading import EvaluatorsApi, GradingApi

_RUNS_A_SUITE = ("request_run", "retry_run")
_NEEDS_A_WORKER = (*_RUNS_A_SUITE, "request_pass", "request_sample", "request_decision")
_READS_CONNECTORS = ("list_reports", "check_readiness")
_PROBE_SECONDS = 60
_POLL_SECONDS = 0.25


class LocalConsoleWork:
    """Does the work that is asked for in this console, and no other, as a command does its own.

    Like a command, it uses the person's own credentials, so it must never take what somebody else has queued.
    """

    def __init__(self, home: Home, local: LocalLedger, tell: Callable[[str], None]) -> None:
        self._home = home
        self._local = local
        self._tell = tell
        self._stopping = Event()
        self._threads: list[Thread] = []
        self._config_lock = Lock()
        self._probed: HostConfig | None = None
        self._probed_at = 0.0
        self.no_sandbox: UnavailableError | None = None
        try:
            home.worker_resources(executes=True, personal=True)
        except UnavailableError as error:
            self.no_sandbox = error

    def session(self) -> Session:
        """Returns a new session of the operator's."""
        return _ConsoleSession(self._local, self)

    def apply_config(self, probing: bool) -> None:
        """Puts config.yaml in force. `probing` also asks its connectors, unless they were asked in the last minute."""
        with self._config_lock:
            config = self._home.host_environment(personal=True).config
            is_fresh = config == self._probed and time.monotonic() - self._probed_at < _PROBE_SECONDS
            if is_fresh or not probing:
                self._local.apply_config()
                return
            self._local.apply_config(asking=None)
            self._probed, self._probed_at = config, time.monotonic()

    def start(self, request: Callable[[], Accepted | PassView | DecisionView], executes: bool) -> object:
        """Makes a request, and returns its result while a worker does the work. With no worker, nothing is queued."""
        with ExitStack() as held:
            work_on = held.enter_context(self._local.worker(executes, self._tell))
            requested = request()
            work_on(_id_of(requested))
            thread = Thread(target=self._attend, args=(requested, held.pop_all()), daemon=True)
            thread.start()
            self._threads.append(thread)
        return requested

    def _attend(self, requested: Accepted | PassView | DecisionView, worker: ExitStack) -> None:
        """Keeps a worker until its work has ended. If the console stops first, it cancels the work, as Ctrl-C does."""
        api = self._local.api
        name = _id_of(requested)
        group = api.runs if isinstance(requested, Accepted) else api.passes
        fetch = api.decisions.get if isinstance(requested, DecisionView) else group.get
        must_cancel = not isinstance(requested, DecisionView)
        with worker:
            try:
                while not fetch(name).closed:
                    if must_cancel and self._stopping.is_set():
                        must_cancel = False
                        with suppress(BadInputError):  # It has just ended.
                            group.cancel(name)
                            self._tell(f"Cancelling {name[:12]}; interrupt again to stop waiting")
                    time.sleep(_POLL_SECONDS)
            except LedgerError as error:
                self._tell(f"Stopped working on {name[:12]}: {error.message}")

    def close(self) -> None:
        """Cancels the runs and grading passes that are still open, and waits until all the work has ended."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()


def _id_of(requested: Accepted | PassView | DecisionView) -> str:
    if isinstance(requested, DecisionView):
        return requested.decision_id
    return requested.pass_id if isinstance(requested, PassView) else requested.run_id


class _ConsoleSession(Session):
    """The operator's session, which reads config.yaml when it matters, and has a worker for what it requests."""

    def __init__(self, local: LocalLedger, work: LocalConsoleWork) -> None:
        super().__init__(local.ledger, local.team)
        self._work = work

    def require(self, operation: Operation) -> None:
        """Also refuses to run a suite on a machine with no sandbox, so that no page offers it."""
        if operation.name in _RUNS_A_SUITE and self._work.no_sandbox:
            raise NotAuthorisedError(self._work.no_sandbox.code, self._work.no_sandbox.message)
        super().require(operation)

    def call_handler(self, operation: Operation, arguments: Arguments) -> Any:
        call = super().call_handler
        is_saving = operation.group is EvaluatorsApi and operation.http_method != "GET"
        if is_saving or operation.group is GradingApi or operation.name in _NEEDS_A_WORKER:
            self._work.apply_config(probing=is_saving or operation.name in _READS_CONNECTORS)
        if operation.name in _NEEDS_A_WORKER:
            return self._work.start(lambda: call(operation, arguments), executes=operation.name in _RUNS_A_SUITE)
        return call(operation, arguments)
