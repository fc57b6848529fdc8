"""Claims requested runs, passes and decisions, one at a time, and sees each to its seal."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from evalledger_host.attempts.machine import Machine
from evalledger_host.grading.work import finish_work
from evalledger_host.ledger import Dispatch
from evalledger_host.managed.job import Job
from evalledger_host.managed.patience import Patience, PatientDispatch
from evalledger_host.recording.attendance import attending, new_lease
from evalledger_host.recording.recorder import Host
from evalledger_host.scratch import scratch_folder
from evalledger_kernel.errors import LedgerError, NotAuthorisedError, UnavailableError
from evalledger_kernel.events.history import run_stream
from evalledger_kernel.events.work import id_of
from evalledger_schemas.api import ClaimRequest
from evalledger_schemas.grading import WorkClaimRequest

_IDLE_SECONDS = 0.3
_PAUSE_AFTER_FAILURE = 2


def _fault(error: Exception) -> str:
    """Not its words, which may quote an answer or a tool's result."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{error if isinstance(error, OSError) else type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
    )


@dataclass(frozen=True)
class Worker:
    """Setting `stopping` ends the sandbox and gives the run up, for another worker to take over at once."""

    machine: Machine
    stopping: Event
    tell: Callable[[str], None]

    def _attend(self, dispatch: Dispatch, stream: str, lease: str, finish: Callable[[Callable[[], bool]], str]) -> None:
        name = stream.replace("/", " ")
        self.tell(f"Claimed {name}")
        try:
            with attending(dispatch, id_of(stream), lease) as attendance:

                def is_cancelled() -> bool:
                    if self.stopping.is_set():
                        raise UnavailableError("worker_stopping", "this worker is stopping")
                    return attendance.is_cancelled()

                said = finish(is_cancelled)
            self.tell(f"Sealed {name}{said}")
        except Exception as error:  # One run must not end the worker. The ledger bounds how often it is tried.
            self.tell(f"Gave up {name}: {error.message if isinstance(error, LedgerError) else _fault(error)}")
            self.stopping.wait(_PAUSE_AFTER_FAILURE)

    def _take_work(self, host: Host, dispatch: Dispatch, only: str | None) -> bool:
        if (claim := dispatch.claim_work(WorkClaimRequest(lease=(lease := new_lease()), work=only))) is None:
            return False

        def finish(is_cancelled: Callable[[], bool]) -> str:
            finish_work(claim, host, self.machine.authority, dispatch, is_cancelled)
            return ""

        self._attend(dispatch, claim.stream, lease, finish)
        return True

    def _take_run(self, host: Host, dispatch: Dispatch, only: str | None) -> bool:
        asked = ClaimRequest(lease=new_lease(), can_execute=self.machine.sandbox is not None, run=only)
        if (claim := dispatch.claim(asked)) is None:
            return False

        def finish(is_cancelled: Callable[[], bool]) -> str:
            with scratch_folder(self.machine.work) as folder:
                facts = Job(self.machine, host, dispatch, claim, folder, is_cancelled).finish()
            return f": {facts.view(facts.total_cost).gate.verdict}"

        self._attend(dispatch, run_stream(claim.run), asked.lease, finish)
        return True

    def take_one(self, host: Host, dispatch: Dispatch, only: str | None = None) -> bool:
        """A run, and then a pass or a decision, so that neither kind waits for ever. False if nothing was waiting."""
        dispatch = PatientDispatch(dispatch, Patience(self.stopping, self.tell))
        took = self._take_run(host, dispatch, only)
        return (not self.stopping.is_set() and self._take_work(host, dispatch, only)) or took

    def work(self, queues: Callable[[], Iterable[tuple[Host, Dispatch]]], run: str | None = None) -> None:
        """Until `stopping`, or until a ledger says that its key may not."""
        trouble = None
        while not self.stopping.is_set():
            try:
                taken = [self.take_one(*queue, run) for queue in queues() if not self.stopping.is_set()]
                self.stopping.wait(0 if any(taken) else _IDLE_SECONDS)
                trouble = None
            except NotAuthorisedError:
                raise
            except LedgerError as error:
                if error.message != trouble:
                    self.tell(f"Waiting: {(trouble := error.message)}")
                self.stopping.wait(_IDLE_SECONDS)
