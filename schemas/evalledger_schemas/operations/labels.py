"""Declares the operations on people's labels, and on posted scores."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import Page, RowView
from evalledger_schemas.base import Name, RunId, TraceId
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.operations.declaration import ApiGroup, Json, operation
from evalledger_schemas.operations.parameters import (
    IdempotencyKey,
    Limit,
    NameCursor,
    NumberCursor,
    RowCursor,
    RunReference,
)
from evalledger_schemas.permissions import LABEL, MANAGE, POST_SCORES, SEE_CONTENT, SEE_RUNS, SEE_SPANS
from evalledger_schemas.releases import LabelView, NewLabel, NewScore, ScoreView


class LabelsApi(ApiGroup):
    """Records and reads the labels that people give to answers."""

    @operation("list_score_definitions", "GET", "/api/v1/score-definitions", needs=SEE_RUNS)
    def definitions(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[ScoreDefinition]:
        """Lists the scores that the team has defined for labels."""

    @operation("define_score", "POST", "/api/v1/score-definitions", needs=MANAGE, any_json=True)
    def define(self, score: ScoreDefinition | Json) -> ScoreDefinition:
        """Defines a score for labels, in place of any with the same name. Earlier labels keep their definition."""

    @operation("list_review_queue", "GET", "/api/v1/runs/{run}/queue", needs=SEE_CONTENT)
    def queue(
        self, run: RunReference, *, score: Name = "outcome", limit: Limit = 100, cursor: RowCursor = None
    ) -> Page[RowView]:
        """Lists the answers that nobody has labelled with this score, worst first."""

    @operation("list_labels", "GET", "/api/v1/runs/{run}/labels", needs=SEE_CONTENT)
    def page(self, run: RunReference, *, limit: Limit = 100, cursor: NumberCursor = None) -> Page[LabelView]:
        """Lists a run's labels, oldest first, including those that were replaced."""

    @operation("add_label", "POST", "/api/v1/runs/{run}/labels", needs=LABEL, status=201, any_json=True)
    def add(self, run: RunId, label: NewLabel | Json) -> LabelView:
        """Labels one answer. Only a person may, and it replaces that person's earlier label."""


class ScoresApi(ApiGroup):
    """Takes scores from other programs: telemetry, which never reaches a gate, and people's labels."""

    @operation(
        "post_score", "POST", "/api/v2/scores", needs=(), needs_any=(*POST_SCORES, *LABEL), status=201, any_json=True
    )
    def post(self, score: NewScore | Json, *, idempotency_key: IdempotencyKey = None) -> ScoreView:
        """Records telemetry, which needs `scores.write`, or a human label, which needs `evaluation.review`.

        An automated score of a run's row is refused.
        """

    @operation("list_scores", "GET", "/api/v2/scores", needs=SEE_SPANS)
    def page(
        self,
        *,
        trace: Annotated[TraceId | None, Field(alias="traceId")] = None,
        conversation: Annotated[Name | None, Field(alias="conversationId")] = None,
        limit: Limit = 100,
        cursor: NameCursor = None,
    ) -> Page[ScoreView]:
        """Lists the telemetry of a trace or a conversation. Its comments need `observability.content.read`."""
