"""Runs a Promptfoo suite."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evalledger_host.files import read_input
from evalledger_host.providers import PROVIDERS
from evalledger_host.results.common.runner_plan import write_runner_plan
from evalledger_host.results.promptfoo.executed_run import write_unwatched
from evalledger_host.runners import base
from evalledger_host.runners.base import FrameworkRunner, OutputFiles, WorkflowIssue
from evalledger_host.runners.dependencies.declared import is_plain_requirement
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.node_packages import (
    framework_version,
    is_plain_package,
    node_runtime,
    with_node_projects,
    without_package,
)
from evalledger_host.runners.python_runtime import declared_dependencies, project_python
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import copy_script
from evalledger_schemas.base import Count
from evalledger_schemas.capabilities import destination_of
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

TESTED_VERSION = "0.121.20"
_PIP = "pip:"
_DOCUMENT, _LINES = "result.json", "result.jsonl"
_HOOK, _LOADER, _REPORT = "promptfoo_hook.mjs", "promptfoo_loader.mjs", "report.json"
_UNWATCHED = "unwatched.json"
_SOME_CASES_FAILED = 100
_ADDRESS = re.compile(
    r"(?m)^[^#\n]*?\b(?:url|apiBaseUrl|id)\W{1,4}(https?://[a-z0-9][a-z0-9.-]{0,99}(?::[1-5]?[0-9]{1,4})?)"
)
_RESERVED_OPTIONS = ("-o", "--output", "-w", "--watch", "--share", "--resume")
_SWITCHED_OFF = (
    "TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION", "SHARE_EMAIL_REQUEST",
)  # fmt: skip


class _HookReport(BaseModel):
    """What the hook says of the run that it was loaded into."""

    watched: bool
    planned: Count | None = None


def _read_report(workspace: Workspace, names: Sequence[str]) -> _HookReport | None:
    if _REPORT not in names:
        return None
    try:
        return _HookReport.model_validate_json(read_input(workspace.out / _REPORT, 1 << 10))
    except ValidationError:
        return None


def _unwatched_failure() -> AttemptFailure:
    message = "evalledger could not watch this Promptfoo's graders, so a judge's silence could count as a pass"
    return AttemptFailure("unsupported", "graders_unwatched", f"{message}; pin `runner.version` to {TESTED_VERSION}")


def _target_failure(log: Path) -> AttemptFailure | None:
    """Returns a failure if Promptfoo gave up on its target, as it does on some HTTP statuses.

    It then writes a result that looks whole, and only its printed output says otherwise.
    """
    with log.open("rb") as file:
        if any(b"Scan stopped: Target is unavailable" in line for line in iter(partial(file.readline, 1 << 20), b"")):
            return AttemptFailure(
                "subject_error", "target_refused", "Promptfoo gave up on its target, and left the rest unasked"
            )
    return None


def _fixed_addresses(secrets: Sequence[str]) -> dict[str, str]:
    """Maps the address of each declared key's provider to the variable that holds the gateway's address for it."""
    providers = [PROVIDERS[name] for name in secrets if name in PROVIDERS]
    return {provider.url: provider.url_variables[0] for provider in providers if provider.url}


def _review_addresses(version: WorkflowVersion, config: Path) -> Iterator[WorkflowIssue]:
    """Warns of each address in the config that the sandbox cannot reach, which Promptfoo would retry for minutes."""
    environment = version.suite.environment
    found = _ADDRESS.findall(config.read_text(encoding="utf-8", errors="replace"))
    served = map(destination_of, _fixed_addresses(environment.secrets))
    for wanted in sorted(set(map(destination_of, found)).difference(environment.network, environment.blocked, served)):
        message = f"{config.name} names {wanted}, which the sandbox cannot reach until `environment.network` lists it"
        yield WorkflowIssue(("environment",), message, "warning")


class PromptfooRunner(FrameworkRunner):
    """Starts `promptfoo eval` with a hook that watches its graders and counts its plan."""

    title = "Promptfoo"
    package = "promptfoo"
    # Even with its telemetry off, it calls home to say so.
    telemetry = ("r.promptfoo.app:443", "a.promptfoo.app:443")

    def review(self, version: WorkflowVersion, root: Path) -> Iterator[WorkflowIssue]:
        settings = version.suite.runner
        if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.]+)?", settings.version or TESTED_VERSION, re.ASCII):
            yield WorkflowIssue(("runner", "version"), "npm would read this as a range; write all three numbers")
        for number, text in enumerate(settings.packages):
            if not (is_plain_requirement(text[len(_PIP) :]) if text.startswith(_PIP) else is_plain_package(text)):
                message = f"`{text}` is not a package's name and version, such as zod@4.3.6 or pip:numpy==2.1.3"
                yield WorkflowIssue(("runner", "packages", number), message)
        yield from _review_addresses(version, root / (settings.entry or ""))
        yield from base.review_arguments(settings, _RESERVED_OPTIONS)
        yield from base.review_filters(version.suite, ("--filter-", "-n"))
        yield from base.review_own_scoring(settings, self.title)

    def install(self, settings: PinnedRunner, installer: Installer) -> Runtime:
        """Installs Promptfoo, and beside it a Python for the providers and assertions that are written in that."""
        declared = declared_dependencies(settings, installer)
        version = framework_version("promptfoo", settings.version, TESTED_VERSION, declared.node_projects, installer)
        from_npm = [text for text in settings.packages if not text.startswith(_PIP)]
        node = node_runtime("promptfoo", version, from_npm, installer)
        from_pip = [text[len(_PIP) :] for text in settings.packages if text.startswith(_PIP)]
        python = project_python([], settings.model_copy(update={"packages": from_pip}), declared, installer)
        runtime = replace(
            node,
            name=f"{node.name}, {python.name}",
            required_folders=[*node.required_folders, *python.required_folders, python.folder],
            packages=node.packages | {_PIP + name: version for name, version in python.packages.items()},
            program_folders=[*python.program_folders, python.folder / "bin"],
        )
        projects = [without_package(project, "promptfoo") for project in declared.node_projects]
        return with_node_projects(runtime, projects, installer) if projects else runtime

    def command(self, version: WorkflowVersion, workspace: Workspace, paths: RunnerPaths) -> Command:
        suite = version.suite
        assert suite.runner.entry
        for name in (_HOOK, _LOADER):
            copy_script(name, workspace.support / name)
        arguments = [
            f"{paths.runtime}/bin/node", "--import", (paths.support / _HOOK).as_uri(),
            f"{paths.runtime}/node_modules/.bin/promptfoo", "eval",
            "--no-cache", "--no-share", "--no-table", "--no-progress-bar", "-c", suite.runner.entry,
            "-o", f"{paths.out}/{_DOCUMENT}", f"{paths.out}/{_LINES}", *suite.runner.args,
        ]  # fmt: skip
        own_variables = {f"PROMPTFOO_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
        own_variables["PROMPTFOO_FAILED_TEST_EXIT_CODE"] = str(_SOME_CASES_FAILED)
        own_variables["EVALLEDGER_REPORT"] = f"{paths.out}/{_REPORT}"
        own_variables["EVALLEDGER_FIXED_ADDRESSES"] = json.dumps(_fixed_addresses(suite.environment.secrets))
        # A suite's own modules find `runner.packages` where Node looks: in a `node_modules` above them.
        workspace.link_above_suite("node_modules", paths.runtime / "node_modules")
        return Command(arguments, base.base_environment(paths) | suite.environment.env | own_variables)

    def collect_output(
        self, suite: PinnedSuite, workspace: Workspace, names: Sequence[str], exit_code: int
    ) -> OutputFiles:
        """Takes the `.json`, or the `.jsonl` of a run that was cut short.

        The `.json` is written only at the end, so without it the run is unfinished, whatever the exit code.
        """
        report = _read_report(workspace, names)
        results = []
        if _DOCUMENT in names:
            results.append(workspace.out / _DOCUMENT)
            failure = _target_failure(workspace.log) or base.failure_of_exit_code(exit_code, (0, _SOME_CASES_FAILED))
        else:
            if _LINES in names and (workspace.out / _LINES).stat().st_size > 0:
                results.append(workspace.out / _LINES)
            failure = AttemptFailure(
                "runner_error", "log_unfinished", f"the framework exited with {exit_code} before it finished"
            )
        if report is None:
            return OutputFiles(results, failure or _unwatched_failure())
        if results and not report.watched:
            results.append(write_unwatched(workspace.plan.with_name(_UNWATCHED)))
        if results and report.planned is not None:
            results.append(write_runner_plan(workspace.plan, report.planned))
        return OutputFiles(results, failure)
