"""People's labels, and posted scores."""

from typing import Annotated

from fastapi import Query

from evalledger_api.public.guard import (
    ANY_PERMISSION,
    Client,
    IdempotencyKey,
    Limit,
    NameCursor,
    NumberCursor,
    Reference,
    RowCursor,
    client_router,
    needs,
)
from evalledger_api.web.guard import ANY_JSON
from evalledger_kernel.permissions import LABEL, MANAGE, POST_SCORES, SEE_CONTENT, SEE_RUNS, SEE_SPANS
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.base import Name, RunId, TraceId
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.releases import LabelView, NewLabel, NewScore, ScoreView

router = client_router("labels")
scores = client_router("labels", "/api/v2")


@router.get("/score-definitions", openapi_extra=needs(SEE_RUNS))
def list_score_definitions(client: Client, limit: Limit = 100, cursor: NameCursor = None) -> Page[ScoreDefinition]:
    return client.labels.definitions(limit=limit, cursor=cursor)


@router.post("/score-definitions", openapi_extra=needs(MANAGE) | {ANY_JSON: True})
def define_score(score: ScoreDefinition, client: Client) -> ScoreDefinition:
    """For labels. It replaces any of the same name."""
    return client.labels.define(score)


@router.get("/runs/{run}/queue", openapi_extra=needs(SEE_CONTENT))
def list_review_queue(
    run: Reference, client: Client, score: Name = "outcome", limit: Limit = 100, cursor: RowCursor = None
) -> Page[RowView]:
    """The answers that nobody has given this score, worst first."""
    return client.labels.queue(run, score=score, limit=limit, cursor=cursor)


@router.get("/runs/{run}/labels", openapi_extra=needs(SEE_CONTENT))
def list_labels(run: Reference, client: Client, limit: Limit = 100, cursor: NumberCursor = None) -> Page[LabelView]:
    """Oldest first, those that were replaced among them."""
    return client.labels.page(run, limit=limit, cursor=cursor)


@router.post("/runs/{run}/labels", status_code=201, openapi_extra=needs(LABEL) | {ANY_JSON: True})
def add_label(run: RunId, label: NewLabel, client: Client) -> LabelView:
    """Only a person can. It replaces their own earlier one."""
    return client.labels.add(run, label)


@scores.post(
    "/scores", status_code=201, openapi_extra=needs(()) | {ANY_JSON: True, ANY_PERMISSION: [*POST_SCORES, *LABEL]}
)
def post_score(score: NewScore, client: Client, key: IdempotencyKey = None) -> ScoreView:
    """Telemetry takes `scores.write`, and a human label `evaluation.review`. An automated score is refused."""
    return client.scores.post(score, idempotency_key=key)


@scores.get("/scores", openapi_extra=needs(SEE_SPANS))
def list_scores(
    client: Client,
    trace: Annotated[TraceId | None, Query(alias="traceId")] = None,
    conversation: Annotated[Name | None, Query(alias="conversationId")] = None,
    limit: Limit = 100,
    cursor: NameCursor = None,
) -> Page[ScoreView]:
    """Telemetry. Its comments take `observability.content.read`."""
    return client.scores.page(trace=trace, conversation=conversation, limit=limit, cursor=cursor)
