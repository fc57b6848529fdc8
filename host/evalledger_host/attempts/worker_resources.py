"""What a worker or a remote runner has for running suites, and how it receives a suite's archive.

The suite is checked in full, since any client may have packed it.
"""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.files import hash_file, spool_to_file
from evalledger_host.grants.config import HostEnvironment
from evalledger_host.runners import RUNNERS
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.workflows.review import workflow_issues
from evalledger_kernel.archive import archive_name, read_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.workflow import MAX_SUITE_BYTES, PinnedWorkflow
from evalledger_schemas.api import MAX_WORKFLOW_BYTES
from evalledger_schemas.bundle import SUITE_FOLDER
from evalledger_schemas.errors import BadInputError, UnavailableError
from evalledger_schemas.workflow import Environment


def _stored(folder: Path, file_digest: str) -> Path:
    return folder / file_digest.removeprefix("sha256:")


def receive_suite(archive: Iterable[bytes], workflow: str, folder: Path) -> PinnedWorkflow:
    """Saves each file of the archive in `folder` under its digest, and returns the workflow.

    It raises unless the archive has exactly the files that the workflow with the digest `workflow` names.
    """
    altered = UnavailableError("content_unavailable", "the suite arrived with other bytes than its workflow names")
    folder.mkdir()
    with spool_to_file(archive) as file:
        members = read_archive(file.read)
        first = next(members, None)
        if not first or first.size > MAX_WORKFLOW_BYTES:
            raise altered
        document = b"".join(first.blocks)
        if digest(document) != workflow:
            raise altered
        pinned = PinnedWorkflow.read(document)
        missing = {archive_name(SUITE_FOLDER, packed.digest): packed.digest for packed in pinned.files}
        for member in members:
            file_digest = missing.pop(member.name, None)
            if file_digest is None:
                raise altered
            path = _stored(folder, file_digest)
            with path.open("wb") as copy:
                copy.writelines(member.blocks)
            if hash_file(path, member.name, MAX_SUITE_BYTES).digest != file_digest:
                raise altered
    if missing:
        raise altered
    return pinned


def _unpack_suite(workflow: PinnedWorkflow, folder: Path, suite: Path) -> None:
    """Copies the received files from `folder` to their paths under `suite`, and makes them read-only."""
    workflow.check_layout()
    if sum(_stored(folder, file.digest).stat().st_size for file in workflow.files) > MAX_SUITE_BYTES:
        raise BadInputError("too_large", f"a suite may have {MAX_SUITE_BYTES:,} bytes")
    for file in workflow.files:
        path = suite / file.path
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_stored(folder, file.digest), path)
        path.chmod(0o555 if file.executable else 0o444)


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

    def unpack_runnable(self, workflow: PinnedWorkflow, folder: Path, root: Path) -> None:
        """Unpacks the suite received in `folder` to `root`. Raises unless it is valid and within this machine's limits.

        The command line's checks keep a workflow from acting outside the sandbox, but a client need not have used it.
        """
        _unpack_suite(workflow, folder, root)
        version = workflow.version
        if version.suite.runner.framework not in RUNNERS:
            raise UnsupportedError("unsupported_framework", f"this machine runs only {', '.join(RUNNERS)} suites")
        asked = version.suite.environment.model_dump()
        ceilings = self.ceilings.model_dump()
        for limit in ("timeoutSeconds", "memoryMb", "maxProcesses", "maxOutputMb"):
            if asked[limit] > ceilings[limit]:
                message = f"this worker allows `{limit}` up to {ceilings[limit]}; ask for less"
                raise UnsupportedError("unsupported_limit", message)
        if issue := next((one for one in workflow_issues(version, root) if one.severity == "cannot_run"), None):
            raise BadInputError("invalid_workflow", issue.message)
