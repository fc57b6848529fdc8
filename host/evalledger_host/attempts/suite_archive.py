"""Receives and unpacks a suite's archive. It is checked in full, since any client may have packed it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from evalledger_host.files import hash_file, spool_to_file
from evalledger_kernel.archive import archive_name, read_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.workflow import MAX_SUITE_BYTES, PinnedWorkflow
from evalledger_schemas.bundle import SUITE_FOLDER
from evalledger_schemas.errors import BadInputError, UnavailableError
from evalledger_schemas.limits import MAX_WORKFLOW_BYTES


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


def unpack_suite(workflow: PinnedWorkflow, folder: Path, suite: Path) -> None:
    """Copies the received files from `folder` to their paths under `suite`, and makes them read-only."""
    workflow.check_layout()
    if sum(_stored(folder, file.digest).stat().st_size for file in workflow.files) > MAX_SUITE_BYTES:
        raise BadInputError("too_large", f"a suite may have {MAX_SUITE_BYTES:,} bytes")
    for file in workflow.files:
        path = suite / file.path
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_stored(folder, file.digest), path)
        path.chmod(0o555 if file.executable else 0o444)
