"""The interface between what runs an attempt and what records it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from evalledger_host.files import HashedFile
from evalledger_host.gateway.observations import ObservedCall, SubjectQuestion
from evalledger_host.sandbox.failures import AttemptEnding, AttemptFailure
from evalledger_schemas.base import Isolation, SubjectMode
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import AttemptStatus, CallFinished, RunnerAnswered
from evalledger_schemas.grading import HostSettings
from evalledger_schemas.rows import InstalledPackages
from evalledger_schemas.workflow import WorkflowVersion


@dataclass(frozen=True)
class AttemptContext:
    """What an attempt is given while it runs: its identity, and callbacks to its host.

    `record_calls` records each metered call, and a remote runner's answer.
    `observe` captures the calls as spans. It and `settings` need a live ledger.
    """

    run: str
    attempt: int
    is_cancelled: Callable[[], bool]
    progress: Callable[[str], None]
    record_calls: Callable[[list[CallFinished | RunnerAnswered]], None]
    observe: Callable[[list[ObservedCall | SubjectQuestion]], None] = lambda seen: None
    settings: Callable[[], HostSettings] | None = None


@dataclass(frozen=True)
class AttemptResult:
    """What an attempt left behind.

    `ending` has any failure that the host itself saw, and `exit_failure` any that the framework's exit code shows.
    """

    ending: AttemptEnding
    exit_failure: AttemptFailure | None = None
    installed: InstalledPackages | None = None
    log: HashedFile | None = None
    files: list[HashedFile] = field(default_factory=list)

    @classmethod
    def failed(cls, failure: AttemptFailure) -> Self:
        """Returns the result of an attempt that left nothing but a failure."""
        return cls(AttemptEnding(failure))

    def with_failure(self, failure: AttemptFailure) -> Self:
        """Returns the result with that failure, unless the host saw an earlier one."""
        return replace(self, ending=replace(self.ending, failure=self.ending.failure or failure))


class PreparedAttempt(Protocol):
    """A workflow that is ready to be attempted once, on this machine or a remote runner."""

    @property
    def version(self) -> WorkflowVersion: ...

    @property
    def isolation(self) -> Isolation: ...

    @property
    def subject_mode(self) -> SubjectMode | None: ...

    @property
    def framework_version(self) -> str | None: ...

    def perform(self, context: AttemptContext) -> AttemptResult: ...


def subject_mode_of(version: WorkflowVersion, isolation: Isolation) -> SubjectMode:
    """Returns whether the subject is kept apart from the suite's expected outputs.

    Without a sandbox, a subject that is a command could read them.
    """
    subject = version.separate_subject
    return "separate" if subject and (isolation == "sandbox" or not subject.command) else "in_process"


@dataclass(frozen=True)
class RefusedAttempt:
    """An attempt that fails as it starts, because the host cannot give the workflow what it asks for."""

    version: WorkflowVersion
    isolation: Isolation
    failure: AttemptFailure
    subject_mode: None = None

    @property
    def framework_version(self) -> str | None:
        return self.version.suite.runner.version

    def perform(self, context: AttemptContext) -> AttemptResult:
        return AttemptResult.failed(self.failure)


def failure_to_read(error: BadInputError) -> AttemptFailure:
    """Returns the failure of an attempt whose result files cannot be read."""
    status: AttemptStatus = "resource_exhausted" if error.code == "too_large" else "missing_evidence"
    return AttemptFailure(status, error.code, error.message)
