"""The deployment under test: a whole ledger, with a relay on each of its connections.

hosts, clients --> either server
a reader, a worker --> server 1 ------------+
a reader, a worker --> server 2 ------------+--> PostgreSQL --> its standby
projector and checkpointer -----------------+--> a bucket, or a shared folder
worker beside the database -----------------+
every worker --> the paid tool
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evalledger import Client
from evalledger_host.keyfiles import load_or_create_signer
from faults.bucket import Bucket
from faults.database import Database, DatabaseLink
from faults.disks import Disk
from faults.observations import Observations, ViolationError
from faults.paid_tool import PaidTool
from faults.processes import EVALLEDGER, Process
from faults.relay import Relay, called_a_tool, stored_over_http

TEAM = "default"

# The network is the harness's own, so these are free.
_PUBLIC, _INTERNAL, _PROJECTOR = (8420, 8430), (8421, 8431), 8422
_WAIT_SECONDS = 120
_SERVE = "serve --lease-seconds 5"
_LISTENERS = "--only public --only internal"
_BACKGROUND = "--only projector --only checkpointer"


@dataclass(frozen=True)
class Worker:
    """A worker, with the relays on its way to the ledger and to the paid tool."""

    process: Process
    link: Relay
    calls: Relay


@dataclass(frozen=True)
class Server:
    """A server, with the relay on its way to the database, and the worker that uses no other server."""

    process: Process
    home: Path
    url: str
    sql: DatabaseLink
    worker: Worker


class Deployment:
    """The processes, disks and relays of the ledger under test. `content` is its blob store."""

    def __init__(self, folder: Path, faults: int, in_bucket: bool) -> None:
        self.folder = folder
        self.observations = Observations()
        self.tool = PaidTool()
        self.failures: list[str] = []
        self._logs = folder / "logs"
        self._logs.mkdir()
        self.database = Database(folder, 256 + 2 * faults)
        self.content = (
            Bucket(self._logs / "bucket.log", folder / "bucket")
            if in_bucket
            else Disk(folder / "content", 128 + 2 * faults)
        )
        self.host_link, self.client_link = Relay(_INTERNAL, stored_over_http), Relay(_PUBLIC, stored_over_http)
        # The second has its own projector and checkpointer, so that two of each are at work.
        self.servers = [self._server(0, _LISTENERS), self._server(1, f"{_LISTENERS} {_BACKGROUND}")]

        home = self.servers[0].home
        self.projector_sql, worker_sql = DatabaseLink(), DatabaseLink()
        self.projector = self._process(
            "projector",
            f"{_SERVE} --internal-port {_PROJECTOR} {_BACKGROUND}",
            self._ledger_variables(home, self.projector_sql.url),
        )
        self.local_worker = self._worker("own-worker", home, worker_sql, self._ledger_variables(home, worker_sql.url))
        self.workers = [self.local_worker, *(server.worker for server in self.servers)]

        self.processes = [self.database.primary, self.database.standby, self.projector]
        self.processes += [server.process for server in self.servers] + [worker.process for worker in self.workers]
        if isinstance(self.content, Bucket):
            self.processes.append(self.content)

    def _ledger_variables(self, home: Path, database_url: str) -> dict[str, str]:
        bucket = self.content.variables if isinstance(self.content, Bucket) else {}
        return {"EVALLEDGER_HOME": str(home), "EVALLEDGER_DATABASE_URL": database_url, **bucket}

    def _process(self, name: str, arguments: str, variables: dict[str, str]) -> Process:
        return Process(self._logs / f"{name}.log", [*EVALLEDGER, *arguments.split(), "--json"], variables)

    def _worker(self, name: str, home: Path, link: Relay, variables: dict[str, str]) -> Worker:
        calls = Relay([self.tool.port], called_a_tool)
        home.mkdir(mode=0o700, exist_ok=True)
        (home / "config.yaml").write_text(json.dumps(self.tool.config(calls.url)))
        return Worker(self._process(name, "worker", {"EVALLEDGER_HOME": str(home), **variables}), link, calls)

    def _server(self, index: int, parts: str) -> Server:
        name, worker_name = f"server-{index + 1}", f"worker-{index + 1}"
        home, sql, link = self.folder / name, DatabaseLink(), Relay([_INTERNAL[index]], stored_over_http)
        home.mkdir(mode=0o700)
        if isinstance(self.content, Disk):
            (home / "content").symlink_to(self.content.folder)
        arguments = f"{_SERVE} --port {_PUBLIC[index]} --internal-port {_INTERNAL[index]} {parts}"
        process = self._process(name, arguments, self._ledger_variables(home, sql.url))
        worker = self._worker(worker_name, self.folder / worker_name, link, {"EVALLEDGER_INGEST_URL": link.url})
        return Server(process, home, f"http://127.0.0.1:{_PUBLIC[index]}", sql, worker)

    def open(self) -> None:
        """Starts every process, in the order that the docs give, and sets up the team's workers and evaluator."""
        first, second = self.servers
        if isinstance(self.content, Bucket):
            self.content.start()
        self.database.primary.create()
        self.start(self.database.primary)
        self.database.start_new_standby()
        if isinstance(self.content, Bucket):
            self.wait_for(self.content)
        variables = self._ledger_variables(first.home, self.database.url)
        subprocess.run(
            [*EVALLEDGER, "migrate"], env=os.environ | variables, check=True, capture_output=True, timeout=_WAIT_SECONDS
        )
        self.start(first.process)
        shutil.copytree(first.home / "keys", second.home / "keys")
        shutil.copy(first.home / "config.yaml", second.home)
        self.token = (first.home / "keys" / f"admin-{TEAM}.token").read_text().strip()
        self.admin = Client(first.url, self.token)
        for server in self.servers:
            key = load_or_create_signer(self.folder / server.worker.process.name / "keys" / "host.pem")
            self.admin.hosts.enrol(key.public_key, "managed")
        self.admin.evaluators.save([self.tool.evaluator])
        self.start(second.process, self.projector, *(worker.process for worker in self.workers))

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
            time.sleep(0.03)
