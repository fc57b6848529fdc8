"""Reports to the ledger which tools and models a worker can reach."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from evalledger_host.grants.config import Authority
from evalledger_kernel.errors import LedgerError
from evalledger_schemas.grading import Reports

_INTERVAL_SECONDS = 60


@contextmanager
def reporting(environment: Authority, clock: Callable[[], str], send: Callable[[Reports], None]) -> Iterator[None]:
    """Probes the configured connectors and models once a minute in a thread, and sends each report."""
    stop = Event()

    def repeat() -> None:
        from evalledger_host.connectors.discovery import discover, registered_part

        while not stop.is_set():
            with suppress(LedgerError):  # The next report takes its place.
                send(registered_part(discover(environment, clock()), environment))
            stop.wait(_INTERVAL_SECONDS)

    if environment.config.connectors or environment.config.models:
        Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
