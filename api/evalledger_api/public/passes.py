"""Passes, their executions and evidence, later decisions, and cost."""

from typing import Annotated

from fastapi import Query

from evalledger_api.public.guard import (
    NUMBER,
    TAKES_A_POLICY,
    Client,
    IdempotencyKey,
    Limit,
    NumberCursor,
    Prefix,
    Reference,
    RowIndex,
    client_router,
    cursor_of,
    needs,
)
from evalledger_kernel.permissions import ADMINISTER, EXECUTE, SEE_CONTENT, SEE_RUNS, SELECT
from evalledger_schemas.api import Page
from evalledger_schemas.base import Name, RunId, WorkId
from evalledger_schemas.evaluators import EvaluatorId
from evalledger_schemas.grading import (
    Adjustment,
    CostView,
    DecisionRequest,
    DecisionView,
    ExecutionView,
    Inspection,
    PassRequest,
    PassView,
    RunCost,
    SampleRequest,
)
from evalledger_schemas.policy import Policy

router = client_router("passes")

ExecutionCursor = Annotated[str | None, cursor_of(rf"{NUMBER}\.[0-9]")]

_EXECUTION = "/passes/{pass_id}/executions/{row}/{evaluator}"


@router.get("/runs/{run}/passes", openapi_extra=needs(SEE_RUNS))
def list_passes(run: Reference, client: Client, limit: Limit = 100, cursor: NumberCursor = None) -> Page[PassView]:
    """Newest first, samples among them."""
    return client.passes.page(run, limit=limit, cursor=cursor)


@router.post("/runs/{run}/passes", status_code=202, openapi_extra=needs(EXECUTE))
def request_pass(run: RunId, asked: PassRequest, client: Client, key: IdempotencyKey = None) -> PassView:
    """Queues a pass over a sealed run. A validator, or any evidence, also takes the permissions to see evidence."""
    return client.passes.request(run, asked, idempotency_key=key)


@router.post("/runs/{run}/samples", status_code=202, openapi_extra=needs(EXECUTE))
def request_sample(run: RunId, asked: SampleRequest, client: Client, key: IdempotencyKey = None) -> PassView:
    """As a pass, over chosen rows. It is paid for, is never retried, and gives no score."""
    return client.passes.sample(run, asked, idempotency_key=key)


@router.get("/passes/{pass_id}", openapi_extra=needs(SEE_RUNS))
def get_pass(pass_id: Prefix, client: Client) -> PassView:
    return client.passes.get(pass_id)


@router.post("/passes/{pass_id}/cancel", status_code=202, openapi_extra=needs(EXECUTE))
def cancel_pass(pass_id: WorkId, client: Client) -> PassView:
    return client.passes.cancel(pass_id)


@router.post("/passes/{pass_id}/select", openapi_extra=needs(SELECT))
def select_pass(pass_id: WorkId, client: Client) -> PassView:
    """Later decisions of its run read this pass."""
    return client.passes.select(pass_id)


@router.post("/passes/{pass_id}/adjustments", openapi_extra=needs(ADMINISTER))
def adjust_cost(pass_id: WorkId, asked: Adjustment, client: Client) -> ExecutionView:
    """Replaces the cost of one call of a pass that has ended."""
    return client.passes.adjust(pass_id, asked)


@router.get("/passes/{pass_id}/executions", openapi_extra=needs(SEE_RUNS))
def list_executions(
    pass_id: Prefix,
    client: Client,
    passed: Annotated[bool, Query(description="False leaves out those whose score passes.")] = True,
    limit: Limit = 100,
    cursor: ExecutionCursor = None,
) -> Page[ExecutionView]:
    """Those that have begun, by row."""
    return client.passes.executions(pass_id, passed=passed, limit=limit, cursor=cursor)


@router.get(_EXECUTION, openapi_extra=needs(SEE_RUNS))
def get_execution(pass_id: Prefix, row: RowIndex, evaluator: EvaluatorId, client: Client) -> ExecutionView:
    return client.passes.execution(pass_id, row, evaluator)


@router.get(_EXECUTION + "/evidence", openapi_extra=needs(SEE_CONTENT))
def inspect_execution(pass_id: Prefix, row: RowIndex, evaluator: EvaluatorId, client: Client) -> Inspection:
    """For a validator, or whatever reads evidence, it also takes both observability permissions."""
    return client.evidence.of_execution(pass_id, row, evaluator)


@router.get("/runs/{run}/rows/{row}/evidence", openapi_extra=needs(SEE_CONTENT))
def inspect_measurement(run: Reference, row: RowIndex, score: Name, client: Client) -> Inspection:
    """The same, for a score of the run's selected pass."""
    return client.evidence.of_measurement(run, row, score)


@router.get("/runs/{run}/decisions", openapi_extra=needs(SEE_RUNS))
def list_decisions(
    run: Reference, client: Client, limit: Limit = 100, cursor: NumberCursor = None
) -> Page[DecisionView]:
    """Those that came after the run's own, newest first."""
    return client.decisions.page(run, limit=limit, cursor=cursor)


@router.post(
    "/runs/{run}/decisions",
    status_code=202,
    openapi_extra=needs(EXECUTE) | TAKES_A_POLICY,
)
def request_decision(run: RunId, asked: DecisionRequest, client: Client, key: IdempotencyKey = None) -> DecisionView:
    """Asks a worker to decide a sealed run again, over its selected pass. No measurement changes."""
    return client.decisions.request(run, asked, idempotency_key=key)


@router.get("/decisions/{decision}", openapi_extra=needs(SEE_RUNS))
def get_decision(decision: Prefix, client: Client) -> DecisionView:
    return client.decisions.get(decision)


@router.get("/decisions/{decision}/policy", openapi_extra=needs(SEE_CONTENT), response_model_exclude_defaults=True)
def get_decision_policy(decision: Prefix, client: Client) -> Policy:
    return client.decisions.policy(decision)


@router.get("/runs/{run}/cost", openapi_extra=needs(SEE_RUNS))
def get_run_cost(run: Reference, client: Client) -> RunCost:
    return client.costs.of_run(run)


@router.get("/costs", openapi_extra=needs(SEE_RUNS))
def get_recent_cost(client: Client, days: Annotated[int, Query(ge=1, le=366)] = 7) -> CostView:
    """By day, in UTC, and by kind of work."""
    return client.costs.recent(days=days)
