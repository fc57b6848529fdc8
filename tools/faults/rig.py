"""A whole ledger, with a relay on each of its connections.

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
from evalledger_host.keyfiles import signer_at
from faults.disks import Disk
from faults.notes import Notes, ViolationError
from faults.parts import EVALLEDGER, Part, Postgres, database_url
from faults.relay import Relay, called_a_tool, committed_a_write, stored_over_http
from faults.tool import Tool

TEAM = "default"

# The network is the harness's own, so these are free.
_POSTGRES, _PUBLIC, _INTERNAL, _PROJECTOR = 5432, 8420, 8421, 8422
_WAIT_SECONDS = 120
_LEASE_SECONDS = 5


class Rig:
    def __init__(self, folder: Path, faults: int) -> None:
        self.folder, self.notes, self.tool = folder, Notes(), Tool()
        self.failures: list[str] = []
        self.url, self._home = f"http://127.0.0.1:{_PUBLIC}", folder / "home"
        self._home.mkdir(mode=0o700)
        (folder / "logs").mkdir()
        self.database_disk = Disk(folder / "database", 256 + 2 * faults)
        self.content_disk = Disk(self._home / "content", 128 + 2 * faults)

        self.host_link, self.worker_link = Relay(_INTERNAL, stored_over_http), Relay(_INTERNAL, stored_over_http)
        self.client_link = Relay(_PUBLIC, stored_over_http)
        self.server_sql, self.projector_sql, self.own_worker_sql = (
            Relay(_POSTGRES, committed_a_write) for _ in range(3)
        )
        self.worker_calls, self.own_worker_calls = (Relay(self.tool.port, called_a_tool) for _ in range(2))

        self.postgres = Postgres(folder / "logs" / "postgres.log", self.database_disk.folder / "data", _POSTGRES)
        serve = f"serve --lease-seconds {_LEASE_SECONDS} --port {_PUBLIC} --internal-port"
        self.server = self._part(
            "server", f"{serve} {_INTERNAL} --only public --only internal", self._beside(self.server_sql.port)
        )
        self.projector = self._part(
            "projector",
            f"{serve} {_PROJECTOR} --only projector --only checkpointer",
            self._beside(self.projector_sql.port),
        )
        self.own_worker = self._part("own-worker", "worker --imports-only", self._beside(self.own_worker_sql.port))
        remote = {"EVALLEDGER_HOME": str(folder / "worker"), "EVALLEDGER_INGEST_URL": self.worker_link.url}
        self.worker = self._part("worker", "worker --imports-only", remote)
        self.parts = [self.postgres, self.server, self.projector, self.own_worker, self.worker]

    def _beside(self, port: int) -> dict[str, str]:
        return {"EVALLEDGER_HOME": str(self._home), "EVALLEDGER_DATABASE_URL": database_url(port)}

    def _part(self, name: str, arguments: str, variables: dict[str, str]) -> Part:
        command = [*EVALLEDGER, *arguments.split(), "--json"]
        return Part(self.folder / "logs" / f"{name}.log", command, variables)

    def open(self) -> None:
        worker_key = signer_at(self.folder / "worker" / "keys" / "host.pem").public_key
        for home, relay in ((self._home, self.own_worker_calls), (self.folder / "worker", self.worker_calls)):
            (home / "config.yaml").write_text(json.dumps(self.tool.config(relay.url)))
        self.start(self.postgres)
        migrate = [*EVALLEDGER, "migrate"]
        subprocess.run(migrate, env=self._beside(_POSTGRES), check=True, capture_output=True, timeout=_WAIT_SECONDS)
        self.start(self.server)
        self.token = (self._home / "keys" / f"admin-{TEAM}.token").read_text().strip()
        self.admin = Client(self.url, self.token)
        self.admin.hosts.enrol(worker_key, "managed")
        self.admin.evaluators.save([self.tool.evaluator])
        self.start(self.projector, self.own_worker, self.worker)

    def start(self, *parts: Part) -> None:
        for part in parts:
            part.start()
        self.wait_for(*parts)

    def wait_for(self, *parts: Part) -> None:
        for part in parts:
            self.until(part.is_ready, f"{part.name} to start")

    def until(self, condition: Callable[[], object], what: str) -> None:
        """Raises as soon as a user of the ledger has failed. A part that has ended must have had cause."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            if self.failures:
                raise ViolationError(self.failures[0])
            for part in self.parts:
                if part.has_died():
                    if not part.had_cause_to_end():
                        raise ViolationError(f"{part.name} ended by itself")
                    part.start()
            if condition():
                return
            if time.monotonic() > deadline:
                raise ViolationError(f"no progress: waited {_WAIT_SECONDS} s for {what}")
            time.sleep(0.05)
