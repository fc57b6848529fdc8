"""Runs any program, which writes its results to `$EVALLEDGER_RESULTS` in any format that evalledger reads."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalledger_host.results.folders import results_in_folder
from evalledger_host.results.saved_answers.columns import checked_columns
from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_runtime import review_requirements, suite_runtime
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

_RESULTS = "results"
_VARIABLE = "EVALLEDGER_RESULTS"
_REFERENCE = re.compile(rf"\$(?:{_VARIABLE}\b|\{{{_VARIABLE}\}})")
_SHELL_OPERATORS = ("|", "||", "&&", ">", ">>", "<", "2>&1")


def _review_command(settings: PinnedRunner) -> Iterator[WorkflowIssue]:
    place = ("runner", "command")
    if not settings.command:
        yield WorkflowIssue(("runner",), "`runner.command` is required: the program to start, as in [python, eval.py]")
    elif len(settings.command) == 1 and " " in settings.command[0]:
        yield WorkflowIssue(place, f"`{settings.command[0]}` is one word; put a comma between its words")
    elif operator := next((word for word in settings.command if word in _SHELL_OPERATORS), None):
        yield WorkflowIssue(place, f"no shell reads `{operator}` here; for one, write [sh, -c, 'the whole line']")
    if settings.args:
        yield WorkflowIssue(("runner", "args"), "remove `args`: put the arguments in `command`")


class CommandRunner(FrameworkRunner):
    """Starts the workflow's `command`, with no shell, and takes the result files that it writes."""

    title = "the command"
    package = None

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        settings = version.suite.runner
        yield from _review_command(settings)
        yield from review_requirements(("runner", "packages"), settings.packages)
        if _VARIABLE in version.suite.environment.env:
            yield WorkflowIssue(("environment", "env"), f"remove `{_VARIABLE}`: evalledger sets it")
        try:
            checked_columns(settings.columns.items())
        except BadInputError as error:
            yield WorkflowIssue(("runner", "columns"), error.message)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        return suite_runtime([], settings, installer)

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        suite = version.suite
        results = f"{paths.out}/{_RESULTS}"
        words = [_REFERENCE.sub(lambda _: results, word) for word in suite.runner.command]
        return Command(words, base.base_environment(paths) | suite.environment.env | {_VARIABLE: results})

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        """Takes the file at the variable's path, any whose name only adds to that, and the results in such a folder."""
        written = [name for name in names if name.startswith(_RESULTS)]
        files = [workspace.out / name for name in written if "/" not in name]
        for top in sorted({name.partition("/")[0] for name in written if "/" in name}):
            inside = [name.removeprefix(f"{top}/") for name in written if name.startswith(f"{top}/")]
            files += results_in_folder(workspace.out / top, inside, top, checked_columns(suite.runner.columns.items()))
        if exit_code == 0:
            return OutputFiles(files)
        explanation = (
            f"the command exited with {exit_code}, so the run cannot pass. "
            "For the gate to allow some failed cases, the command must exit with 0 once it has written every row"
        )
        return OutputFiles(files, AttemptFailure("runner_error", "exit_code", explanation))
