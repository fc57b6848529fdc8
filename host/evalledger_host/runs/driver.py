"""Takes a run from wherever its log stands to its seal: open, attempts, grading, decision, seal.

Nothing is carried over from an earlier host but the log and the content that it names, so the same steps start a new
run and resume an interrupted one. What differs between runs is where their attempts come from: a `RunSource`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from evalledger_host.grading.work import grade_pinned
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.recorder import Recorder, SigningHost
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.replay import EventsOf
from evalledger_schemas.events import StreamHead
from evalledger_schemas.operations.host import HostApi

RUN_CANCELLED = AttemptFailure("cancelled", "interrupted", "the run was cancelled")

_HOST_LOST = AttemptFailure("runner_error", "host_lost", "its worker was lost, or stopped")
# An attempt is tried again only for a cause that says nothing about the suite or its subject.
_RETRIED_CAUSES = ("host_lost", "install_failed")


class RunSource(ABC):
    """Where a run's attempts come from: a suite on this machine, imported result files, or a client's request."""

    max_attempts = 1
    # Whether an attempt looks for a cancellation while it goes on. If not, a signal ends the command at once.
    is_cancellable = True

    def prepare(self, host: SigningHost) -> None:  # noqa: B027
        """Does whatever must succeed before anything is recorded."""

    @abstractmethod
    def open(self, recorder: Recorder) -> None:
        """Records the run's first event."""

    @abstractmethod
    def attempt(self, recorder: Recorder, is_cancelled: Callable[[], bool]) -> None:
        """Records one attempt, and its rows."""

    def resume_rows(self, recorder: Recorder) -> None:  # noqa: B027
        """Records the rows that an earlier host had not yet recorded of its last attempt's result files."""


@dataclass(frozen=True)
class BundledBaseline:
    """A baseline that comes from a verified bundle: the heads of the streams to read, and their events."""

    heads: Sequence[StreamHead]
    events_of: EventsOf


@dataclass(frozen=True)
class RunDriver:
    """Records the steps of one run in their order.

    `api` is None for a run that goes only into a bundle, which cannot be graded. `environment` is called only if there
    is a grading plan. While `deferring_signals` is entered, a signal makes `is_cancelled` true and ends nothing.
    """

    recorder: Recorder
    api: HostApi | None
    environment: Callable[[], HostEnvironment]
    is_cancelled: Callable[[], bool]
    deferring_signals: Callable[[], AbstractContextManager[object]] = nullcontext
    baseline: str | BundledBaseline | None = None

    def finish(self, source: RunSource) -> RunFacts:
        """Records every step that the log does not have yet, and returns the facts of the sealed run."""
        source.prepare(self.recorder.host)
        with self.deferring_signals() if source.is_cancellable else nullcontext():
            self._open_or_resume(source)
            while self._is_due_an_attempt(source):
                source.attempt(self.recorder, self.is_cancelled)
            with self.deferring_signals():
                return self._grade_and_seal()

    def _open_or_resume(self, source: RunSource) -> None:
        """Opens a new run. Of an interrupted one, it closes the attempt that was left open, or resumes its rows."""
        state = self.recorder.state
        if state.phase == "new":
            source.open(self.recorder)
        elif state.phase == "attempting":
            self.recorder.end_attempt(RUN_CANCELLED if self.is_cancelled() else _HOST_LOST)
        elif state.phase in ("succeeded", "stopped", "measuring") and state.has_result and not self._may_be_retried():
            source.resume_rows(self.recorder)

    def _may_be_retried(self) -> bool:
        ended = self.recorder.facts.ended
        return ended is not None and ended.cause in _RETRIED_CAUSES

    def _is_due_an_attempt(self, source: RunSource) -> bool:
        state = self.recorder.state
        if state.phase == "stopped":
            return self._may_be_retried() and state.attempt < source.max_attempts
        return state.phase == "validated"

    def _grade_and_seal(self) -> RunFacts:
        """Runs the grading pass that the workflow pins, if any, then records the decision and the seal."""
        if self.recorder.workflow.version.suite.grading:
            assert self.api
            grade_pinned(self.recorder, self.environment(), self.api, self.is_cancelled)
        if isinstance(self.baseline, BundledBaseline):
            self.recorder.read_baseline(self.baseline.heads, self.baseline.events_of)
            return self.recorder.decide_and_seal()
        return self.recorder.decide_and_seal(self.baseline)
