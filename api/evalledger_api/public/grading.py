"""Evaluators, and what they may call, capture and spend."""

from typing import Annotated

from fastapi import Query

from evalledger_api.public.guard import Client, Limit, client_router, cursor_of, needs
from evalledger_api.web.guard import ANY_JSON, BODY_LIMIT
from evalledger_kernel.permissions import ADMINISTER, MANAGE, SEE_CONTENT, SEE_RUNS
from evalledger_schemas.api import Page
from evalledger_schemas.evaluators import (
    MAX_IMPORT_BYTES,
    MAX_VERSION,
    Evaluator,
    EvaluatorFile,
    EvaluatorId,
    GradingPlan,
    ToolRules,
)
from evalledger_schemas.grading import (
    AllowanceChange,
    CaptureChange,
    Funds,
    FundsChange,
    Readiness,
    Reports,
    SavedEvaluator,
    SavedEvaluators,
    Settings,
)
from evalledger_schemas.passes import EvaluatorVersion

router = client_router("grading")


@router.get("/evaluators", openapi_extra=needs(SEE_RUNS))
def list_evaluators(
    client: Client, limit: Limit = 100, cursor: Annotated[str | None, cursor_of("[a-z0-9_./-]{1,71}")] = None
) -> Page[EvaluatorVersion]:
    """Every version of each, oldest first, without its configuration."""
    return client.evaluators.page(limit=limit, cursor=cursor)


@router.post("/evaluators", openapi_extra=needs(MANAGE) | {ANY_JSON: True})
def save_evaluator(evaluator: Evaluator, client: Client) -> SavedEvaluators:
    """Makes a new version, unless the latest is the same, and adds its tool or model to the execution identity."""
    return client.evaluators.save([evaluator])


@router.post("/evaluator-imports", openapi_extra=needs(MANAGE) | {ANY_JSON: True, BODY_LIMIT: MAX_IMPORT_BYTES})
def import_evaluators(file: EvaluatorFile, client: Client) -> SavedEvaluators:
    """Saves all of them, or none."""
    return client.evaluators.save(file.evaluators)


@router.get("/evaluators/{evaluator}", openapi_extra=needs(SEE_CONTENT))
def get_evaluator(
    evaluator: EvaluatorId, client: Client, version: Annotated[int | None, Query(ge=1, le=MAX_VERSION)] = None
) -> SavedEvaluator:
    """The latest version, unless one is given."""
    return client.evaluators.get(evaluator, version=version)


@router.get("/grading", openapi_extra=needs(SEE_RUNS))
def get_grading_settings(client: Client) -> Settings:
    """The registered tools and models, the allowance, the execution identity and capture."""
    return client.grading.settings()


@router.get("/grading/reports", openapi_extra=needs(SEE_RUNS))
def list_reports(client: Client) -> Reports:
    """What hosts last found at each connector: whether it answered, and its tools' schemas."""
    return client.grading.reports()


@router.post("/grading/allowance", openapi_extra=needs(ADMINISTER))
def change_allowance(change: AllowanceChange, client: Client) -> Settings:
    return client.grading.change_allowance(change)


@router.put("/grading/capture", openapi_extra=needs(ADMINISTER))
def set_capture(change: CaptureChange, client: Client) -> Settings:
    return client.grading.set_capture(change)


@router.get("/grading/rules", openapi_extra=needs(SEE_CONTENT))
def get_tool_rules(client: Client) -> ToolRules:
    return client.grading.rules()


@router.put("/grading/rules", openapi_extra=needs(ADMINISTER) | {ANY_JSON: True})
def set_tool_rules(rules: ToolRules, client: Client) -> Settings:
    """Replaces them all."""
    return client.grading.set_rules(rules)


@router.get("/grading/funds", openapi_extra=needs(SEE_RUNS))
def get_funds(client: Client) -> Funds:
    return client.grading.funds()


@router.put("/grading/funds", openapi_extra=needs(ADMINISTER))
def set_funds(change: FundsChange, client: Client) -> Funds:
    return client.grading.set_funds(change)


@router.post("/grading/readiness", openapi_extra=needs(SEE_RUNS))
def check_readiness(plan: GradingPlan, client: Client) -> Readiness:
    """It changes nothing, and spends nothing."""
    return client.grading.readiness(plan)
