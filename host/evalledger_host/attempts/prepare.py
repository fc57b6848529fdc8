"""Chooses where an attempt is made."""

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


def _own_confinement(workflow: PinnedWorkflow, authority: Authority, host: Host) -> Bubblewrap | Unconfined:
    try:
        return find_bubblewrap(authority.private)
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
    authority: Authority,
    cache: Path,
    sandbox: Bubblewrap | None = None,
) -> Execution:
    """Raises where the machine is unfit or the packages cannot be had. What it will not grant is a `Refused` attempt.

    A worker gives its `sandbox`; otherwise the workflow says whether it can do without one.
    """
    version, confinement = workflow.version, None
    try:
        if version.suite.runner.remote:
            from evalledger_host.remote_runner.client import prepare_there

            return prepare_there(workflow, workspace, host, authority)
        confinement = sandbox or _own_confinement(workflow, authority, host)
        return prepare_here(version, host.team, workspace, confinement, authority, cache, host.progress)
    except UnsupportedError as error:
        return Refused(version, confinement.isolation if confinement else "none", stop_for(error))
