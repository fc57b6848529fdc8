"""Declares the operations that follow cases across runs."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import GradedScore, Page
from evalledger_schemas.base import Document
from evalledger_schemas.operations.declaration import ApiGroup, operation
from evalledger_schemas.operations.parameters import EventCursor, Limit, RowIndex, RunReference
from evalledger_schemas.permissions import SEE_RUNS
from evalledger_schemas.rows import Outcome, Row
from evalledger_schemas.source import Source

MAX_RUNS_COMPARED = 1_000

CaseReference = Annotated[str, Field(min_length=1, max_length=4_096, description="A case's name, or its key.")]
RunName = Annotated[str | None, Field(max_length=128, description="Only runs of this whole name, in any letter case.")]
RunCount = Annotated[int, Field(ge=1, le=MAX_RUNS_COMPARED, description="How many of the newest runs to look at.")]


class CaseNames(Document):
    """What a row's saved answer calls its case, its variant, and the scores that the row has by key."""

    label: str
    variant: str
    score_names: dict[str, str]


class CaseTrial(Document):
    """One trial of a case, in one variant of one run."""

    run_id: str
    run_name: str
    started_at: str
    source: Source | None
    tainted: bool = Field(description="Whether the run has an event of a revoked key, so that the row may be false.")
    erased: bool
    outcome: Outcome = Field(description="By the row's own outcome and its graded scores together.")
    row: Row
    graded: list[GradedScore] = Field(description="From the grading pass that the run's latest decision read.")
    names: CaseNames | None = Field(description="Null if the run is erased, or the caller may not read content.")


class RowReference(Document):
    """Where a row is."""

    run_id: str
    row: int


class FlakyCase(Document):
    """A case that both passed and failed in one variant, with the same subject, suite and grader."""

    case: str
    variant: str
    run_name: str
    passed: int = Field(description="The trials that passed, under the versions in which others failed.")
    failed: int
    last_passed: RowReference
    last_failed: RowReference
    names: CaseNames | None = Field(description="Null if those runs are erased, or the caller may not read content.")


class RunsLookedAt(Document):
    """What the newest runs can show of flakiness. Each is counted once."""

    repeated: int = Field(description="Runs whose subject and suite another of them has too.")
    single: int = Field(description="Runs whose subject and suite no other has. Only their own trials are compared.")
    unpinned: int = Field(description="Imports, and runs that pin no subject. Only their own trials are compared.")
    tainted: int = Field(description="These are left out.")
    has_older: bool = Field(description="Whether there are older runs, which were not looked at.")


class FlakyCases(Page[FlakyCase]):
    """One page of flaky cases, with the runs among which they were looked for."""

    runs: RunsLookedAt


class CasesApi(ApiGroup):
    """Follows cases across runs. Names are content, so they are null for a caller who may not read that."""

    @operation("list_case_history", "GET", "/api/v1/cases/history", needs=SEE_RUNS)
    def history(
        self, case: CaseReference, *, name: RunName = None, limit: Limit = 100, cursor: EventCursor = None
    ) -> Page[CaseTrial]:
        """Lists every trial of a case, the most recently recorded first."""

    @operation("list_row_history", "GET", "/api/v1/runs/{run}/rows/{row}/history", needs=SEE_RUNS)
    def history_of_row(
        self,
        run: RunReference,
        row: RowIndex,
        *,
        any_name: Annotated[bool, Field(description="Whether to look in runs of other names too.")] = False,
        limit: Limit = 100,
        cursor: EventCursor = None,
    ) -> Page[CaseTrial]:
        """Lists every trial of a row's case in the runs that have its run's name, the most recently recorded first."""

    @operation("list_flaky_cases", "GET", "/api/v1/cases/flaky", needs=SEE_RUNS)
    def flaky(
        self, *, name: RunName = None, runs: RunCount = 100, limit: Limit = 100, cursor: EventCursor = None
    ) -> FlakyCases:
        """Lists the cases that both passed and failed while subject and suite did not change, the flakiest first.

        Errored, unscored and cached trials count as neither.
        """
