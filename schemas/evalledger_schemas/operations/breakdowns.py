"""Declares the operations that break a run's results down by variant, category and case."""

from typing import Annotated, Literal

from pydantic import Field

from evalledger_schemas.api import Page
from evalledger_schemas.base import Document
from evalledger_schemas.operations.declaration import ApiGroup, operation
from evalledger_schemas.operations.parameters import Limit, NumberCursor, RunReference
from evalledger_schemas.operations.runs import CategoryKey, GradedBy
from evalledger_schemas.permissions import SEE_RUNS

GRID_VARIANTS = 12
MAX_GRID_CASES = 200

Grouping = Literal["variant", "category"]


class OutcomeCounts(Document):
    """How some rows came out, by their own outcomes and any graded scores together."""

    passed: int = 0
    failed: int = 0
    errored: int = 0
    unscored: int = 0
    with_failed_score: int = Field(default=0, description="Those of `passed` that failed a score of the suite's own.")

    @property
    def rows(self) -> int:
        return self.passed + self.failed + self.errored + self.unscored


class GroupTotals(Document):
    """How the rows of one variant or one category came out."""

    key: str = Field(
        description="A variant's digest, or a category's fingerprint. The rows that have no category are under `none`,"
        " and those that may have one which was not signed are under 16 zeros."
    )
    label: str | None = Field(description="Null if it has none, it was erased, or the caller may not read content.")
    row: int = Field(description="Its first row.")
    counts: OutcomeCounts


class GridCell(Document):
    """How one case came out in one variant, over all of its trials."""

    row: int = Field(description="Its first row.")
    counts: OutcomeCounts


class GridCase(Document):
    """One case, across variants."""

    case: str
    label: str | None = Field(description="Null if it was erased, or the caller may not read content.")
    row: int = Field(description="Its first row.")
    cells: dict[str, GridCell] = Field(description="By variant. One that has no row of this case is absent.")


class Grid(Page[GridCase]):
    """One page of cases, by one page of variants."""

    variants: Page[GroupTotals]


class BreakdownsApi(ApiGroup):
    """Breaks a run's results down. Labels are content, so they are null for a caller who may not read that."""

    @operation("list_totals", "GET", "/api/v1/runs/{run}/totals", needs=SEE_RUNS)
    def totals(
        self,
        run: RunReference,
        *,
        by: Grouping = "category",
        graded_by: GradedBy = None,
        limit: Limit = 100,
        cursor: NumberCursor = None,
    ) -> Page[GroupTotals]:
        """Lists the totals of each variant, in the suite's order, or of each category, the lowest pass rate first.

        A row's categories are the values of its tag `category`, and it counts in each of them.
        """

    @operation("get_grid", "GET", "/api/v1/runs/{run}/grid", needs=SEE_RUNS)
    def grid(
        self,
        run: RunReference,
        *,
        passed: Annotated[bool, Field(description="False leaves out the cases whose rows all passed.")] = True,
        category: CategoryKey = None,
        graded_by: GradedBy = None,
        limit: Annotated[int, Field(ge=1, le=MAX_GRID_CASES)] = 50,
        cursor: NumberCursor = None,
        variant_cursor: NumberCursor = None,
    ) -> Grid:
        """Lists a run's cases with their outcomes in each variant. Those with the most rows at fault come first.

        A page has up to 12 variants. Give `variants.next` as `variant_cursor` for the same cases in the next ones.
        """
