"""A worker that works directly on the database.

It has a key of its own, so that the home's host key keeps the scope of a developer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from threading import Event, Thread

from evalledger._home import Home, now
from evalledger_api.operations.host_session import HostSession
from evalledger_api.operations.ledger import Ledger
from evalledger_host.attempts.worker_resources import WorkerResources
from evalledger_host.managed.connector_reports import reporting_connectors
from evalledger_host.recording.recorder import SigningHost
from evalledger_ingestion.control import keys, leases, reports
from evalledger_schemas.errors import NotAuthorisedError
from evalledger_schemas.grading import ConnectorReports
from evalledger_schemas.operations.host import HostApi


def enrol_local_worker(home: Home, ledger: Ledger, team: str) -> None:
    """Enrols the home's worker key as a managed host of the team, unless the team already knows it."""
    signer = home.worker_signer()
    writer = ledger.writer(team)
    if signer.key_id not in writer.history().keys.hosts:
        keys.enrol(writer, signer.public_key, "managed")


class LocalWorker:
    """The worker that a local command or a server starts for itself."""

    def __init__(
        self, home: Home, ledger: Ledger, resources: WorkerResources, stopping: Event, tell: Callable[[str], None]
    ) -> None:
        from evalledger_host.managed.worker import Worker  # Only a process that works needs the runners.

        self._home = home
        self._ledger = ledger
        self._tell = tell
        self._worker = Worker(resources, stopping, tell)

    def queue(self, team: str) -> tuple[SigningHost, HostApi]:
        """Returns the worker's identity and operations for a team.

        It enrols the key the first time, and raises if the team has retired or revoked it.
        """
        enrol_local_worker(self._home, self._ledger, team)
        signer = self._home.worker_signer()
        api = HostSession(self._ledger, team, signer.key_id)
        return SigningHost(signer, team, api.scope(), now, self._tell), api

    def work(self, teams: Sequence[str] | None = None, run: str | None = None) -> None:
        """Works for those teams, or for all, until stopped. A team that refuses the key does not stop the others."""

        def queues() -> Iterator[tuple[SigningHost, HostApi]]:
            for team in teams or leases.teams_waiting(self._ledger.database):
                with suppress(NotAuthorisedError):
                    yield self.queue(team)

        def report(found: ConnectorReports) -> None:
            for team in teams or self._ledger.teams():
                reports.save(self._ledger.database, team, found)

        with nullcontext() if run else reporting_connectors(self._worker.resources.environment, now, report):
            while not self._worker.stopping.is_set():
                try:
                    self._worker.work(queues, run)
                except NotAuthorisedError as error:
                    self._tell(f"Waiting: {error.message}")
                    self._worker.stopping.wait(1)

    @contextmanager
    def running(self, teams: Sequence[str] | None = None, run: str | None = None) -> Iterator[None]:
        """Works in a thread until the block ends."""
        thread = Thread(target=self.work, args=(teams, run), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._worker.stopping.set()
            thread.join()
