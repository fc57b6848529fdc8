"""Runs an Inspect AI suite."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evalledger_host.files import read_input
from evalledger_host.providers import PROVIDERS
from evalledger_host.results.common.runner_plan import write_runner_plan
from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_runtime import review_requirements, suite_runtime
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import copy_script
from evalledger_schemas.policy import CostLimit
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

TESTED_VERSION = "0.3.298"
_LOGS, _TASK_COUNT, _STARTER = "logs", "task-count", "inspect_starter.py"


def _model(settings: PinnedRunner) -> str | None:
    words = " ".join(settings.args).replace("=", " ").split()
    return words[words.index("--model") + 1] if "--model" in words[:-1] else None


def _review_model(version: WorkflowVersion) -> Iterator[WorkflowIssue]:
    """Yields the issues that follow from `--model` and `--no-score`."""
    model = _model(version.suite.runner)
    environment = version.suite.environment
    provider = (model or "none").partition("/")[0]
    if provider not in ("none", "mockllm") and not (environment.secrets or environment.network):
        secret = f"{provider.upper()}_API_KEY"
        remedy = f"add `secrets: [{secret}]` to `environment`" if secret in PROVIDERS else "declare its secret"
        message = f"the sandbox has no network, so {model} is out of reach; {remedy}"
        yield WorkflowIssue(("runner", "args"), message, "warning")
    is_metered = environment.secrets or environment.network or version.separate_subject
    for number, rule in enumerate(version.policy.rules):
        if isinstance(rule.condition, CostLimit) and model == "none" and not is_metered:
            message = "with `--model none` no row has a price, and `cost` can never be met on an unknown cost"
            yield WorkflowIssue(("rules", number), message, "cannot_pass")
        reads = rule.condition.READS
        if reads.score and not reads.baseline and "--no-score" in version.suite.runner.args:
            message = "this rule can never be met: `--no-score` leaves every row unscored"
            yield WorkflowIssue(("rules", number), message, "cannot_pass")


def _task_count(workspace: Workspace, names: Sequence[str]) -> int | None:
    """Reads how many tasks Inspect set out to run. A version that has no hooks does not say."""
    text = read_input(workspace.out / _TASK_COUNT, 16) if _TASK_COUNT in names else b""
    return int(text) if text.isdigit() else None


class InspectRunner(FrameworkRunner):
    """Starts `inspect eval` through a script that counts its tasks, so that one which leaves no log is noticed."""

    title = "Inspect"
    package = "inspect_ai"

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        settings = version.suite.runner
        yield from review_requirements(("runner", "packages"), settings.packages)
        if set(settings.entry or "") & set("*?["):
            yield WorkflowIssue(
                ("runner", "entry"), f"Inspect would read `{settings.entry}` as a pattern; rename the file"
            )
        yield from base.review_arguments(settings, ["--log-dir"])
        if "--no-log-samples" in settings.args:
            yield WorkflowIssue(("runner", "args"), "`--no-log-samples` leaves no row to judge", "cannot_pass")
        yield from base.review_filters(version.suite, ("--limit", "--sample-id"))
        yield from _review_model(version)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        return suite_runtime([f"inspect-ai=={settings.version or TESTED_VERSION}"], settings, installer)

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        suite = version.suite
        assert suite.runner.entry
        copy_script(_STARTER, workspace.support / _STARTER)
        python = [f"{paths.runtime}/bin/python", f"{paths.support}/{_STARTER}"]
        own_variables = {
            "INSPECT_LOG_DIR": f"{paths.out}/{_LOGS}",
            "INSPECT_DISPLAY": "plain",
            "INSPECT_EVAL_CTL_SERVER": "false",
            "EVALLEDGER_TASK_COUNT": f"{paths.out}/{_TASK_COUNT}",
        }
        arguments = [*python, "eval", suite.runner.entry, *suite.runner.args]
        return Command(arguments, base.base_environment(paths) | suite.environment.env | own_variables)

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        logs = [name for name in names if name.startswith(f"{_LOGS}/") and name.endswith((".eval", ".json"))]
        files = [workspace.out / name for name in logs]
        failure = base.failure_of_exit_code(exit_code)
        tasks = _task_count(workspace, names)
        if not logs or (tasks is not None and tasks <= len(logs)):
            return OutputFiles(files, failure)
        if tasks is not None and failure is None:
            failure = AttemptFailure(
                "runner_error", "task_without_a_log", f"only {len(logs):,} of {tasks:,} tasks left a log"
            )
        # The logs give the plans of their own tasks, which may not be all.
        unknown_plan = write_runner_plan(workspace.plan, None)
        return OutputFiles([*files, unknown_plan], failure)
