"""Claims requested runs, one at a time, and sees each to its seal."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from threading import Event

from evalledger_host.attempts.machine import Machine
from evalledger_host.ledger import Dispatch
from evalledger_host.managed.job import Job
from evalledger_host.recording.attendance import attending, new_lease
from evalledger_host.recording.recorder import Host
from evalledger_host.scratch import scratch_folder
from evalledger_kernel.errors import LedgerError, NotAuthorisedError, UnavailableError
from evalledger_schemas.api import ClaimRequest

_IDLE_SECONDS = 0.3
_PAUSE_AFTER_FAILURE = 2


@dataclass(frozen=True)
class Worker:
    """Setting `stopping` ends the sandbox and gives the run up, for another worker to take over at once."""

    machine: Machine
    stopping: Event
    tell: Callable[[str], None]

    def take_one(self, host: Host, dispatch: Dispatch, run: str | None = None) -> bool:
        """False if nothing was waiting."""
        asked = ClaimRequest(lease=new_lease(), can_execute=self.machine.sandbox is not None, run=run)
        if (claim := dispatch.claim(asked)) is None:
            return False
        self.tell(f"Claimed run {claim.run}")
        try:
            with attending(dispatch, claim.run, asked.lease) as attendance, scratch_folder(self.machine.work) as folder:

                def is_cancelled() -> bool:
                    if self.stopping.is_set():
                        raise UnavailableError("worker_stopping", "this worker is stopping")
                    return attendance.is_cancelled()

                facts = Job(self.machine, host, dispatch, claim, folder, is_cancelled).finish()
            self.tell(f"Sealed run {claim.run}: {facts.view(facts.cost).gate.verdict}")
        except Exception as error:  # One run must not end the worker. The ledger bounds how often it is tried.
            self.tell(f"Gave up run {claim.run}: {error.message if isinstance(error, LedgerError) else repr(error)}")
            self.stopping.wait(_PAUSE_AFTER_FAILURE)
        return True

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
