"""Declares the operations on grading passes, their executions and evidence, later decisions, and cost."""

from typing import Annotated

from pydantic import Field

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
from evalledger_schemas.operations.declaration import ApiGroup, Json, ObjectKind, operation
from evalledger_schemas.operations.parameters import (
    MAX_POLICY_BYTES,
    ExecutionCursor,
    IdempotencyKey,
    IdPrefix,
    Limit,
    NumberCursor,
    RowIndex,
    RunReference,
)
from evalledger_schemas.permissions import ADMINISTER, EXECUTE, SEE_CONTENT, SEE_RUNS, SELECT
from evalledger_schemas.policy import Policy

_EXECUTION_PATH = "/api/v1/passes/{pass_id}/executions/{row}/{evaluator}"

ExecutionEvaluator = Annotated[EvaluatorId, ObjectKind("execution")]
WithPassing = Annotated[bool, Field(description="False leaves out those whose score passes.")]


class PassesApi(ApiGroup):
    """Asks for grading passes, and reads them. A read takes an id or a unique prefix; a change takes the whole id."""

    @operation("list_passes", "GET", "/api/v1/runs/{run}/passes", needs=SEE_RUNS)
    def page(self, run: RunReference, *, limit: Limit = 100, cursor: NumberCursor = None) -> Page[PassView]:
        """Lists a run's grading passes and samples, newest first."""

    @operation("request_pass", "POST", "/api/v1/runs/{run}/passes", needs=EXECUTE, status=202)
    def request(self, run: RunId, asked: PassRequest | Json, *, idempotency_key: IdempotencyKey = None) -> PassView:
        """Queues a grading pass over a sealed run.

        A plan with a validator, or one that reads evidence, also needs the permissions to see evidence.
        """

    @operation("request_sample", "POST", "/api/v1/runs/{run}/samples", needs=EXECUTE, status=202)
    def sample(self, run: RunId, asked: SampleRequest | Json, *, idempotency_key: IdempotencyKey = None) -> PassView:
        """Queues a trial of a plan on chosen rows. It is paid for, is never retried, and gives the run no score."""

    @operation("get_pass", "GET", "/api/v1/passes/{pass_id}", needs=SEE_RUNS)
    def get(self, pass_id: IdPrefix) -> PassView:
        """Returns a grading pass, with its counts and its cost."""

    @operation("cancel_pass", "POST", "/api/v1/passes/{pass_id}/cancel", needs=EXECUTE, status=202)
    def cancel(self, pass_id: WorkId) -> PassView:
        """Asks a grading pass to stop once the calls that it has begun have been answered."""

    @operation("select_pass", "POST", "/api/v1/passes/{pass_id}/select", needs=SELECT)
    def select(self, pass_id: WorkId) -> PassView:
        """Makes this the grading pass that later decisions of its run read."""

    @operation("adjust_cost", "POST", "/api/v1/passes/{pass_id}/adjustments", needs=ADMINISTER)
    def adjust(self, pass_id: WorkId, asked: Adjustment | Json) -> ExecutionView:
        """Replaces the cost of one call of a grading pass that has ended."""

    @operation("list_executions", "GET", "/api/v1/passes/{pass_id}/executions", needs=SEE_RUNS)
    def executions(
        self, pass_id: IdPrefix, *, passed: WithPassing = True, limit: Limit = 100, cursor: ExecutionCursor = None
    ) -> Page[ExecutionView]:
        """Lists the executions that have begun, by row. An execution is one evaluator's grading of one row."""

    @operation("get_execution", "GET", _EXECUTION_PATH, needs=SEE_RUNS)
    def execution(self, pass_id: IdPrefix, row: RowIndex, evaluator: ExecutionEvaluator) -> ExecutionView:
        """Returns the state, score and calls of one evaluator's grading of one row."""


class EvidenceApi(ApiGroup):
    """Shows what an execution concluded, and from what."""

    @operation("inspect_execution", "GET", _EXECUTION_PATH + "/evidence", needs=SEE_CONTENT)
    def of_execution(self, pass_id: IdPrefix, row: RowIndex, evaluator: ExecutionEvaluator) -> Inspection:
        """Returns an execution's result and the evidence that it read.

        For a validator, or any evaluator that reads evidence, it also needs both observability permissions.
        """

    @operation("inspect_measurement", "GET", "/api/v1/runs/{run}/rows/{row}/evidence", needs=SEE_CONTENT)
    def of_measurement(self, run: RunReference, row: RowIndex, score: Name) -> Inspection:
        """Returns the result and evidence behind one score of the run's selected grading pass.

        For a validator, or any evaluator that reads evidence, it also needs both observability permissions.
        """


class DecisionsApi(ApiGroup):
    """Asks for a sealed run to be decided again, and reads what was decided."""

    @operation("list_decisions", "GET", "/api/v1/runs/{run}/decisions", needs=SEE_RUNS)
    def page(self, run: RunReference, *, limit: Limit = 100, cursor: NumberCursor = None) -> Page[DecisionView]:
        """Lists the decisions that came after the run's own, newest first."""

    @operation(
        "request_decision",
        "POST",
        "/api/v1/runs/{run}/decisions",
        needs=EXECUTE,
        status=202,
        any_json=True,
        max_body_bytes=MAX_POLICY_BYTES,
    )
    def request(
        self, run: RunId, asked: DecisionRequest | Json, *, idempotency_key: IdempotencyKey = None
    ) -> DecisionView:
        """Asks a worker to decide a sealed run again, over its selected grading pass. No measurement changes."""

    @operation("get_decision", "GET", "/api/v1/decisions/{decision}", needs=SEE_RUNS)
    def get(self, decision: IdPrefix) -> DecisionView:
        """Returns a later decision by its id or a prefix of that, or a run's own decision by the run's whole id."""

    @operation(
        "get_decision_policy", "GET", "/api/v1/decisions/{decision}/policy", needs=SEE_CONTENT, omit_defaults="response"
    )
    def policy(self, decision: IdPrefix) -> Policy:
        """Returns the policy that a decision was made under."""


class RecentCost(CostView):
    """What a team has spent lately."""

    since: str = Field(description="The first day that it covers.")
    unpriced_runs: int = Field(description="The runs with work in those days whose cost is not wholly known.")


class CostsApi(ApiGroup):
    """Reads what was spent."""

    @operation("get_run_cost", "GET", "/api/v1/runs/{run}/cost", needs=SEE_RUNS)
    def of_run(self, run: RunReference) -> RunCost:
        """Returns what a run and all of its grading passes have cost."""

    @operation("get_recent_cost", "GET", "/api/v1/costs", needs=SEE_RUNS)
    def recent(self, *, days: Annotated[int, Field(ge=1, le=366)] = 7) -> RecentCost:
        """Returns what the team spent in the last days, by day in UTC and by kind of work."""
