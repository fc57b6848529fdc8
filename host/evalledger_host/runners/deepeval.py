"""Runs a DeepEval suite: tests under `deepeval test run`, or a script that calls `evaluate()`."""

import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_runtime import review_requirements, suite_runtime
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import copy_script
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

TESTED_VERSION = "4.3.1"
_RESULTS, _JOURNAL, _PLUGIN = "results", "journal.jsonl", "evalledger_journal"
# Version 3 names its result by the time alone.
_RESULT_NAME = re.compile(rf"{_RESULTS}/(.*\.json|\d{{8}}_\d{{6}})")
_A_TEST = re.compile(rb"^[ \t]*(async +)?def +test", re.MULTILINE)
_SOME_TESTS_FAILED = 1


def _has_tests(entry: Path) -> bool:
    """Says whether the entry is for pytest, and is not a script."""
    return entry.is_dir() or bool(_A_TEST.search(entry.read_bytes()))


class DeepEvalRunner(FrameworkRunner):
    """Starts DeepEval with a plugin that keeps a journal of each test."""

    title = "DeepEval"
    package = "deepeval"

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        settings = version.suite.runner
        yield from review_requirements(("runner", "packages"), settings.packages)
        if _has_tests(root / (settings.entry or "")):
            yield from base.review_arguments(settings, ["--pdb"])
            yield from base.review_filters(version.suite, ("-k", "-m", "--mark", "--deselect"))
        yield from base.review_own_scoring(settings, self.title)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        return suite_runtime([f"deepeval=={settings.version or TESTED_VERSION}"], settings, installer)

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        suite = version.suite
        python = f"{paths.runtime}/bin/python"
        assert suite.runner.entry
        copy_script("deepeval_journal.py", workspace.support / f"{_PLUGIN}.py")
        variables = base.base_environment(paths) | suite.environment.env
        variables |= {
            "DEEPEVAL_RESULTS_FOLDER": f"{paths.out}/{_RESULTS}",
            # Version 3 renames a file from here into the working folder, so both must be on one mount.
            "DEEPEVAL_CACHE_FOLDER": f"{paths.suite}/.deepeval-{secrets.token_hex(8)}",
            "DEEPEVAL_TELEMETRY_OPT_OUT": "YES",
            "DEEPEVAL_DISABLE_DOTENV": "1",
            "DEEPEVAL_NO_INSPECT_PROMPT": "1",
            "DEEPEVAL_LOCAL_STORE": "json",
            "EVALLEDGER_JOURNAL": f"{paths.out}/{_JOURNAL}",
        }
        if not _has_tests(workspace.suite / suite.runner.entry):
            starter = [python, f"{paths.support}/{_PLUGIN}.py"]
            return Command([*starter, suite.runner.entry, *suite.runner.args], variables)
        variables["PYTHONPATH"] = ":".join(
            filter(None, [variables.get("PYTHONPATH"), str(paths.suite), str(paths.support)])
        )
        variables["PYTEST_ADDOPTS"] = f"-p no:cacheprovider -p {_PLUGIN} {variables.get('PYTEST_ADDOPTS', '')}"
        starter = [python, f"{paths.runtime}/bin/deepeval", "test", "run"]
        return Command([*starter, suite.runner.entry, "--color=no", *suite.runner.args], variables)

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        files = [workspace.out / name for name in names if _RESULT_NAME.fullmatch(name)]
        if _JOURNAL in names:
            files.append(workspace.out / _JOURNAL)
        finished = (0, _SOME_TESTS_FAILED) if _has_tests(workspace.suite / (suite.runner.entry or "")) else (0,)
        return OutputFiles(files, base.failure_of_exit_code(exit_code, finished))
