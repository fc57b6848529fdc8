"""The processes that the harness kills and restarts."""

import json
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import environ
from pathlib import Path
from typing import Any

import psutil

EVALLEDGER = [sys.executable, "-P", "-m", "evalledger"]

_END_SECONDS = 60
_OUTAGE_CODES = ("bucket_unavailable", "database_unavailable", "disk_full", "server_unavailable")


class Process:
    """A restartable command that prints a line of JSON when it is ready. One log covers all its restarts."""

    def __init__(
        self, log: Path, command: Sequence[str | Path], variables: Mapping[str, str], folder: Path | None = None
    ) -> None:
        self.name, self.log, self._output = log.stem, log, log.with_suffix(".out")
        self._command, self._variables, self._folder = command, {**environ, **variables}, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._log_offset_at_start = 0

    def start(self) -> None:
        with self.log.open("ab") as log, self._output.open("wb") as output:
            self._log_offset_at_start = log.tell()
            self._process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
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

    def descendants(self) -> list[psutil.Process]:
        """Returns the processes that it has started, and theirs."""
        if self._process is None or self.has_died():
            return []
        return psutil.Process(self._process.pid).children(recursive=True)

    def kill_alone(self) -> None:
        """Sends SIGKILL to the process, and leaves its descendants to end by themselves."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait(_END_SECONDS)

    def kill(self) -> None:
        """Sends SIGKILL to the process and all its descendants, as the loss of its machine would."""
        if self._process is not None:
            self._process.send_signal(signal.SIGSTOP)
        descendants = self.descendants()
        for one in descendants:
            with suppress(psutil.NoSuchProcess):
                one.kill()
        self.kill_alone()
        psutil.wait_procs(descendants, _END_SECONDS)
