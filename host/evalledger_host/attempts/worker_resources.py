"""What a worker or a remote runner has for running suites, and its checks on a suite that a client sent."""

from dataclasses import dataclass
from pathlib import Path

from evalledger_host.grants.config import HostEnvironment
from evalledger_host.runners import RUNNERS
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.workflows.review import workflow_issues
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import Environment, WorkflowVersion


@dataclass(frozen=True)
class WorkerResources:
    """The folders, sandbox, limits and environment of a worker or a remote runner.

    Without a `sandbox`, it only reads imported files. It runs no workflow that asks for more than `ceilings`.
    """

    work: Path
    cache: Path
    sandbox: Bubblewrap | None
    ceilings: Environment
    environment: HostEnvironment

    def check_runnable(self, version: WorkflowVersion, root: Path) -> None:
        """Raises unless the suite in `root` is valid and within this machine's limits.

        The command line's checks keep a workflow from acting outside the sandbox, but a client need not have used it.
        """
        if version.suite.runner.framework not in RUNNERS:
            raise UnsupportedError("unsupported_framework", f"this machine runs only {', '.join(RUNNERS)} suites")
        asked = version.suite.environment.model_dump()
        most = self.ceilings.model_dump()
        for limit in ("timeoutSeconds", "memoryMb", "maxProcesses", "maxOutputMb"):
            if asked[limit] > most[limit]:
                message = f"this worker allows `{limit}` up to {most[limit]}; ask for less"
                raise UnsupportedError("unsupported_limit", message)
        if remark := next((one for one in workflow_issues(version, root) if one.severity == "cannot_run"), None):
            raise BadInputError("invalid_workflow", remark.message)
