"""What recording an attempt needs to know of whatever makes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from evalledger_host.files import HashedFile
from evalledger_host.gateway.observed import Asked, Observed
from evalledger_host.sandbox.stops import Ending, Stop
from evalledger_schemas.base import Isolation, SubjectMode
from evalledger_schemas.events import CallFinished, RunnerAnswered
from evalledger_schemas.grading import HostSettings
from evalledger_schemas.rows import InstalledPackages
from evalledger_schemas.workflow import WorkflowVersion


@dataclass(frozen=True)
class Occasion:
    """`witness` is told of each call, and of a remote runner's answer. The last two need a live ledger."""

    run: str
    attempt: int
    is_cancelled: Callable[[], bool]
    progress: Callable[[str], None]
    witness: Callable[[list[CallFinished | RunnerAnswered]], None]
    observe: Callable[[list[Observed | Asked]], None] = lambda seen: None
    settings: Callable[[], HostSettings] | None = None


@dataclass(frozen=True)
class Performed:
    """`ending` has what the host itself saw go wrong, and `exit_news` what the framework's way of ending says."""

    ending: Ending
    exit_news: Stop | None = None
    installed: InstalledPackages | None = None
    log: HashedFile | None = None
    files: list[HashedFile] = field(default_factory=list)


class Execution(Protocol):
    """A workflow that is ready to be attempted once."""

    @property
    def version(self) -> WorkflowVersion: ...

    @property
    def isolation(self) -> Isolation: ...

    @property
    def subject_mode(self) -> SubjectMode | None: ...

    def perform(self, occasion: Occasion) -> Performed: ...


def subject_mode_of(version: WorkflowVersion, isolation: Isolation) -> SubjectMode:
    """Without a sandbox, nothing keeps a command from the expected outputs."""
    subject = version.separate_subject
    return "separate" if subject and (isolation == "sandbox" or not subject.command) else "in_process"


@dataclass(frozen=True)
class Refused:
    """An attempt that ends as it starts."""

    version: WorkflowVersion
    isolation: Isolation
    stop: Stop
    subject_mode: None = None

    def perform(self, occasion: Occasion) -> Performed:
        return Performed(Ending(self.stop))
