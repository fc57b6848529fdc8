"""The interface of a runner, and the checks that runners share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from evalledger_host.runners.installer import Installer
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.progress import PROGRESS_FILE
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion


class WorkflowIssue(NamedTuple):
    """Something wrong at a `place` in the workflow file, or in the policy if the place starts with `rules`.

    With `cannot_pass`, a run may still be recorded.
    """

    place: tuple[str | int, ...]
    message: str
    severity: Literal["cannot_run", "cannot_pass", "warning"] = "cannot_run"


@dataclass(frozen=True)
class OutputFiles:
    """The result files of an attempt, in the order of reading, and any failure that they do not show themselves."""

    files: list[Path]
    failure: AttemptFailure | None = None


class FrameworkRunner(ABC):
    """Runs the suites of one framework. The host calls the four methods in the order in which they are written here."""

    # The framework's name in messages.
    title: ClassVar[str]
    # Its name among the installed packages; None where there is no framework, and so no version.
    package: ClassVar[str | None]
    # The `host:port` of the framework's own calls home, which are refused without ending the attempt.
    telemetry: ClassVar[Collection[str]] = ()

    @abstractmethod
    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        """Yields each issue with running this workflow, whose files are in `root`.

        A worker calls it too, so this is where to refuse any setting that could act outside the sandbox.
        """

    @abstractmethod
    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        """Installs the pinned framework and packages, or finds them in the cache.

        This happens outside the sandbox. `suite_runtime` and `node_runtime` run none of the packages' code there.
        """

    @abstractmethod
    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        """Returns the command that runs the suite, and makes it write its results under `paths.out`.

        `workspace` has the folders as the host sees them, and `paths` as the command will. Any script that the
        command needs goes in `workspace.support`.
        """

    @abstractmethod
    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        """Chooses the result files once the command has ended. `names` are the plain files in `workspace.out`."""


def base_environment(paths: RunnerPaths) -> dict[str, str]:
    """Returns the environment variables that every command starts with. A workflow's `env` may replace them."""
    folders = [*paths.program_folders, paths.runtime / "bin", "/usr/local/bin", "/usr/bin", "/bin"]
    return {
        "HOME": str(paths.home),
        "TMPDIR": str(paths.temporary),
        "PATH": ":".join(map(str, folders)),
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "EVALLEDGER_PROGRESS": f"{paths.temporary}/{PROGRESS_FILE}",
    }


def review_arguments(settings: PinnedRunner, reserved: Collection[str]) -> Iterator[WorkflowIssue]:
    """Refuses an argument that is really several, or is one of the `reserved` options.

    Those are the options that say where results go, or whether they leave the machine.
    """
    for number, argument in enumerate(settings.args):
        option, place = argument.partition("=")[0], ("runner", "args", number)
        if argument.startswith("-") and " " in option:
            yield WorkflowIssue(place, f"`{argument}` is one argument; put a comma between its words")
        if option in reserved:
            yield WorkflowIssue(place, f"remove `{option}`: evalledger starts the framework, and collects its results")


def review_filters(suite: PinnedSuite, filters: tuple[str, ...]) -> Iterator[WorkflowIssue]:
    """Warns if an argument starts with one of `filters` while `expectCases` does not say how many cases are left."""
    if not suite.expect_cases and any(argument.startswith(filters) for argument in suite.runner.args):
        message = (
            "the cases that these arguments filter out will count as missing, unless `expectCases` says how many run"
        )
        yield WorkflowIssue(("runner", "args"), message, "warning")


def review_own_scoring(settings: PinnedRunner, title: str) -> Iterator[WorkflowIssue]:
    """Refuses `scorer` and `passAt`, for a framework that gives each row its own verdict."""
    for key, is_set in (("scorer", settings.scorer), ("passAt", settings.pass_at != "1")):
        if is_set:
            yield WorkflowIssue(("runner", key), f"remove `{key}`: {title} judges its own rows")


def failure_of_exit_code(exit_code: int, finished: Collection[int] = (0,)) -> AttemptFailure | None:
    """Returns a failure, unless the exit code is one with which the framework ends a whole run."""
    if exit_code in finished:
        return None
    return AttemptFailure("runner_error", "exit_code", f"the framework exited with {exit_code}")
