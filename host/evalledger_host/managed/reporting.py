"""Tells the ledger, now and then, what a worker finds at its connectors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from evalledger_host.grants.config import Authority
from evalledger_kernel.errors import LedgerError
from evalledger_schemas.grading import Reports

_LOOK_SECONDS = 60


@contextmanager
def reporting(authority: Authority, clock: Callable[[], str], send: Callable[[Reports], None]) -> Iterator[None]:
    stop = Event()

    def repeat() -> None:
        from evalledger_host.connectors.discovery import discover, registered_part

        while not stop.is_set():
            with suppress(LedgerError):  # The next report takes its place.
                send(registered_part(discover(authority, clock()), authority))
            stop.wait(_LOOK_SECONDS)

    if authority.config.connectors or authority.config.models:
        Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
