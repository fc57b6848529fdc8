"""What a runner is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from evalledger_host.sandbox.process import Command, Places, Runtime, Workspace
from evalledger_host.sandbox.stops import Stop
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

Progress = Callable[[str], None]


class Remark(NamedTuple):
    """`place` is in the workflow file. With `cannot_pass`, a run may still be recorded."""

    place: tuple[str | int, ...]
    message: str
    weight: Literal["cannot_run", "cannot_pass", "warning"] = "cannot_run"


@dataclass(frozen=True)
class Harvest:
    """The result files, in the order of reading, and any bad news that they do not tell themselves."""

    files: list[Path]
    stop: Stop | None = None


class Runner(ABC):
    title: ClassVar[str]
    # Its name among the installed packages; None where there is no framework, and so no version.
    package: ClassVar[str | None]
    takes_a_folder: ClassVar[bool] = False
    # The framework's own calls home, which are refused without ending the attempt.
    telemetry: ClassVar[Collection[str]] = ()

    @abstractmethod
    def review(self, version: WorkflowVersion, root: Path) -> Iterator[Remark]:
        """`root` has the suite's files. A worker asks too, so what could act outside the sandbox is caught here."""

    @abstractmethod
    def install(self, settings: PinnedRunner, cache: Path, progress: Progress) -> Runtime: ...

    @abstractmethod
    def command(self, version: WorkflowVersion, workspace: Workspace, places: Places) -> Command:
        """It may put files of its own in `workspace.given`."""

    @abstractmethod
    def harvest(self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int) -> Harvest:
        """`names` are the plain files in `workspace.out`."""


def plain_variables(places: Places) -> dict[str, str]:
    """Those that a workflow's `env` may replace."""
    folders = [*places.programs, places.runtime / "bin", "/usr/local/bin", "/usr/bin", "/bin"]
    return {
        "HOME": str(places.home),
        "TMPDIR": str(places.temporary),
        "PATH": ":".join(map(str, folders)),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }


def review_arguments(settings: PinnedRunner, ours: Collection[str]) -> Iterator[Remark]:
    """`ours` are the options that say where results go, or whether they leave the machine."""
    for number, argument in enumerate(settings.args):
        option, place = argument.partition("=")[0], ("runner", "args", number)
        if argument.startswith("-") and " " in option:
            yield Remark(place, f"`{argument}` is one argument; put a comma between its words")
        if option in ours:
            yield Remark(place, f"remove `{option}`: evalledger starts the framework, and collects its results")


def review_filters(suite: PinnedSuite, filters: tuple[str, ...]) -> Iterator[Remark]:
    if not suite.expect_cases and any(argument.startswith(filters) for argument in suite.runner.args):
        message = "the cases that this leaves out will count as missing, unless `expectCases` says how many run"
        yield Remark(("runner", "args"), message, "warning")


def review_own_scoring(settings: PinnedRunner, title: str) -> Iterator[Remark]:
    for key, is_set in (("scorer", settings.scorer), ("passAt", settings.pass_at != "1")):
        if is_set:
            yield Remark(("runner", key), f"remove `{key}`: {title} judges its own rows")


def unless_finished(exit_code: int, finished: Collection[int] = (0,)) -> Stop | None:
    if exit_code in finished:
        return None
    return Stop("runner_error", "exit_code", f"the framework exited with {exit_code}")
