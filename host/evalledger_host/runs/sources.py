"""The two sources of a run that a command makes itself: a suite on this machine, and imported result files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.attempts.interface import PreparedAttempt
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.recorder import Recorder, SigningHost
from evalledger_host.results.run_results import RunResults
from evalledger_host.runs.attempt_recording import prepare_attempt, run_attempt
from evalledger_host.runs.driver import RunSource
from evalledger_host.runs.imports import PreparedImport, import_attempt
from evalledger_host.sandbox.process import Workspace
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import WorkflowValidated


@dataclass
class LocalSuite(RunSource):
    """Runs a suite that is packed in `workspace`, once. `explanation` then says why its attempt failed, if it did."""

    workflow: PinnedWorkflow
    opening: WorkflowValidated
    workspace: Workspace
    environment: HostEnvironment
    cache: Path
    explanation: str | None = None
    _prepared: PreparedAttempt = field(init=False)

    def prepare(self, host: SigningHost) -> None:
        """Installs the suite's packages. A machine that cannot run it says nothing about the subject, so it raises."""
        self._prepared = prepare_attempt(self.workflow, self.workspace, host, self.environment, self.cache)

    def open(self, recorder: Recorder) -> None:
        recorder.open(self.opening)

    def attempt(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> None:
        self.explanation = run_attempt(recorder, self._prepared, is_cancelled)


@dataclass
class ImportedResults(RunSource):
    """Records result files that were made elsewhere, and have already been read."""

    prepared: PreparedImport
    results: RunResults

    is_cancellable = False

    def open(self, recorder: Recorder) -> None:
        prepared = self.prepared
        recorder.open(prepared.workflow.import_opening(prepared.key, prepared.name, prepared.source))

    def attempt(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> None:
        import_attempt(recorder, self.prepared.files, self.results)
