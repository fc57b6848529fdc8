"""Passes, later decisions and capture."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from evalledger_api.internal.auth import HostRoute
from evalledger_api.internal.routes import Host
from evalledger_api.web.guard import BODY_LIMIT, download
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.grading.capture import MAX_DEPOSIT_BYTES
from evalledger_schemas.api import Page
from evalledger_schemas.base import MAX_SAFE_INTEGER, Digest, RunId, WorkId
from evalledger_schemas.evaluators import MAX_STAGES, Evaluator, GradingPlan
from evalledger_schemas.events import Stream as AnyStream
from evalledger_schemas.grading import (
    Deposited,
    GradedRow,
    HostSettings,
    Reports,
    Stages,
    Wanted,
    Withdrawn,
    WorkClaimed,
    WorkClaimRequest,
    WorkStanding,
)
from evalledger_schemas.releases import Inputs

router = APIRouter(prefix="/ingest/v1", route_class=HostRoute)

_WORK = "/work/{kind}/{work}"


async def _stream(kind: Literal["run", "pass", "decision"], work: WorkId) -> str:
    return f"{kind}/{work}"


async def _lines(request: Request) -> list[bytes]:
    return (await request.body()).splitlines()


Stream = Annotated[str, Depends(_stream)]
Lines = Annotated[list[bytes], Depends(_lines)]


@router.post("/work/claims")
def claim_work(asked: WorkClaimRequest, host: Host) -> WorkClaimed:
    return WorkClaimed(claim=host.claim_work(asked))


@router.post("/reports", status_code=204, openapi_extra={BODY_LIMIT: MAX_DEPOSIT_BYTES})
async def report(request: Request, host: Host) -> None:
    try:
        found = Reports.model_validate_json(await request.body())
    except ValidationError:
        raise RefusedError("malformed", "this is not a list of reports") from None
    await run_in_threadpool(host.report, found)


@router.get("/settings")
def grading_settings(host: Host) -> HostSettings:
    return host.grading.settings()


@router.post("/stages")
def stages(plan: GradingPlan, host: Host) -> Stages:
    return Stages(stages=host.grading.stages(plan))


@router.get(_WORK)
def standing(stream: Stream, host: Host) -> WorkStanding:
    return host.grading.standing(stream)


@router.get(_WORK + "/evaluators/{stage}")
def evaluator(stream: Stream, stage: Annotated[int, Path(ge=0, lt=MAX_STAGES)], host: Host) -> Evaluator:
    return host.grading.evaluator(stream, stage)


@router.get(_WORK + "/definitions/{digest}")
def definition(stream: Stream, digest: Digest, host: Host) -> Response:
    return Response(host.grading.definition(stream, digest), media_type="application/json")


@router.get(_WORK + "/events")
def work_events(stream: Stream, of: AnyStream, host: Host) -> Response:
    return download(host.grading.record(stream, of), "application/jsonl")


@router.get(_WORK + "/inputs")
def work_inputs(stream: Stream, host: Host, baseline: RunId | None = None) -> Inputs:
    return Inputs(heads=host.grading.inputs(stream, baseline))


@router.get(_WORK + "/rows")
def work_rows(stream: Stream, start: Annotated[int, Query(ge=0, le=MAX_SAFE_INTEGER)], host: Host) -> Page[GradedRow]:
    return host.grading.rows(stream, start)


@router.post(_WORK + "/evidence", openapi_extra={BODY_LIMIT: MAX_DEPOSIT_BYTES})
def keep(stream: Stream, documents: Lines, host: Host) -> Deposited:
    return Deposited(gone=host.grading.keep(stream, documents))


@router.post(_WORK + "/spans", openapi_extra={BODY_LIMIT: MAX_DEPOSIT_BYTES})
def deliver(stream: Stream, spans: Lines, host: Host) -> Deposited:
    return Deposited(gone=host.grading.deliver(stream, spans))


@router.post(_WORK + "/reads")
def withdraw(stream: Stream, wanted: Wanted, host: Host) -> Page[Withdrawn]:
    return Page(items=host.grading.withdraw(stream, wanted.digests), next=None)
