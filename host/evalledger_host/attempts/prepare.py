"""Prepares an attempt, on this machine or on the remote runner that the workflow names."""

from pathlib import Path

from evalledger_host.attempts.execution import Execution, Refused
from evalledger_host.attempts.local import prepare_here
from evalledger_host.grants.config import Authority
from evalledger_host.recording.recorder import Host
from evalledger_host.sandbox.bubblewrap import Bubblewrap, find_bubblewrap
from evalledger_host.sandbox.process import Unconfined, Workspace
from evalledger_host.sandbox.stops import UnsupportedError, stop_for
from evalledger_kernel.errors import UnavailableError
from evalledger_kernel.workflow import PinnedWorkflow


def _own_confinement(workflow: PinnedWorkflow, environment: Authority, host: Host) -> Bubblewrap | Unconfined:
    """Returns this machine's sandbox, or no confinement if it has none and the workflow allows that."""
    try:
        return find_bubblewrap(environment.private)
    except UnavailableError as error:
        if workflow.version.suite.environment.sandbox == "required":
            remedy = "or set `sandbox: preferred` to run without one"
            raise UnavailableError(error.code, f"{error.message}, {remedy}") from None
        host.progress(
            f"Running without a sandbox, so the suite can reach your files, keys and network: {error.message}"
        )
        return Unconfined()


def prepare(
    workflow: PinnedWorkflow,
    workspace: Workspace,
    host: Host,
    environment: Authority,
    cache: Path,
    sandbox: Bubblewrap | None = None,
) -> Execution:
    """Returns an attempt that is ready to run.

    It raises if the machine is unfit or the packages cannot be installed. If the host will not grant what the workflow
    asks for, it returns an attempt that fails at once.

    A worker gives its `sandbox`. Otherwise the workflow says whether it can do without one.
    """
    version = workflow.version
    confinement = None
    try:
        if version.suite.runner.remote:
            from evalledger_host.remote_runner.client import prepare_there

            return prepare_there(workflow, workspace, host, environment)
        confinement = sandbox or _own_confinement(workflow, environment, host)
        return prepare_here(version, host.team, workspace, confinement, environment, cache, host.progress)
    except UnsupportedError as error:
        return Refused(version, confinement.isolation if confinement else "none", stop_for(error))
