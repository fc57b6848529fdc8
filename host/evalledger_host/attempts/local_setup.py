"""What has been installed and granted for an attempt on this machine."""

from dataclasses import dataclass

from evalledger_host.grants.config import HostEnvironment
from evalledger_host.grants.grant import Grants
from evalledger_host.runners.base import FrameworkRunner
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.process import NoSandbox, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.workflow import WorkflowVersion


@dataclass(frozen=True)
class LocalSetup:
    """All that a local attempt and its gateway need. Only a subject that is a command has a `subject_runtime`."""

    version: WorkflowVersion
    workspace: Workspace
    runner: FrameworkRunner
    confinement: Bubblewrap | NoSandbox
    grants: Grants
    runtime: Runtime
    subject_runtime: Runtime | None
    environment: HostEnvironment
    team: str
