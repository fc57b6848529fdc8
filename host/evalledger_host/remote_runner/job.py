"""Runs one attempt on a remote runner, from its suite's archive to its result's archive."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from evalledger_host.attempts.interface import AttemptContext, AttemptResult
from evalledger_host.attempts.local_attempt import prepare_local
from evalledger_host.attempts.suite_archive import receive_suite, unpack_suite
from evalledger_host.attempts.worker_resources import WorkerResources
from evalledger_host.files import blocks_of, hash_file
from evalledger_host.remote_runner.protocol import SILENCE_SECONDS
from evalledger_host.remote_runner.result import write_result
from evalledger_host.sandbox.failures import CANCELLED, AttemptEnding, AttemptFailure, failure_from_error
from evalledger_host.sandbox.process import Workspace
from evalledger_host.scratch import scratch_folder
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.events import CallFinished
from evalledger_schemas.remote import AttemptRequest


def save_result(path: Path, performed: AttemptResult, calls: list[CallFinished]) -> str:
    """Writes an attempt's result as an archive, and returns the archive's digest."""
    write_result(path, performed, calls)
    return hash_file(path, path.name, path.stat().st_size).digest


@dataclass
class RunnerJob:
    """One attempt on this runner. It is cancelled if its host asks for that, or stops polling."""

    machine: WorkerResources
    request: AttemptRequest
    tell: Callable[[str], None]
    cancelled: bool = False
    last_polled: float = field(default_factory=time.monotonic)

    def _is_cancelled(self) -> bool:
        return self.cancelled or time.monotonic() - self.last_polled > SILENCE_SECONDS

    def _perform(self, suite: BinaryIO, folder: Path, calls: list[CallFinished]) -> AttemptResult:
        machine, request = self.machine, self.request
        workspace = Workspace(folder / "attempt")
        assert machine.sandbox
        workflow = receive_suite(blocks_of(suite), request.workflow, folder / "files")
        unpack_suite(workflow, folder / "files", workspace.suite)
        machine.check_runnable(workflow.version, workspace.suite)
        execution = prepare_local(
            workflow.version, request.team, workspace, machine.sandbox, machine.environment, machine.cache, self.tell
        )
        if self._is_cancelled():
            return AttemptResult(AttemptEnding(CANCELLED))
        return execution.perform(
            AttemptContext(
                request.run,
                request.attempt,
                self._is_cancelled,
                self.tell,
                lambda bodies: calls.extend(body for body in bodies if isinstance(body, CallFinished)),
            )
        )

    def run(self, suite: BinaryIO, result: Path) -> str:
        """Runs the suite, writes its result even if it fails, and returns the result's digest."""
        calls: list[CallFinished] = []
        with suite, scratch_folder(self.machine.work) as folder:
            try:
                performed = self._perform(suite, folder, calls)
            except LedgerError as error:
                performed = AttemptResult(AttemptEnding(failure_from_error(error)))
            except Exception as error:  # One attempt must not end the runner, nor leave its host waiting.
                performed = AttemptResult(
                    AttemptEnding(AttemptFailure("runner_error", "runner_fault", f"the runner failed: {error!r}"))
                )
            return save_result(result, performed, calls)
