"""The interface between what runs an attempt and what records it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from evalledger_host.files import HashedFile
from evalledger_host.gateway.observed import Asked, Observed
from evalledger_host.sandbox.stops import Ending, Stop
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.base import Isolation, SubjectMode
from evalledger_schemas.events import CallFinished, RunnerAnswered
from evalledger_schemas.grading import HostSettings
from evalledger_schemas.rows import InstalledPackages
from evalledger_schemas.workflow import WorkflowVersion


@dataclass(frozen=True)
class Occasion:
    """What an attempt is given while it runs: its identity, and callbacks to its host.

    `witness` records each metered call, and a remote runner's answer. `observe` captures the calls as spans. It and
    `settings` need a live ledger.
    """

    run: str
    attempt: int
    is_cancelled: Callable[[], bool]
    progress: Callable[[str], None]
    witness: Callable[[list[CallFinished | RunnerAnswered]], None]
    observe: Callable[[list[Observed | Asked]], None] = lambda seen: None
    settings: Callable[[], HostSettings] | None = None


@dataclass(frozen=True)
class Performed:
    """What an attempt left behind.

    `ending` has any failure that the host itself saw, and `exit_news` any that the framework's exit code shows.
    """

    ending: Ending
    exit_news: Stop | None = None
    installed: InstalledPackages | None = None
    log: HashedFile | None = None
    files: list[HashedFile] = field(default_factory=list)


class Execution(Protocol):
    """A workflow that is ready to be attempted once, on this machine or a remote runner."""

    @property
    def version(self) -> WorkflowVersion: ...

    @property
    def isolation(self) -> Isolation: ...

    @property
    def subject_mode(self) -> SubjectMode | None: ...

    def perform(self, context: Occasion) -> Performed: ...


def subject_mode_of(version: WorkflowVersion, isolation: Isolation) -> SubjectMode:
    """Returns whether the subject is kept apart from the suite's expected outputs.

    Without a sandbox, a subject that is a command could read them.
    """
    subject = version.separate_subject
    return "separate" if subject and (isolation == "sandbox" or not subject.command) else "in_process"


@dataclass(frozen=True)
class Refused:
    """An attempt that fails as it starts, because the host cannot give the workflow what it asks for."""

    version: WorkflowVersion
    isolation: Isolation
    stop: Stop
    subject_mode: None = None

    def perform(self, context: Occasion) -> Performed:
        return Performed(Ending(self.stop))


def failure_to_read(error: BadInputError) -> Stop:
    """Returns the failure of an attempt whose result files cannot be read."""
    return Stop("resource_exhausted" if error.code == "too_large" else "missing_evidence", error.code, error.message)
