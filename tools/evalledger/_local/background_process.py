"""Runs a server's projector, checkpointer and worker in a second process.

They keep Python busy for long stretches. In the server's own process, admission would wait for the interpreter after
each signature, and a result file that exhausted memory would take the listeners down with it.
"""

import gc
import signal
import subprocess
import sys
from collections.abc import Collection
from contextlib import ExitStack
from threading import Event

from evalledger._home import Home
from evalledger._local.ledger import LocalLedger, open_database
from evalledger._local.worker import LocalWorker
from evalledger_api import background
from evalledger_api.logs import log_as_json, logger
from evalledger_host.sandbox.progress import is_worth_logging
from evalledger_schemas.errors import LedgerError, UnavailableError

_PARTS = {"projector", "checkpointer", "worker"}
_STOP_SECONDS = 20


class BackgroundProcess:
    """Starts and stops the second process.

    The process ends when its standard input does, so it never outlives the server, however that ends.
    """

    def __init__(self, parts: Collection[str], lease_seconds: int, team_storage_mb: int) -> None:
        self._parts = sorted(_PARTS.intersection(parts))
        self._command = [sys.executable, "-P", "-m", __name__, str(lease_seconds), str(team_storage_mb), *self._parts]
        self._process: subprocess.Popen[bytes] | None = None
        self.keep_alive()

    def keep_alive(self) -> None:
        """Starts the process, if it has any part to run and is not running."""
        if self._process and self._process.poll() is not None:
            logger.error("starting the second process again", exit=self._process.returncode)
            self.close()
        if self._parts and self._process is None:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def close(self) -> None:
        if self._process:
            try:
                self._process.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        self._process = None


def reduce_garbage_collection() -> None:
    """Makes the garbage collector run less often.

    A batch makes thousands of objects that die together, and what was imported never dies.
    """
    gc.freeze()
    gc.set_threshold(50_000)


def _worker(home: Home, local: LocalLedger) -> LocalWorker:
    try:
        resources = home.worker_resources(executes=True)
    except UnavailableError as error:
        logger.warning(f"this server's worker only reads imports: {error.message}")
        resources = home.worker_resources(executes=False)

    def log_progress(text: str) -> None:
        if is_worth_logging(text):
            logger.info("worker", said=text)

    return LocalWorker(home, local.ledger, resources, Event(), log_progress)


def _run_parts(lease_seconds: int, team_storage_mb: int, parts: Collection[str]) -> None:
    home = Home.from_environment().model_copy(update={"server": None, "team_storage_mb": team_storage_mb})
    with ExitStack() as held:
        local = LocalLedger(home, held.enter_context(open_database(home, migrating=False)), lease_seconds)
        for job in (background.projector(local.ledger), background.checkpointer(local.ledger)):
            if job.name in parts:
                held.enter_context(background.running(job))
        if "worker" in parts:
            held.enter_context(_worker(home, local).running())
        reduce_garbage_collection()
        sys.stdin.read()


if __name__ == "__main__":
    # A terminal or a service manager may signal the whole group. The server says when this one stops.
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, lambda *_: None)
    log_as_json()
    try:
        _run_parts(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    except (LedgerError, OSError):
        logger.exception("the second process failed")
        raise SystemExit(1) from None
