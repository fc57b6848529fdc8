"""The processes that the harness kills and restarts."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import environ
from pathlib import Path
from typing import Any

import psutil
import psycopg

from evalledger_ingestion.embedded.server import bundled_programs

EVALLEDGER = [sys.executable, "-P", "-m", "evalledger"]

_END_SECONDS = 60
_OUT_OF_ROOM = re.compile(rb"(PANIC|FATAL): .*No space left on device")
_OUTAGE_CODES = ("database_unavailable", "disk_full", "server_unavailable")
# PostgreSQL will not run as root, which is what the harness is in its own namespace.
_AS_NOBODY = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "on",
    "shared_buffers": "32MB",
    # Each segment of the write-ahead log then needs new room.
    "wal_recycle": "off",
    "max_wal_size": "16MB",
    "min_wal_size": "2MB",
    # It may hang if it runs out of room while it recovers by itself, so the harness starts it again.
    "restart_after_crash": "off",
}


def database_url(port: int) -> str:
    return f"postgresql://faults@127.0.0.1:{port}/postgres?sslmode=disable&gssencmode=disable&connect_timeout=10"


class Process:
    """A restartable command that prints a line of JSON when it is ready. One log covers all its restarts."""

    def __init__(self, log: Path, command: Sequence[str | Path], variables: Mapping[str, str]) -> None:
        self.name, self.log, self._output = log.stem, log, log.with_suffix(".out")
        self._command, self._variables = command, {**environ, **variables}
        self._process: subprocess.Popen[bytes] | None = None
        self._log_offset_at_start = 0

    def start(self) -> None:
        with self.log.open("ab") as log, self._output.open("wb") as output:
            self._log_offset_at_start = log.tell()
            self._process = subprocess.Popen(
                self._command, env=self._variables, stdin=subprocess.DEVNULL, stdout=output, stderr=log
            )

    def is_ready(self) -> bool:
        return bool(self._answer().get("ok"))

    def _answer(self) -> dict[str, Any]:
        line, is_whole, _ = self._output.read_text().partition("\n")
        return dict(json.loads(line)) if is_whole else {}

    def had_cause_to_exit(self) -> bool:
        """Returns whether it failed to start because another fault had made something that it needs unavailable."""
        return self._answer().get("error", {}).get("code") in _OUTAGE_CODES

    def has_died(self) -> bool:
        """Returns whether it has exited without being killed by the harness."""
        return self._process is not None and self._process.poll() is not None

    def count_in_log(self, words: str) -> int:
        """Returns how many times the words appear in its log."""
        return self.log.read_bytes().count(words.encode())

    def kill(self) -> None:
        """Sends SIGKILL to the process and all its descendants."""
        process, self._process = self._process, None
        if process is None or process.poll() is not None:
            return
        parent = psutil.Process(process.pid)
        parent.suspend()
        children = parent.children(recursive=True)
        for one in children:
            with suppress(psutil.NoSuchProcess):
                one.kill()
        process.kill()
        process.wait(_END_SECONDS)
        psutil.wait_procs(children, _END_SECONDS)


class Postgres(Process):
    """A PostgreSQL server with a new data folder, set up to fail promptly when its disk is full."""

    def __init__(self, log: Path, data: Path, port: int) -> None:
        self.url = database_url(port)
        programs = bundled_programs()
        options = ["--username=faults", "--auth=trust", "--encoding=UTF8", "--no-locale", "--wal-segsize=1"]
        initdb: list[str | Path] = [*_AS_NOBODY, programs / "initdb", *options, data]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, timeout=120)
        settings = [f"--{name}={value}" for name, value in {**_SETTINGS, "port": port}.items()]
        super().__init__(log, [*_AS_NOBODY, programs / "postgres", "-D", data, *settings], {"LC_ALL": "C"})

    def is_ready(self) -> bool:
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def had_cause_to_exit(self) -> bool:
        return bool(_OUT_OF_ROOM.search(self.log.read_bytes(), self._log_offset_at_start))

    def end_log_segment(self) -> None:
        """Switches to a new write-ahead log segment, which needs new room on the disk."""
        with suppress(psycopg.OperationalError), psycopg.connect(self.url, autocommit=True) as sql:
            sql.execute("SELECT pg_switch_wal()")
