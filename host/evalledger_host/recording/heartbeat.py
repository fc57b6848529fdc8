"""Renews a run's lease while its host works, and learns from the answers whether the run is to stop."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from threading import Event, Thread

from evalledger_schemas.api import Lease
from evalledger_schemas.errors import LedgerError, UnavailableError
from evalledger_schemas.operations.host import HostApi

_BEAT_SECONDS = 0.5


def new_lease() -> str:
    return secrets.token_hex(16)


@dataclass
class LeaseHeartbeat:
    """What the renewals of a lease have said: whether its run is to be cancelled, or has been lost."""

    cancel_requested: bool = False
    lost: LedgerError | None = None

    def is_cancelled(self) -> bool:
        """Returns whether the run is to be cancelled. Raises once it is lost, since no more could be recorded."""
        if self.lost:
            raise self.lost
        return self.cancel_requested

    def beat(self, renew: Callable[[], Lease]) -> None:
        """Renews the lease once, and notes the answer."""
        try:
            lease = renew()
        except UnavailableError:  # A ledger that cannot be reached is no reason to stop: it may be restarting.
            return
        except LedgerError as error:
            self.lost = error
            return
        self.cancel_requested = lease.cancel_requested
        if not lease.held:
            self.lost = UnavailableError("run_lost", "the run was closed, or handed to another host")


@contextmanager
def holding_lease(api: HostApi, run: str, lease: str) -> Iterator[LeaseHeartbeat]:
    """Renews the lease twice a second in a thread, and releases it afterwards."""
    heartbeat = LeaseHeartbeat()
    renew = partial(api.renew, run, lease)
    done = Event()

    def keep_beating() -> None:
        while not heartbeat.lost and not done.wait(_BEAT_SECONDS):
            heartbeat.beat(renew)

    thread = Thread(target=keep_beating, daemon=True)
    try:
        heartbeat.beat(renew)
        thread.start()
        yield heartbeat
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
        with suppress(LedgerError):  # It will expire.
            api.release(run, lease)
