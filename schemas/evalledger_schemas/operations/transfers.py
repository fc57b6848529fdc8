"""Declares the operations that move suites, result files and bundles, each as one uncompressed tar archive."""

from collections.abc import Iterator
from typing import Annotated, BinaryIO

from pydantic import Field

from evalledger_schemas.api import Accepted, ResolvedWorkflow
from evalledger_schemas.base import Name, Ordinal, RunId
from evalledger_schemas.operations.declaration import ApiGroup, operation
from evalledger_schemas.operations.parameters import RunReference
from evalledger_schemas.permissions import EXECUTE, EXPORT, PUBLISH
from evalledger_schemas.source import GitCommit, Repository

SuiteArchive = Annotated[BinaryIO, Field(description="`workflow.json`, and any `files/<hex digest>`")]
ResultsArchive = Annotated[BinaryIO, Field(description="`workflow.json`, and each `results/<hex digest>`")]
BundleArchive = Annotated[BinaryIO, Field(description="The files of a bundle")]


class TransfersApi(ApiGroup):
    """Uploads and downloads archives. The client's `submit`, `publish` and `export` make them from folders."""

    @operation("upload_workflow", "POST", "/api/v1/workflows", needs=EXECUTE)
    def upload_workflow(self, archive: SuiteArchive) -> ResolvedWorkflow:
        """Stores a workflow version and files of its suite, and says which files are still missing."""

    @operation("request_import", "POST", "/api/v1/imports", needs=EXECUTE, status=202)
    def request_import(
        self,
        archive: ResultsArchive,
        baseline: RunId | None = None,
        name: Name | None = None,
        *,
        commit: GitCommit | None = None,
        branch: Name | None = None,
        repository: Repository | None = None,
        pull_request: Ordinal | None = None,
    ) -> Accepted:
        """Queues result files for a worker to read and sign. The same files, settings, name and commit give one run.

        With a `commit`, it and the arguments after it are recorded as the run's asserted source.
        """

    @operation("publish_bundle", "POST", "/api/v1/bundles", needs=PUBLISH, timeout_seconds=3_600)
    def publish(self, archive: BundleArchive) -> Accepted:
        """Admits a sealed run that an enrolled host signed, whole or not at all. A second time changes nothing."""

    @operation("export_bundle", "GET", "/api/v1/runs/{run}/bundle", needs=EXPORT, media_type="application/x-tar")
    def export(
        self, run: RunReference, *, proofs: Annotated[bool, Field(description="Add a checkpoint and proofs.")] = True
    ) -> Iterator[bytes]:
        """Downloads a sealed run as a bundle."""
