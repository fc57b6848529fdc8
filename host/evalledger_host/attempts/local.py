"""Makes an attempt on this machine. It signs nothing, so a remote runner does the same."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from evalledger_host.attempts.execution import Occasion, Performed, subject_mode_of
from evalledger_host.files import hash_file
from evalledger_host.grants.config import Authority
from evalledger_host.grants.grant import Grants, grant
from evalledger_host.results.collect import MAX_FILE_BYTES
from evalledger_host.runners import RUNNERS
from evalledger_host.runners.base import Harvest, Progress, Runner
from evalledger_host.runners.python_runtime import python_runtime
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.output import UnsafeOutputError, output_files
from evalledger_host.sandbox.process import Command, ProcessTree, Runtime, Unconfined, Workspace
from evalledger_host.sandbox.stops import CANCELLED, Ending, Stop
from evalledger_host.sandbox.supervise import supervise
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.base import Isolation, SubjectMode
from evalledger_schemas.rows import InstalledPackages
from evalledger_schemas.workflow import WorkflowVersion

if TYPE_CHECKING:
    from evalledger_host.attempts.outside import Outside


@dataclass(frozen=True)
class LocalExecution:
    version: WorkflowVersion
    workspace: Workspace
    runner: Runner
    confinement: Bubblewrap | Unconfined
    grants: Grants
    runtime: Runtime
    subject_runtime: Runtime | None
    authority: Authority
    team: str

    @property
    def isolation(self) -> Isolation:
        return self.confinement.isolation

    @property
    def subject_mode(self) -> SubjectMode:
        return subject_mode_of(self.version, self.isolation)

    @contextmanager
    def _outside(self, occasion: Occasion) -> Iterator["Outside | None"]:
        if not has_gateway(self.version):
            yield None
            return
        from evalledger_host.attempts.outside import outside_of  # A web library, which takes a while to load.

        with outside_of(self, occasion) as outside:
            yield outside

    def _run(self, command: Command, occasion: Occasion) -> Ending:
        limits = self.version.suite.environment
        with self._outside(occasion) as outside:

            def interruption() -> Stop | None:
                return CANCELLED if occasion.is_cancelled() else outside.news() if outside else None

            def companions() -> list[ProcessTree]:
                return outside.subjects() if outside else []

            command = outside.joined_to(command) if outside else command
            with self.confinement.start(command, self.workspace, self.runtime, limits) as tree:
                ending = supervise(tree, self.workspace, limits, interruption, companions, occasion.progress)
        fault = outside.verdict() if outside else None
        # A framework that retries for ever runs out of time, and the upstream is the cause.
        was_retrying = fault and fault.cause == "upstream_failed" and ending.stop and ending.stop.cause == "time_limit"
        return replace(ending, stop=fault if was_retrying else ending.stop or fault)

    def _installed(self) -> InstalledPackages:
        own = self.subject_runtime.packages if self.subject_runtime else {}
        packages = self.runtime.packages | {f"subject:{name}": version for name, version in own.items()}
        return InstalledPackages(format=1, salt=secrets.token_hex(16), runtime=self.runtime.name, packages=packages)

    def perform(self, occasion: Occasion) -> Performed:
        suite, workspace = self.version.suite, self.workspace
        where = "in the sandbox" if self.isolation == "sandbox" else "without a sandbox"
        occasion.progress(" ".join(filter(None, ["Running", self.runner.title, suite.runner.version, where])))
        command = self.runner.command(self.version, workspace, self.confinement.places(workspace, self.runtime))
        ending = self._run(replace(command, mounts=self.grants.runner.mounts), occasion)
        harvest, files, trouble = Harvest([]), [], None
        try:
            if not ending.stop or ending.stop.cause != "output_limit":
                harvest = self.runner.harvest(suite, workspace, output_files(workspace.out), ending.exit_code or 0)
            files = [hash_file(path, _name_of(path, workspace), MAX_FILE_BYTES) for path in harvest.files]
        except UnsafeOutputError as error:
            trouble = Stop("runner_error", "unsafe_output", str(error))
        except BadInputError as error:
            trouble = unreadable(error)
        log = hash_file(workspace.log, "the runner's log", workspace.log.stat().st_size)
        return Performed(replace(ending, stop=ending.stop or trouble), harvest.stop, self._installed(), log, files)


def has_gateway(version: WorkflowVersion) -> bool:
    """An Inspect suite that declares nothing has no way out at all, and may shrug off a connection that fails."""
    environment = version.suite.environment
    declared = environment.secrets or environment.network or environment.blocked or environment.tools
    return bool(declared or version.separate_subject) or version.suite.runner.framework != "inspect"


def unreadable(error: BadInputError) -> Stop:
    return Stop("resource_exhausted" if error.code == "too_large" else "missing_evidence", error.code, error.message)


def _name_of(path: Path, workspace: Workspace) -> str:
    return str(path.relative_to(workspace.out)) if path.is_relative_to(workspace.out) else path.name


def _set_subject_apart(version: WorkflowVersion, workspace: Workspace) -> None:
    """Neither side sees the other's files, so the runner cannot load the subject's code beside the answers."""
    workspace.subject.mkdir()
    for file in version.subject.files if version.subject else ():
        (workspace.subject / file.path).parent.mkdir(parents=True, exist_ok=True)
        (workspace.suite / file.path).rename(workspace.subject / file.path)


def prepare_here(
    version: WorkflowVersion,
    team: str,
    workspace: Workspace,
    confinement: Bubblewrap | Unconfined,
    authority: Authority,
    cache: Path,
    progress: Progress,
) -> LocalExecution:
    """`workspace.suite` has the packed files. What the host will not grant is found before anything is installed."""
    grants, runner = grant(version, team, authority), RUNNERS[version.suite.runner.framework]
    runtime, subject_runtime = runner.install(version.suite.runner, cache, progress), None
    if subject := version.separate_subject:
        _set_subject_apart(version, workspace)
        subject_runtime = python_runtime(subject.packages, cache, progress) if subject.command else None
    return LocalExecution(version, workspace, runner, confinement, grants, runtime, subject_runtime, authority, team)
