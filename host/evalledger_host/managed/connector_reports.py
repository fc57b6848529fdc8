"""Reports to the ledger which tools and models a worker can reach."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from evalledger_host.grants.config import HostEnvironment
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.grading import ConnectorReports

_INTERVAL_SECONDS = 60


@contextmanager
def reporting_connectors(
    environment: HostEnvironment, clock: Callable[[], str], send: Callable[[ConnectorReports], None]
) -> Iterator[None]:
    """Probes the configured connectors and models once a minute in a thread, and sends each report."""
    stop = Event()

    def repeat() -> None:
        from evalledger_host.connectors.discovery import discover, registered_reports

        while not stop.is_set():
            with suppress(LedgerError):  # The next report takes its place.
                send(registered_reports(discover(environment, clock()), environment))
            stop.wait(_INTERVAL_SECONDS)

    if environment.config.connectors or environment.config.models:
        Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
