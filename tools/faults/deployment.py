"""The deployment under test: a whole ledger, with a relay on each of its connections.

hosts, clients, worker --> server ----------+
projector and checkpointer -----------------+--> PostgreSQL
worker beside the database -----------------+
both workers --> the paid tool
"""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from evalledger import Client
from evalledger_host.keyfiles import load_or_create_signer
from faults.disks import Disk
from faults.observations import Observations, ViolationError
from faults.paid_tool import PaidTool
from faults.processes import EVALLEDGER, Postgres, Process, database_url
from faults.relay import Relay, called_a_tool, committed_a_write, stored_over_http

TEAM = "default"

# The network is the harness's own, so these are free.
_POSTGRES, _PUBLIC, _INTERNAL, _PROJECTOR = 5432, 8420, 8421, 8422
_WAIT_SECONDS = 120
_LEASE_SECONDS = 5


class Deployment:
    """The processes, disks and relays of the ledger under test."""

    def __init__(self, folder: Path, faults: int) -> None:
        self.folder = folder
        self.observations = Observations()
        self.tool = PaidTool()
        self.failures: list[str] = []
        self.url = f"http://127.0.0.1:{_PUBLIC}"
        self._home = folder / "home"
        self._home.mkdir(mode=0o700)
        (folder / "logs").mkdir()
        self.database_disk = Disk(folder / "database", 256 + 2 * faults)
        self.content_disk = Disk(self._home / "content", 128 + 2 * faults)

        self.host_link, self.worker_link = Relay(_INTERNAL, stored_over_http), Relay(_INTERNAL, stored_over_http)
        self.client_link = Relay(_PUBLIC, stored_over_http)
        self.server_sql, self.projector_sql, self.local_worker_sql = (
            Relay(_POSTGRES, committed_a_write) for _ in range(3)
        )
        self.worker_calls, self.local_worker_calls = (Relay(self.tool.port, called_a_tool) for _ in range(2))

        self.postgres = Postgres(folder / "logs" / "postgres.log", self.database_disk.folder / "data", _POSTGRES)
        serve = f"serve --lease-seconds {_LEASE_SECONDS} --port {_PUBLIC} --internal-port"
        self.server = self._process(
            "server",
            f"{serve} {_INTERNAL} --only public --only internal",
            self._database_environment(self.server_sql.port),
        )
        self.projector = self._process(
            "projector",
            f"{serve} {_PROJECTOR} --only projector --only checkpointer",
            self._database_environment(self.projector_sql.port),
        )
        self.local_worker = self._process(
            "own-worker", "worker --imports-only", self._database_environment(self.local_worker_sql.port)
        )
        remote = {"EVALLEDGER_HOME": str(folder / "worker"), "EVALLEDGER_INGEST_URL": self.worker_link.url}
        self.worker = self._process("worker", "worker --imports-only", remote)
        self.processes = [self.postgres, self.server, self.projector, self.local_worker, self.worker]

    def _database_environment(self, port: int) -> dict[str, str]:
        return {"EVALLEDGER_HOME": str(self._home), "EVALLEDGER_DATABASE_URL": database_url(port)}

    def _process(self, name: str, arguments: str, variables: dict[str, str]) -> Process:
        command = [*EVALLEDGER, *arguments.split(), "--json"]
        return Process(self.folder / "logs" / f"{name}.log", command, variables)

    def open(self) -> None:
        """Starts every process, and sets up the team's worker and evaluator."""
        worker_key = load_or_create_signer(self.folder / "worker" / "keys" / "host.pem").public_key
        for home, relay in ((self._home, self.local_worker_calls), (self.folder / "worker", self.worker_calls)):
            (home / "config.yaml").write_text(json.dumps(self.tool.config(relay.url)))
        self.start(self.postgres)
        migrate = [*EVALLEDGER, "migrate"]
        subprocess.run(
            migrate, env=self._database_environment(_POSTGRES), check=True, capture_output=True, timeout=_WAIT_SECONDS
        )
        self.start(self.server)
        self.token = (self._home / "keys" / f"admin-{TEAM}.token").read_text().strip()
        self.admin = Client(self.url, self.token)
        self.admin.hosts.enrol(worker_key, "managed")
        self.admin.evaluators.save([self.tool.evaluator])
        self.start(self.projector, self.local_worker, self.worker)

    def start(self, *processes: Process) -> None:
        for process in processes:
            process.start()
        self.wait_for(*processes)

    def wait_for(self, *processes: Process) -> None:
        for process in processes:
            self.until(process.is_ready, f"{process.name} to start")

    def until(self, condition: Callable[[], object], what: str) -> None:
        """Waits for a condition, restarting any process that another fault brought down.

        Raises `ViolationError` if a simulated user has failed, a process has exited without cause, or the wait times
        out.
        """
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            if self.failures:
                raise ViolationError(self.failures[0])
            for process in self.processes:
                if process.has_died():
                    if not process.had_cause_to_exit():
                        raise ViolationError(f"{process.name} ended by itself")
                    process.start()
            if condition():
                return
            if time.monotonic() > deadline:
                raise ViolationError(f"no progress: waited {_WAIT_SECONDS} s for {what}")
            time.sleep(0.05)
