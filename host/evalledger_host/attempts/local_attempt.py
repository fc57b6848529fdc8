"""Runs an attempt on this machine. It signs nothing, so a remote runner uses it too."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from evalledger_host.attempts.interface import AttemptContext, AttemptResult, failure_to_read, subject_mode_of
from evalledger_host.attempts.local_setup import LocalSetup
from evalledger_host.files import hash_file
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.grants.grant import grant
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_host.runners import RUNNERS
from evalledger_host.runners.installer import Installer, Progress
from evalledger_host.runners.python_runtime import python_runtime
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.failures import CANCELLED, AttemptEnding, AttemptFailure
from evalledger_host.sandbox.output import UnsafeOutputError, output_files
from evalledger_host.sandbox.process import Command, NoSandbox, ProcessTree, Workspace
from evalledger_host.sandbox.runtime import SUITE_VARIABLE
from evalledger_host.sandbox.supervisor import supervise
from evalledger_schemas.base import Isolation, SubjectMode
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import InstalledPackages
from evalledger_schemas.workflow import WorkflowVersion

if TYPE_CHECKING:
    from evalledger_host.attempts.attempt_gateway import AttemptGateway


@dataclass(frozen=True)
class LocalAttempt(LocalSetup):
    """An attempt that is ready to run on this machine."""

    @property
    def isolation(self) -> Isolation:
        return self.confinement.isolation

    @property
    def subject_mode(self) -> SubjectMode:
        return subject_mode_of(self.version, self.isolation)

    @property
    def framework_version(self) -> str | None:
        """Returns the pinned version of the framework, or else the one that the project's dependencies gave."""
        installed = {canonicalize_name(name): version for name, version in self.runtime.packages.items()}
        return self.version.suite.runner.version or installed.get(canonicalize_name(self.runner.package or ""))

    @contextmanager
    def _gateway(self, context: AttemptContext) -> Iterator["AttemptGateway | None"]:
        if not _needs_gateway(self.version):
            yield None
            return
        from evalledger_host.attempts.attempt_gateway import open_gateway  # It loads a web library, which is slow.

        with open_gateway(self, context) as gateway:
            yield gateway

    def _run(self, command: Command, context: AttemptContext) -> AttemptEnding:
        """Runs the framework's command under the workflow's limits, and returns how it ended."""
        limits = self.version.suite.environment
        with self._gateway(context) as gateway:

            def interruption() -> AttemptFailure | None:
                if context.is_cancelled():
                    return CANCELLED
                return gateway.poll() if gateway else None

            def subject_processes() -> list[ProcessTree]:
                return gateway.subject_processes() if gateway else []

            command = gateway.connect(command) if gateway else command
            with self.confinement.start(command, self.workspace, self.runtime, limits) as tree:
                ending = supervise(tree, self.workspace, limits, interruption, subject_processes, context.progress)
        gateway_failure = gateway.final_failure() if gateway else None
        # A framework that retries for ever runs out of time, and the upstream is the cause.
        is_out_of_time = ending.failure and ending.failure.cause == "time_limit"
        was_retrying = is_out_of_time and gateway_failure and gateway_failure.cause == "upstream_failed"
        return replace(ending, failure=gateway_failure if was_retrying else ending.failure or gateway_failure)

    def _installed(self) -> InstalledPackages:
        own = self.subject_runtime.packages if self.subject_runtime else {}
        packages = self.runtime.packages | {f"subject:{name}": version for name, version in own.items()}
        return InstalledPackages(format=1, salt=secrets.token_hex(16), runtime=self.runtime.name, packages=packages)

    def perform(self, context: AttemptContext) -> AttemptResult:
        """Runs the suite, and returns its log and result files."""
        suite = self.version.suite
        workspace = self.workspace
        where = "in the sandbox" if self.isolation == "sandbox" else "without a sandbox"
        context.progress(" ".join(filter(None, ["Running", self.runner.title, self.framework_version, where])))
        paths = self.confinement.runner_paths(workspace, self.runtime)
        command = self.runner.command(self.version, workspace, paths)
        if self.isolation == "none":
            command = replace(command, environment=command.environment | {SUITE_VARIABLE: str(paths.suite)})
        ending = self._run(replace(command, mounts=self.grants.runner.mounts), context)
        log = hash_file(workspace.log, "the runner's log", workspace.log.stat().st_size)
        result = AttemptResult(ending, installed=self._installed(), log=log)
        if ending.failure and ending.failure.cause == "output_limit":
            return result
        try:
            output = self.runner.collect_output(suite, workspace, output_files(workspace.out), ending.exit_code or 0)
            result = replace(result, exit_failure=output.failure)
            files = [hash_file(path, _name_of(path, workspace), MAX_FILE_BYTES) for path in output.files]
        except UnsafeOutputError as error:
            return result.with_failure(AttemptFailure("runner_error", "unsafe_output", str(error)))
        except BadInputError as error:
            return result.with_failure(failure_to_read(error))
        return replace(result, files=files)


def _needs_gateway(version: WorkflowVersion) -> bool:
    """Returns whether the attempt gets a gateway.

    An Inspect suite that declares nothing gets no way out of its sandbox, and may ignore a connection that fails.
    """
    environment = version.suite.environment
    declared = environment.secrets or environment.network or environment.blocked or environment.tools
    return bool(declared or version.separate_subject) or version.suite.runner.framework != "inspect"


def _name_of(path: Path, workspace: Workspace) -> str:
    return str(path.relative_to(workspace.out)) if path.is_relative_to(workspace.out) else path.name


def _set_subject_apart(version: WorkflowVersion, workspace: Workspace) -> None:
    """Moves the subject's files out of the suite's folder.

    Neither side sees the other's files, so the runner cannot load the subject's code beside the expected answers.
    """
    workspace.subject.mkdir()
    for file in version.subject.files if version.subject else ():
        (workspace.subject / file.path).parent.mkdir(parents=True, exist_ok=True)
        (workspace.suite / file.path).rename(workspace.subject / file.path)


def prepare_local(
    version: WorkflowVersion,
    team: str,
    workspace: Workspace,
    confinement: Bubblewrap | NoSandbox,
    environment: HostEnvironment,
    cache: Path,
    progress: Progress,
    is_cancelled: Callable[[], bool],
) -> LocalAttempt:
    """Installs what the suite in `workspace.suite` needs, and returns the attempt, ready to run.

    Whatever the host will not grant is refused before anything is installed. A cancellation raises
    `InstallCancelledError`.
    """
    grants = grant(version, team, environment)
    runner = RUNNERS[version.suite.runner.framework]
    sandbox = confinement if isinstance(confinement, Bubblewrap) else None
    installer = Installer(cache, progress, workspace.suite, is_cancelled, sandbox)
    runtime = runner.install(version.suite.runner, installer)
    subject_runtime = None
    if subject := version.separate_subject:
        _set_subject_apart(version, workspace)
        subject_runtime = python_runtime(subject.packages, installer) if subject.command else None
    return LocalAttempt(version, workspace, runner, confinement, grants, runtime, subject_runtime, environment, team)
