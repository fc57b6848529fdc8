"""Declares the operations that read runs and ask for them."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import Accepted, LogEntry, Page, RowView, RunRequest
from evalledger_schemas.base import MAX_SAFE_INTEGER, Code, Digest, KeyId, Name, Origin, RunId, Verdict, WorkId
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.operations.declaration import ApiGroup, ObjectKind, operation
from evalledger_schemas.operations.parameters import (
    EventCursor,
    IdempotencyKey,
    Limit,
    NumberCursor,
    RowCursor,
    RowIndex,
    RunReference,
)
from evalledger_schemas.permissions import ERASE, EXECUTE, READ_LOG, SEE_CONTENT, SEE_RUNS
from evalledger_schemas.source import Source
from evalledger_schemas.views import RunView
from evalledger_schemas.workflow import WorkflowVersion

Position = Annotated[
    int | None,
    Field(ge=0, le=MAX_SAFE_INTEGER, description="Wait only for this position of the log, and not for its end."),
]
AttemptNumber = Annotated[
    int | None, Field(ge=1, le=MAX_SAFE_INTEGER, description="The attempt, from 1. By default, the last.")
]
NamePart = Annotated[
    str | None, Field(max_length=128, pattern=r"^[^\x00]*$", description="Any part of the name, in any letter case.")
]
CommitPrefix = Annotated[
    str | None, Field(pattern=r"^[0-9a-fA-F]{4,64}$", description="A commit's id, or at least its first 4 characters.")
]
RunIdPrefix = Annotated[
    str | None, Field(pattern=r"^[0-9a-fA-F]{1,32}$", description="A run's id, or the start of it.")
]
SearchText = Annotated[
    str | None,
    Field(max_length=128, pattern=r"^[^\x00]*$", description="A part of the name, or the start of the id or commit."),
]
When = Annotated[
    str | None,
    Field(max_length=64, description="Such as 2026-03-01, 2026-03-01T14:30Z, yesterday or 7d. It is itself included."),
]
WithPassed = Annotated[bool, Field(description="False leaves out the rows that passed with no failed score.")]
GradedBy = Annotated[
    WorkId | None, Field(description="A grading pass. Its scores are added to each row, and count towards the order.")
]
CaseName = Annotated[str | None, Field(min_length=1, max_length=4_096, description="Only this case, by name or key.")]
VariantKey = Annotated[Digest | None, Field(description="Only this variant, by the `key` of its totals.")]
CategoryKey = Annotated[
    str | None, Field(pattern="^([0-9a-f]{16}|none)$", description="Only this category, by the `key` of its totals.")
]


class RunsApi(ApiGroup):
    """Reads runs, and asks for them. A read takes an id, a unique prefix or `latest`; a change takes the whole id."""

    @operation("list_runs", "GET", "/api/v1/runs", needs=SEE_RUNS)
    def page(
        self,
        *,
        limit: Limit = 100,
        cursor: NumberCursor = None,
        position: Position = None,
        name: NamePart = None,
        verdict: Verdict | None = None,
        gate: Annotated[Name | None, Field(description="The name of the policy of the run's latest decision.")] = None,
        branch: Name | None = None,
        commit: CommitPrefix = None,
        since: When = None,
        until: When = None,
        id: RunIdPrefix = None,
        search: SearchText = None,
        reason: Annotated[Code | None, Field(description="The code of a reason for the current verdict.")] = None,
        host: Annotated[KeyId | None, Field(description="A key that signed the run, or any later work on it.")] = None,
        origin: Origin | None = None,
        managed: bool | None = None,
        sealed: bool | None = None,
        erased: bool | None = None,
        unpriced_since: Annotated[
            str | None,
            Field(max_length=64, description="The run has work of unknown cost from this day or a later one."),
        ] = None,
        preceding: Annotated[RunId | None, Field(description="The run has this run's name, and is older.")] = None,
    ) -> Page[RunView]:
        """Lists runs, newest first. A run must match every filter that is given."""

    @operation("request_run", "POST", "/api/v1/runs", needs=EXECUTE, status=202, body=RunRequest)
    def request(
        self,
        workflow: str,
        name: str,
        *,
        subject_name: str | None = None,
        idempotency_key: IdempotencyKey = None,
        baseline: str | None = None,
        plan: GradingPlan | None = None,
        source: Source | None = None,
    ) -> Accepted:
        """Queues a run of an uploaded workflow version for a worker. A `plan` takes the place of the workflow's own."""

    @operation("get_run", "GET", "/api/v1/runs/{run}", needs=SEE_RUNS)
    def get(self, run: RunReference, *, position: Position = None) -> RunView:
        """Returns a run, with its counts, its cost and its current verdict."""

    @operation("follow_run", "GET", "/api/v1/runs/{run}/progress", needs=SEE_RUNS, media_type="text/event-stream")
    def follow(self, run: RunReference) -> Iterator[RunView]:
        """Gives the run now and after each change, until it has closed and awaits no decision.

        Over HTTP these are server-sent events named `run`. The SDK connects again if the server restarts.
        """

    def rows(
        self,
        run: str,
        *,
        passed: bool = True,
        answers: bool = False,
        limit: int = 100,
        cursor: str | None = None,
        graded_by: str | None = None,
        case: str | None = None,
        variant: str | None = None,
        category: str | None = None,
    ) -> Page[RowView]:
        """Lists a run's rows, worst first, with their answers if `answers` is true.

        `passed=False` leaves out the rows that passed with no failed score. `graded_by` is the id of a grading pass
        whose scores count too. `case` is a case's name or key, and `variant` and `category` are keys from
        `breakdowns.totals`.
        """
        list_page = self.rows_with_answers if answers else self.rows_without_answers
        return list_page(
            run,
            passed=passed,
            limit=limit,
            cursor=cursor,
            graded_by=graded_by,
            case=case,
            variant=variant,
            category=category,
        )

    @operation("list_rows", "GET", "/api/v1/runs/{run}/rows", needs=SEE_RUNS)
    def rows_without_answers(
        self,
        run: RunReference,
        *,
        passed: WithPassed = True,
        limit: Limit = 100,
        cursor: RowCursor = None,
        graded_by: GradedBy = None,
        case: CaseName = None,
        variant: VariantKey = None,
        category: CategoryKey = None,
    ) -> Page[RowView]:
        """Lists a run's signed measurements, worst first, without their answers."""

    @operation("list_answers", "GET", "/api/v1/runs/{run}/answers", needs=SEE_CONTENT)
    def rows_with_answers(
        self,
        run: RunReference,
        *,
        passed: WithPassed = True,
        limit: Limit = 100,
        cursor: RowCursor = None,
        graded_by: GradedBy = None,
        case: CaseName = None,
        variant: VariantKey = None,
        category: CategoryKey = None,
    ) -> Page[RowView]:
        """Lists a run's rows with their answers, worst first. A page ends early once its answers exceed 8 MiB."""

    @operation("get_answer", "GET", "/api/v1/runs/{run}/answers/{row}", needs=SEE_CONTENT)
    def answer(self, run: RunReference, index: Annotated[RowIndex, Field(alias="row")]) -> RowView:
        """Returns one row with its answer, and the traces that are tied to it."""

    @operation("list_artifacts", "GET", "/api/v1/runs/{run}/artifacts", needs=SEE_RUNS)
    def artifacts(
        self, run: RunReference, *, limit: Limit = 100, cursor: NumberCursor = None
    ) -> Page[ArtifactCommitted]:
        """Lists the digests of a run's native results, logs and package lists."""

    @operation(
        "get_artifact",
        "GET",
        "/api/v1/runs/{run}/artifacts/{digest}",
        needs=SEE_CONTENT,
        media_type="application/octet-stream",
    )
    def artifact(self, run: RunReference, digest: Annotated[Digest, ObjectKind("artifact")]) -> Iterator[bytes]:
        """Downloads one of a run's artifacts."""

    @operation("get_run_log", "GET", "/api/v1/runs/{run}/log", needs=SEE_CONTENT, media_type="application/octet-stream")
    def log(self, run: RunReference, *, attempt: AttemptNumber = None) -> Iterator[bytes]:
        """Downloads what the framework printed in one attempt of a run. It is stored once that attempt has ended."""

    @operation("list_run_events", "GET", "/api/v1/runs/{run}/events", needs=(*SEE_RUNS, *READ_LOG))
    def events(self, run: RunReference, *, limit: Limit = 100, cursor: EventCursor = None) -> Page[LogEntry]:
        """Lists a run's signed events, including the control plane's, each with its index in the log."""

    @operation("cancel_run", "POST", "/api/v1/runs/{run}/cancel", needs=EXECUTE, status=202)
    def cancel(self, run: RunId) -> Accepted:
        """Asks a run to stop."""

    @operation("retry_run", "POST", "/api/v1/runs/{run}/retry", needs=EXECUTE, status=202)
    def retry(self, run: RunId, *, idempotency_key: IdempotencyKey = None) -> Accepted:
        """Queues a child of a closed run, which runs the same workflow version for fresh outputs."""

    @operation("erase_run", "POST", "/api/v1/runs/{run}/erase", needs=ERASE)
    def erase(self, run: RunId) -> Accepted:
        """Destroys all of a closed run's content. Its events and its verdict stay."""

    @operation("get_workflow", "GET", "/api/v1/workflows/{digest}", needs=SEE_CONTENT, omit_defaults="response")
    def workflow(self, digest: Annotated[Digest, ObjectKind("workflow")]) -> WorkflowVersion:
        """Returns a stored workflow version."""
