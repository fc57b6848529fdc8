"""Runs one attempt on a remote runner, from its suite's archive to its result's archive."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from evalledger_host.attempts.interface import AttemptContext, AttemptResult
from evalledger_host.attempts.local_attempt import prepare_local
from evalledger_host.attempts.worker_resources import WorkerResources, receive_suite
from evalledger_host.files import blocks_of
from evalledger_host.remote_runner.protocol import SILENCE_SECONDS, write_result
from evalledger_host.runners.installer import InstallCancelledError
from evalledger_host.sandbox.failures import CANCELLED, AttemptFailure, failure_from_error
from evalledger_host.sandbox.process import Workspace
from evalledger_host.scratch import scratch_folder
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.events import CallFinished, RunnerAnswered
from evalledger_schemas.remote import AttemptRequest


@dataclass
class RunnerJob:
    """One attempt on this runner. It is cancelled if its host asks for that, or stops polling."""

    resources: WorkerResources
    request: AttemptRequest
    tell: Callable[[str], None]
    cancelled: bool = False
    last_polled: float = field(default_factory=time.monotonic)

    def _is_cancelled(self) -> bool:
        return self.cancelled or time.monotonic() - self.last_polled > SILENCE_SECONDS

    def _perform(self, suite: BinaryIO, folder: Path, calls: list[CallFinished]) -> AttemptResult:
        resources, request = self.resources, self.request
        workspace = Workspace(folder / "attempt")
        assert resources.sandbox
        workflow = receive_suite(blocks_of(suite), request.workflow, folder / "files")
        resources.unpack_runnable(workflow, folder / "files", workspace.suite)
        prepared = prepare_local(
            workflow.version,
            request.team,
            workspace,
            resources.sandbox,
            resources.environment,
            resources.cache,
            self.tell,
            self._is_cancelled,
        )
        if self._is_cancelled():
            return AttemptResult.failed(CANCELLED)

        def record_calls(bodies: list[CallFinished | RunnerAnswered]) -> None:
            calls.extend(body for body in bodies if isinstance(body, CallFinished))

        return prepared.perform(
            AttemptContext(request.run, request.attempt, self._is_cancelled, self.tell, record_calls)
        )

    def run(self, suite: BinaryIO, result_file: Path) -> str:
        """Runs the suite, writes its result even if it fails, and returns the result's digest."""
        calls: list[CallFinished] = []
        with suite, scratch_folder(self.resources.work) as folder:
            try:
                result = self._perform(suite, folder, calls)
            except InstallCancelledError:
                result = AttemptResult.failed(CANCELLED)
            except LedgerError as error:
                result = AttemptResult.failed(failure_from_error(error))
            except Exception as error:  # One attempt must not end the runner, nor leave its host waiting.
                result = AttemptResult.failed(
                    AttemptFailure("runner_error", "runner_fault", f"the runner failed: {error!r}")
                )
            return write_result(result_file, result, calls)
