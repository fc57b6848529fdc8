"""Declares the operations on evaluators, and on what they may call, capture and spend."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from evalledger_schemas.agreement import EvaluatorAgreement
from evalledger_schemas.api import Page
from evalledger_schemas.base import Digest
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
    ConnectorReports,
    Funds,
    FundsChange,
    GradingSettings,
    Readiness,
    SavedEvaluator,
    SavedEvaluators,
)
from evalledger_schemas.operations.declaration import ApiGroup, Json, operation
from evalledger_schemas.operations.parameters import EvaluatorCursor, Limit
from evalledger_schemas.passes import EvaluatorVersion
from evalledger_schemas.permissions import ADMINISTER, MANAGE, SEE_CONTENT, SEE_RUNS

VersionNumber = Annotated[int | None, Field(ge=1, le=MAX_VERSION)]
GradedRun = Annotated[str | None, Field(max_length=64, description="The run that the plan is to grade.")]
GradedWorkflow = Annotated[Digest | None, Field(description="The workflow version whose next run it is to grade.")]
ExpectedVersion = Annotated[
    int | None,
    Field(
        ge=0,
        le=MAX_VERSION,
        description="The version that was edited, or 0 for a new evaluator. Unless it is the latest, a change is "
        "refused as `conflict`.",
    ),
]


class EvaluatorsApi(ApiGroup):
    """Reads and saves evaluators. A saved version never changes."""

    @operation("list_evaluators", "GET", "/api/v1/evaluators", needs=SEE_RUNS)
    def page(self, *, limit: Limit = 100, cursor: EvaluatorCursor = None) -> Page[EvaluatorVersion]:
        """Lists every version of each evaluator, oldest first, without its configuration."""

    @operation("get_evaluator", "GET", "/api/v1/evaluators/{evaluator}", needs=SEE_CONTENT)
    def get(self, evaluator: EvaluatorId, *, version: VersionNumber = None) -> SavedEvaluator:
        """Returns an evaluator with its configuration: the latest version, unless one is given."""

    @operation("get_evaluator_agreement", "GET", "/api/v1/evaluators/{evaluator}/agreement", needs=SEE_RUNS)
    def agreement(self, evaluator: EvaluatorId, *, version: VersionNumber = None) -> EvaluatorAgreement:
        """Returns how well an evaluator agrees with people's labels: the latest version, unless one is given."""

    def save(self, given: Sequence[Evaluator | Json]) -> SavedEvaluators:
        """Saves all of the evaluators, or none. One that equals its latest version keeps that version."""
        return self.save_file({"evaluators": list(given)})

    @operation("save_evaluator", "POST", "/api/v1/evaluators", needs=MANAGE, any_json=True)
    def save_one(self, evaluator: Evaluator | Json, *, expected_version: ExpectedVersion = None) -> SavedEvaluators:
        """Saves a new version, unless the latest is the same, and adds its tool or model to the execution identity."""

    @operation(
        "import_evaluators",
        "POST",
        "/api/v1/evaluator-imports",
        needs=MANAGE,
        any_json=True,
        max_body_bytes=MAX_IMPORT_BYTES,
        omit_defaults="request",
    )
    def save_file(self, file: EvaluatorFile | Json) -> SavedEvaluators:
        """Saves all the evaluators of a file, or none."""


class GradingApi(ApiGroup):
    """Reads and changes what evaluators may call, capture and spend."""

    @operation("get_grading_settings", "GET", "/api/v1/grading", needs=SEE_RUNS)
    def settings(self) -> GradingSettings:
        """Returns the registered tools and models, the allowance, the execution identity and what is captured."""

    @operation("list_reports", "GET", "/api/v1/grading/reports", needs=SEE_RUNS)
    def reports(self) -> ConnectorReports:
        """Lists what hosts last found at each connector: whether it answered, and its tools' schemas."""

    @operation("change_allowance", "POST", "/api/v1/grading/allowance", needs=ADMINISTER)
    def change_allowance(self, change: AllowanceChange | Json) -> GradingSettings:
        """Adds tools to those that evaluators may call, or withdraws them."""

    @operation("set_capture", "PUT", "/api/v1/grading/capture", needs=ADMINISTER)
    def set_capture(self, change: CaptureChange | Json) -> GradingSettings:
        """Sets how much of each call is captured, for the team or for evaluators' own calls."""

    @operation("get_tool_rules", "GET", "/api/v1/grading/rules", needs=SEE_CONTENT)
    def rules(self) -> ToolRules:
        """Returns the team's rules for calls to tools."""

    @operation("set_tool_rules", "PUT", "/api/v1/grading/rules", needs=ADMINISTER, any_json=True)
    def set_rules(self, rules: ToolRules | Json) -> GradingSettings:
        """Replaces all of the team's rules for calls to tools."""

    @operation("get_funds", "GET", "/api/v1/grading/funds", needs=SEE_RUNS)
    def funds(self) -> Funds:
        """Returns the limit on what grading may spend, and how much it has spent."""

    @operation("set_funds", "PUT", "/api/v1/grading/funds", needs=ADMINISTER)
    def set_funds(self, change: FundsChange | Json) -> Funds:
        """Sets the limit on what grading may spend."""

    @operation("check_readiness", "POST", "/api/v1/grading/readiness", needs=SEE_RUNS)
    def readiness(
        self, plan: GradingPlan | Json, *, run: GradedRun = None, workflow: GradedWorkflow = None
    ) -> Readiness:
        """Checks whether each evaluator of a plan could run now. It changes nothing, and spends nothing.

        Given a run or a workflow, it also checks that the evidence can exist, and that the gate will have its scores.
        """
