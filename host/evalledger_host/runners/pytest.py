"""Runs plain pytest tests, as `python -m pytest ENTRY` does from the suite's root."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evalledger_host.results.pytest.reader import has_a_failing_test
from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_runtime import review_requirements, suite_runtime
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import copy_script
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

TESTED_VERSION = "9.2.0"

_JOURNAL, _PLUGIN = "journal.jsonl", "evalledger_pytest"
_SOME_TESTS_FAILED = 1
_EXIT_CODES = {
    _SOME_TESTS_FAILED: "though no test failed; a plugin's own check, such as --cov-fail-under, may have",
    2: "because it was interrupted, or could not collect every test",
    5: "because it found no test to run; check `runner.entry` and any filter",
}


def _failure(journal: Path, exit_code: int) -> AttemptFailure | None:
    """Returns the failure that the exit code shows, unless the tests' own outcomes account for it."""
    if exit_code == _SOME_TESTS_FAILED and has_a_failing_test(journal):
        return None
    if exit_code in _EXIT_CODES:
        return AttemptFailure("runner_error", "exit_code", f"pytest exited with {exit_code} {_EXIT_CODES[exit_code]}")
    return base.failure_of_exit_code(exit_code)


class PytestRunner(FrameworkRunner):
    """Starts pytest with a plugin that keeps a journal of each test."""

    title = "pytest"
    package = "pytest"

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        settings = version.suite.runner
        yield from review_requirements(("runner", "packages"), settings.packages)
        yield from base.review_arguments(settings, ["--pdb", "--trace", "--pastebin", "--looponfail"])
        yield from base.review_own_scoring(settings, self.title)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        return suite_runtime([f"pytest=={settings.version or TESTED_VERSION}"], settings, installer)

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        settings = version.suite.runner
        assert settings.entry
        copy_script("pytest_journal.py", workspace.support / f"{_PLUGIN}.py")
        variables = base.base_environment(paths) | version.suite.environment.env
        variables["PYTHONPATH"] = ":".join(filter(None, [variables.get("PYTHONPATH"), str(paths.support)]))
        variables["EVALLEDGER_PYTEST_JOURNAL"] = f"{paths.out}/{_JOURNAL}"
        # The plugin is an argument, not in PYTEST_ADDOPTS, so that a pytest which a test starts adds no cases.
        starter = [f"{paths.runtime}/bin/python", "-m", "pytest", "-p", _PLUGIN]
        return Command([*starter, settings.entry, "--color=no", *settings.args], variables)

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        journal = workspace.out / _JOURNAL
        if _JOURNAL not in names or not journal.stat().st_size:  # pytest refused its arguments or a conftest.py.
            return OutputFiles([], base.failure_of_exit_code(exit_code))
        return OutputFiles([journal], _failure(journal, exit_code))
