"""A suite as a worker gets it: from a client, who need not have used our command to pack it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from evalledger_host.files import hash_file, spooled
from evalledger_kernel.archive import name_in, read_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import BadInputError, UnavailableError
from evalledger_kernel.workflow import MAX_SUITE_BYTES, MAX_WORKFLOW_BYTES, PinnedWorkflow
from evalledger_schemas.bundle import SUITE_FOLDER


def _stored(folder: Path, file_digest: str) -> Path:
    return folder / file_digest.removeprefix("sha256:")


def receive_suite(archive: Iterable[bytes], workflow: str, folder: Path) -> PinnedWorkflow:
    """Keeps each file in `folder` under its digest, which it is checked against."""
    altered = UnavailableError("content_unavailable", "the suite arrived with other bytes than its workflow names")
    folder.mkdir()
    with spooled(archive) as file:
        members = read_archive(file.read)
        first = next(members, None)
        if not first or first.size > MAX_WORKFLOW_BYTES or digest(document := b"".join(first.blocks)) != workflow:
            raise altered
        pinned = PinnedWorkflow.read(document)
        due = {name_in(SUITE_FOLDER, packed.digest): packed.digest for packed in pinned.files}
        for member in members:
            if (file_digest := due.pop(member.name, None)) is None:
                raise altered
            with (path := _stored(folder, file_digest)).open("wb") as copy:
                copy.writelines(member.blocks)
            if hash_file(path, member.name, MAX_SUITE_BYTES).digest != file_digest:
                raise altered
    if due:
        raise altered
    return pinned


def unpack(workflow: PinnedWorkflow, folder: Path, suite: Path) -> None:
    workflow.check_layout()
    if sum(_stored(folder, file.digest).stat().st_size for file in workflow.files) > MAX_SUITE_BYTES:
        raise BadInputError("too_large", f"a suite may have {MAX_SUITE_BYTES:,} bytes")
    for file in workflow.files:
        (path := suite / file.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_stored(folder, file.digest), path)
        path.chmod(0o555 if file.executable else 0o444)
