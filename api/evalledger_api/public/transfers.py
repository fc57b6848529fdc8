"""Suites, result files and bundles, each as one uncompressed tar archive."""

from typing import Annotated

from fastapi import Query, Response

from evalledger_api.public.guard import Client, Reference, client_router, needs
from evalledger_api.web.guard import Archive, download, gives, takes
from evalledger_kernel.archive import MEDIA_TYPE
from evalledger_kernel.permissions import EXECUTE, EXPORT, PUBLISH
from evalledger_schemas.api import Accepted, ResolvedWorkflow
from evalledger_schemas.base import RunId

router = client_router("transfers")


@router.post(
    "/workflows", openapi_extra=needs(EXECUTE) | takes(MEDIA_TYPE, "`workflow.json`, and any `files/<hex digest>`")
)
def upload_workflow(archive: Archive, client: Client) -> ResolvedWorkflow:
    """Stores a workflow version and files of its suite, and says which files are still missing."""
    return client.transfers.upload_workflow(archive)


@router.post(
    "/imports",
    status_code=202,
    openapi_extra=needs(EXECUTE) | takes(MEDIA_TYPE, "`workflow.json`, and each `results/<hex digest>`"),
)
def request_import(archive: Archive, client: Client, baseline: RunId | None = None) -> Accepted:
    """Queues result files for a worker to read and sign. The same files and settings give the same run."""
    return client.transfers.request_import(archive, baseline)


@router.post("/bundles", openapi_extra=needs(PUBLISH) | takes(MEDIA_TYPE, "The files of a bundle"))
def publish_bundle(archive: Archive, client: Client) -> Accepted:
    """Admits a sealed run that an enrolled host signed, whole or not at all. Publishing it again changes nothing."""
    return client.transfers.publish(archive)


@router.get("/runs/{run}/bundle", openapi_extra=needs(EXPORT), **gives(MEDIA_TYPE))
def export_bundle(
    run: Reference, client: Client, proofs: Annotated[bool, Query(description="Add a checkpoint and proofs.")] = True
) -> Response:
    return download(client.transfers.export(run, proofs=proofs), MEDIA_TYPE)
