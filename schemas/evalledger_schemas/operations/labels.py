"""Declares the operations on people's labels, and on posted scores."""

from typing import Annotated, Literal

from pydantic import Field

from evalledger_schemas.api import Page, RowView
from evalledger_schemas.base import Document, Name, RunId, TraceId
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.operations.declaration import ApiGroup, Json, operation
from evalledger_schemas.operations.parameters import (
    IdempotencyKey,
    Limit,
    NameCursor,
    NumberCursor,
    RowIndex,
    RunReference,
)
from evalledger_schemas.permissions import LABEL, MANAGE, POST_SCORES, SEE_CONTENT, SEE_RUNS, SEE_SPANS
from evalledger_schemas.releases import LabelView, NewLabel, NewScore, ScoreView

QueueCursor = Annotated[str | None, Field(pattern=r"^[01]\.[0-9]{1,16}$", description="The `next` of the page before.")]
UnlabelledBy = Annotated[
    Literal["anyone", "me"],
    Field(description="With `me`, answers that only other people have labelled are listed too."),
]


class LabelQuota(Document):
    """How many labels a `review` rule needs in one set of cases, and how many those have now."""

    cases: str | None = Field(description="The rule's slice or group, in words. Null for the whole run.")
    labelled: int
    needed: int

    @property
    def remaining(self) -> int:
        return max(0, self.needed - self.labelled)


class ScoreProgress(Document):
    """How far a run's answers have been labelled with one score."""

    name: str
    definition: ScoreDefinition | None = Field(description="Null if the policy names a score that nobody has defined.")
    labelled: int = Field(description="The answers that have a label.")
    quotas: list[LabelQuota]

    @property
    def unmet(self) -> list[LabelQuota]:
        return [quota for quota in self.quotas if quota.remaining]


class ReviewProgress(Document):
    """How far a run has been labelled, beside what the policy of its latest decision needs."""

    rows: int
    scores: list[ScoreProgress] = Field(description="Each score that a label can give, or that the policy asks for.")
    reads_labels: bool = Field(description="Whether the policy reads labels.")
    has_unread_labels: bool = Field(description="Whether it does, and labels have come since the latest decision.")

    @property
    def awaited(self) -> list[ScoreProgress]:
        """The scores of which the gate needs more labels."""
        return [score for score in self.scores if score.unmet]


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
        self,
        run: RunReference,
        *,
        score: Name = "outcome",
        unlabelled_by: UnlabelledBy = "anyone",
        limit: Limit = 100,
        cursor: QueueCursor = None,
    ) -> Page[RowView]:
        """Lists the answers that nobody has labelled with this score, worst first.

        While the gate needs labels of a slice, the answers in that slice come before the others.
        """

    @operation("get_review_progress", "GET", "/api/v1/runs/{run}/review", needs=SEE_CONTENT)
    def progress(self, run: RunReference) -> ReviewProgress:
        """Says how many answers have a label of each score, and how many the run's gate needs."""

    @operation("list_labels", "GET", "/api/v1/runs/{run}/labels", needs=SEE_CONTENT)
    def page(
        self,
        run: RunReference,
        *,
        score: Name | None = None,
        row: RowIndex | None = None,
        newest_first: bool = False,
        limit: Limit = 100,
        cursor: NumberCursor = None,
    ) -> Page[LabelView]:
        """Lists a run's labels, or those of one score or row, oldest first. It includes those that were replaced."""

    @operation("add_label", "POST", "/api/v1/runs/{run}/labels", needs=LABEL, status=201, any_json=True)
    def add(self, run: RunId, label: NewLabel | Json, *, idempotency_key: IdempotencyKey = None) -> LabelView:
        """Labels one answer. Only a person may, and it replaces that person's earlier label.

        If that earlier label says just the same, it is returned and nothing is recorded.
        """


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
