"""Workflow versions with files, as a client uploads them."""

import io

from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.workflow import PackedFile
from tests.support.streams import pin


def version(**files):
    """Each keyword is a file's name, with its bytes."""
    packed = [PackedFile(path=name, executable=False, digest=digest(data)) for name, data in sorted(files.items())]
    bare = pin().version
    suite = bare.suite.model_copy(update={"files": packed})
    return PinnedWorkflow.of(bare.model_copy(update={"suite": suite}))


def archive(workflow, *contents, folder="files"):
    members = [ArchiveMember.of(archive_name(folder, digest(data)), data) for data in contents]
    return io.BytesIO(b"".join(write_archive([ArchiveMember.of("workflow.json", workflow.data), *members])))


def upload(api, **files):
    """Uploads a version with all of its files, and returns its digest."""
    workflow = version(**files)
    assert api.transfers.upload_workflow(archive(workflow, *set(files.values()))).missing == []
    return workflow.digest


def closed_run(api, workflow):
    """Requests a run of the version, and cancels it before any worker has it."""
    run = api.runs.request(workflow, "suite").run_id
    api.runs.cancel(run)
    return run
