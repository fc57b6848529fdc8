"""Packs folders on this machine as archives for a ledger, and unpacks the bundles that a ledger exports."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from evalledger._verify.folder import BundleFolder, is_bundle_file, is_packed_file
from evalledger._verify.manifest import ManifestIndex
from evalledger._verify.unpacking import bundle_folder
from evalledger_host.files import blocks_of, open_input, spool_to_file
from evalledger_host.recording.bundle import write_manifest
from evalledger_host.recording.bundle_artifacts import ArtifactWriter
from evalledger_host.recording.credential_search import refuse_in_bundle
from evalledger_host.runs.imports import PreparedImport
from evalledger_host.workflows.resolution import PackedWorkflow
from evalledger_kernel.archive import ArchiveMember, archive_name, read_archive, write_archive
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas import bundle
from evalledger_schemas.api import Accepted
from evalledger_schemas.errors import RefusedError, UnavailableError, verification_error
from evalledger_schemas.operations.public import Api


def _members(files: Iterable[tuple[str, Path]]) -> Iterator[ArchiveMember]:
    for name, path in files:
        with open_input(path) as file:
            yield ArchiveMember(name, path.stat().st_size, blocks_of(file))


def _archive(workflow: PinnedWorkflow, folder: str, files: Mapping[str, Path]) -> AbstractContextManager[BinaryIO]:
    """Packs a workflow version in a temporary archive, with these files under `folder`, named by their digests."""
    members = _members((archive_name(folder, digest), path) for digest, path in files.items())
    return spool_to_file(write_archive(chain([ArchiveMember.of(bundle.WORKFLOW_FILE, workflow.data)], members)))


def upload(api: Api, resolved: PackedWorkflow, copy: Path) -> None:
    """Uploads a workflow version, and those of its files in the folder `copy` that the ledger lacks."""
    paths = {file.digest: copy / file.path for file in resolved.files}
    with _archive(resolved.pinned, bundle.SUITE_FOLDER, {}) as archive:
        missing = {digest: paths[digest] for digest in api.transfers.upload_workflow(archive).missing}
    if missing:
        with _archive(resolved.pinned, bundle.SUITE_FOLDER, missing) as archive:
            api.transfers.upload_workflow(archive)


def request_run(
    api: Api, resolved: PackedWorkflow, copy: Path, idempotency_key: str | None = None, baseline: str | None = None
) -> Accepted:
    """Uploads a suite, and queues a run of it."""
    upload(api, resolved, copy)
    subject = resolved.workflow.subject
    return api.runs.request(
        resolved.pinned.digest,
        resolved.workflow.name,
        subject_name=subject.name if subject else None,
        idempotency_key=idempotency_key,
        baseline=baseline,
        source=resolved.checkout.source,
    )


def request_import(api: Api, prepared: PreparedImport, baseline: str | None = None) -> Accepted:
    """Uploads result files, for a worker to read and sign."""
    files = {file.digest: file.path for file in prepared.files}
    source = prepared.source.model_dump(by_alias=False, exclude={"dirty", "asserted"}) if prepared.source else {}
    with _archive(prepared.workflow, bundle.RESULTS_FOLDER, files) as archive:
        return api.transfers.request_import(archive, baseline, prepared.name, **source)


def publish(api: Api, path: Path) -> Accepted:
    """Uploads a bundle, which is a folder or a ZIP file, unless it holds a credential."""
    with bundle_folder(path) as folder:
        return publish_folder(api, folder)


def publish_folder(api: Api, path: Path) -> Accepted:
    """Uploads the bundle whose files are in this folder, unless it holds a credential."""
    try:
        with closing(BundleFolder(path)) as folder:
            files = list(folder.record_files())
            folder.refuse_credentials_in_parts()
    except RefusedError as error:
        raise verification_error(error) from None
    with spool_to_file(write_archive(_members(files))) as archive:
        refuse_in_bundle(archive)
        return api.transfers.publish(archive)


def export(api: Api, run: str, folder: Path, proofs: bool) -> None:
    """Downloads a run's bundle into a folder. Whatever the server sends, only a bundle's own files are written.

    A ledger streams a bundle in format 1, with a member for each answer. The answers are packed as they arrive.
    """
    with spool_to_file(api.transfers.export(run, proofs=proofs)) as archive, closing(ArtifactWriter(folder)) as writer:
        for member in read_archive(archive.read):
            if not is_bundle_file(member.name) or is_packed_file(member.name):
                raise UnavailableError("unexpected_answer", f"the server put {member.name!r} in the bundle")
            parent, _, name = member.name.rpartition("/")
            if parent == bundle.ARTIFACTS_FOLDER:
                writer.put(f"sha256:{name}", member.blocks)
            else:
                (folder / parent).mkdir(exist_ok=True)
                with (folder / member.name).open("wb") as file:
                    file.writelines(member.blocks)
        writer.finish()
    try:
        with closing(ManifestIndex(folder / bundle.MANIFEST_FILE)) as listing:
            write_manifest(
                folder, listing.manifest.model_copy(update={"format": bundle.BUNDLE_FORMAT}), listing.entries()
            )
    except (RefusedError, FileNotFoundError) as error:
        raise UnavailableError("unexpected_answer", f"the server's bundle has no usable manifest: {error}") from None
