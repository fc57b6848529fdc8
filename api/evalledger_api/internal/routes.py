"""Events, content and claims."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from evalledger_api.internal.auth import AppendRoute, HostRoute, audience_of
from evalledger_api.operations.dispatch import HostSession
from evalledger_api.web.guard import BODY_LIMIT, Archive, download, takes
from evalledger_api.web.service import service_of
from evalledger_kernel import archive
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from evalledger_kernel.workflow import MAX_WORKFLOW_BYTES
from evalledger_schemas.api import Audience, Claimed, ClaimRequest, EarlierImport, Enrolment, Lease, LeaseId, Receipts
from evalledger_schemas.base import Digest, RunId, Team

unguarded = APIRouter(prefix="/ingest/v1")
router = APIRouter(prefix="/ingest/v1", route_class=HostRoute)
appending = APIRouter(prefix="/ingest/v1", route_class=AppendRoute)


async def _host(request: Request) -> HostSession:
    host: HostSession = request.state.host
    return host


Host = Annotated[HostSession, Depends(_host)]


@unguarded.get("/audience")
def audience(team: Team, request: Request) -> Audience:
    return Audience(audience=audience_of(service_of(request).ledger, team))


@router.get("/enrolment")
def enrolment(host: Host) -> Enrolment:
    return Enrolment(scope=host.scope())


@appending.post("/events", openapi_extra={BODY_LIMIT: MAX_BATCH_BYTES})
async def append(request: Request) -> Response:
    host = await _host(request)
    if not (body := await request.body()):
        raise RefusedError("malformed", "the batch has no event", 1)
    # One line past the limit is enough for admission to refuse the batch.
    receipts = await run_in_threadpool(host.admit, body.removesuffix(b"\n").split(b"\n", MAX_BATCH_EVENTS))
    service_of(request).metrics.events.inc(len(receipts))
    return Response(Receipts.known(receipts=receipts).model_dump_json(), media_type="application/json")


@router.post("/workflows", status_code=204, openapi_extra={BODY_LIMIT: MAX_WORKFLOW_BYTES})
async def put_workflow(request: Request, host: Host) -> None:
    await run_in_threadpool(host.put_workflow, await request.body())


@router.post("/runs/{run}/content", status_code=204, openapi_extra=takes(archive.MEDIA_TYPE, "`files/<hex digest>`"))
def put_content(run: RunId, files: Archive, host: Host) -> None:
    host.put_archive(run, files)


@router.get("/imports/{import_key}")
def earlier_import(import_key: Digest, host: Host) -> EarlierImport:
    return EarlierImport(run=host.earlier_import(import_key))


@router.post("/claims")
def claim(asked: ClaimRequest, host: Host) -> Claimed:
    return Claimed(claim=host.claim(asked))


@router.put("/runs/{run}/leases/{lease}")
def renew(run: RunId, lease: LeaseId, host: Host) -> Lease:
    return host.renew(run, lease)


@router.delete("/runs/{run}/leases/{lease}", status_code=204)
def release(run: RunId, lease: LeaseId, host: Host) -> None:
    host.release(run, lease)


@router.get("/runs/{run}/events")
def assigned_events(run: RunId, host: Host) -> Response:
    return download(host.events(run), "application/jsonl")


@router.get("/runs/{run}/suite")
def assigned_suite(run: RunId, host: Host) -> Response:
    return download(host.suite(run), archive.MEDIA_TYPE)


@router.get("/runs/{run}/content/{digest}")
def assigned_content(run: RunId, digest: Digest, host: Host) -> Response:
    return download(host.content(run, digest), "application/octet-stream")
