"""Runs any program, which writes a result file to `$EVALLEDGER_RESULTS`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_runtime import review_requirements, suite_runtime
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

_RESULTS = "results"


class CommandRunner(FrameworkRunner):
    """Starts the workflow's `command`, and takes the result file that it writes."""

    title = "the command"
    package = None

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        yield from review_requirements(("runner", "packages"), version.suite.runner.packages)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        return suite_runtime([], settings, installer)

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        suite = version.suite
        own_variables = {"EVALLEDGER_RESULTS": f"{paths.out}/{_RESULTS}"}
        return Command(suite.runner.command, base.base_environment(paths) | suite.environment.env | own_variables)

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        files = [workspace.out / _RESULTS] if _RESULTS in names else []
        return OutputFiles(files, base.failure_of_exit_code(exit_code))
