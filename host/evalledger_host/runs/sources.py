"""The two sources of a run that a command makes itself: a suite on this machine, and imported result files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from evalledger_host.attempts.execution import Execution
from evalledger_host.attempts.prepare import prepare
from evalledger_host.grants.config import Authority
from evalledger_host.recording.executing import execute
from evalledger_host.recording.importing import Import, import_attempt
from evalledger_host.recording.recorder import Host, Recorder
from evalledger_host.results.collect import Results
from evalledger_host.runs.driver import RunSource
from evalledger_host.sandbox.process import Workspace
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import WorkflowValidated


@dataclass
class LocalSuite(RunSource):
    """Runs a suite that is packed in `workspace`, once. `explanation` then says why its attempt failed, if it did."""

    workflow: PinnedWorkflow
    opening: WorkflowValidated
    workspace: Workspace
    environment: Authority
    cache: Path
    explanation: str | None = None
    _prepared: Execution = field(init=False)

    def prepare(self, host: Host) -> None:
        """Installs the suite's packages. A machine that cannot run it says nothing about the subject, so it raises."""
        self._prepared = prepare(self.workflow, self.workspace, host, self.environment, self.cache)

    def open(self, recorder: Recorder) -> None:
        recorder.open(self.opening)

    def attempt(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> None:
        self.explanation = execute(recorder, self._prepared, is_cancelled)


@dataclass
class ImportedResults(RunSource):
    """Records result files that were made elsewhere, and have already been read."""

    prepared: Import
    results: Results

    is_cancellable = False

    def open(self, recorder: Recorder) -> None:
        recorder.open(self.prepared.workflow.import_opening(self.prepared.key))

    def attempt(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> None:
        import_attempt(recorder, self.prepared.files, self.results)
