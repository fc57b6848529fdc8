"""Prepares an attempt, on this machine or on the remote runner that the workflow names."""

from pathlib import Path

from evalledger_host.attempts.interface import PreparedAttempt, RefusedAttempt
from evalledger_host.attempts.local_attempt import prepare_local
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.recording.recorder import SigningHost
from evalledger_host.sandbox.bubblewrap import Bubblewrap, find_bubblewrap
from evalledger_host.sandbox.failures import UnsupportedError, failure_from_error
from evalledger_host.sandbox.process import NoSandbox, Workspace
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import UnavailableError


def _own_confinement(
    workflow: PinnedWorkflow, environment: HostEnvironment, host: SigningHost
) -> Bubblewrap | NoSandbox:
    """Returns this machine's sandbox, or no confinement if it has none and the workflow allows that."""
    try:
        return find_bubblewrap(environment.private_folders)
    except UnavailableError as error:
        if workflow.version.suite.environment.sandbox == "required":
            remedy = "or set `sandbox: preferred` to run without one"
            raise UnavailableError(error.code, f"{error.message}, {remedy}") from None
        host.progress(
            f"Running without a sandbox, so the suite can reach your files, keys and network: {error.message}"
        )
        return NoSandbox()


def prepare_attempt(
    workflow: PinnedWorkflow,
    workspace: Workspace,
    host: SigningHost,
    environment: HostEnvironment,
    cache: Path,
    sandbox: Bubblewrap | None = None,
) -> PreparedAttempt:
    """Returns an attempt that is ready to run.

    It raises if the machine is unfit or the packages cannot be installed. If the host will not grant what the workflow
    asks for, it returns an attempt that fails at once.

    A worker gives its `sandbox`. Otherwise the workflow says whether it can do without one.
    """
    version = workflow.version
    confinement = None
    try:
        if version.suite.runner.remote:
            from evalledger_host.remote_runner.client import prepare_remote

            return prepare_remote(workflow, workspace, host, environment)
        confinement = sandbox or _own_confinement(workflow, environment, host)
        return prepare_local(version, host.team, workspace, confinement, environment, cache, host.progress)
    except UnsupportedError as error:
        return RefusedAttempt(version, confinement.isolation if confinement else "none", failure_from_error(error))
