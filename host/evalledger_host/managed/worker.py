"""The worker, which claims requested runs, grading passes and decisions one at a time, and finishes each."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from evalledger_host.attempts.worker_resources import WorkerResources
from evalledger_host.grading.work import finish_claimed_work
from evalledger_host.managed.claimed_run import finish_claimed_run
from evalledger_host.managed.ledger_retries import LedgerRetries, RetryingHostApi
from evalledger_host.recording.heartbeat import holding_lease, new_lease
from evalledger_host.recording.recorder import SigningHost
from evalledger_host.scratch import scratch_folder
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.events.work import id_of
from evalledger_schemas.api import ClaimRequest
from evalledger_schemas.errors import LedgerError, NotAuthorisedError, UnavailableError
from evalledger_schemas.grading import WorkClaimRequest
from evalledger_schemas.operations.host import HostApi

_IDLE_SECONDS = 0.3
_PAUSE_AFTER_FAILURE = 2


def _describe_fault(error: Exception) -> str:
    """Names an unexpected error and its place. Its message is left out: it may quote an answer or a tool's result."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    what = error if isinstance(error, OSError) else type(error).__name__
    return f"{what} at {Path(place.filename).name}:{place.lineno}"


@dataclass(frozen=True)
class Worker:
    """Takes work from the queues of one or more teams.

    Setting `stopping` ends the sandbox and gives the run up, for another worker to take over at once.
    """

    resources: WorkerResources
    stopping: Event
    tell: Callable[[str], None]

    def _finish_under_lease(
        self, api: HostApi, stream: str, lease: str, finish: Callable[[Callable[[], bool]], str]
    ) -> None:
        """Calls `finish` while it renews the lease, and reports how the work ended."""
        name = stream.replace("pass/", "grading pass/").replace("/", " ")
        self.tell(f"Claimed {name}")
        try:
            with holding_lease(api, id_of(stream), lease) as heartbeat:

                def is_cancelled() -> bool:
                    if self.stopping.is_set():
                        raise UnavailableError("worker_stopping", "this worker is stopping")
                    return heartbeat.is_cancelled()

                summary = finish(is_cancelled)
            self.tell(f"Sealed {name}{summary}")
        except Exception as error:  # One run must not end the worker. The ledger bounds how often it is tried.
            self.tell(f"Gave up {name}: {error.message if isinstance(error, LedgerError) else _describe_fault(error)}")
            self.stopping.wait(_PAUSE_AFTER_FAILURE)

    def _take_work(self, host: SigningHost, api: HostApi, only: str | None) -> bool:
        lease = new_lease()
        claim = api.claim_work(WorkClaimRequest(lease=lease, work=only))
        if claim is None:
            return False

        def finish(is_cancelled: Callable[[], bool]) -> str:
            finish_claimed_work(claim, host, self.resources.environment, api, is_cancelled)
            return ""

        self._finish_under_lease(api, claim.stream, lease, finish)
        return True

    def _take_run(self, host: SigningHost, api: HostApi, only: str | None) -> bool:
        request = ClaimRequest(lease=new_lease(), can_execute=self.resources.sandbox is not None, run=only)
        claim = api.claim(request)
        if claim is None:
            return False

        def finish(is_cancelled: Callable[[], bool]) -> str:
            with scratch_folder(self.resources.work) as folder:
                facts = finish_claimed_run(self.resources, host, api, claim, folder, is_cancelled)
            return f": {facts.view(facts.total_cost).gate.verdict}"

        self._finish_under_lease(api, run_stream(claim.run), request.lease, finish)
        return True

    def take_one(self, host: SigningHost, api: HostApi, only: str | None = None) -> bool:
        """Finishes a run, and then a grading pass or a decision. Returns False if nothing was waiting.

        It takes one of each kind so that neither waits for ever. With `only`, it takes just the work with that id.
        """
        api = RetryingHostApi(api, LedgerRetries(self.stopping, self.tell))
        took_run = self._take_run(host, api, only)
        took_work = not self.stopping.is_set() and self._take_work(host, api, only)
        return took_run or took_work

    def work(self, queues: Callable[[], Iterable[tuple[SigningHost, HostApi]]], run: str | None = None) -> None:
        """Takes work until `stopping` is set, or until a ledger refuses the worker's key."""
        last_error = None
        while not self.stopping.is_set():
            try:
                taken = [self.take_one(*queue, run) for queue in queues() if not self.stopping.is_set()]
                self.stopping.wait(0 if any(taken) else _IDLE_SECONDS)
                last_error = None
            except NotAuthorisedError:
                raise
            except LedgerError as error:
                if error.message != last_error:
                    last_error = error.message
                    self.tell(f"Waiting: {last_error}")
                self.stopping.wait(_IDLE_SECONDS)
