"""Breaks a run's results down by variant, category and case."""

from collections.abc import Iterable, Iterator

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import RunsHandler, with_answers
from evalledger_kernel.paging import page_of
from evalledger_kernel.tags import CATEGORY_TAG, tag_name
from evalledger_projections import grid, rows, totals
from evalledger_schemas.api import Page
from evalledger_schemas.operations.breakdowns import (
    GRID_VARIANTS,
    BreakdownsApi,
    Grid,
    GridCase,
    Grouping,
    GroupTotals,
)
from evalledger_schemas.permissions import SEE_CONTENT
from evalledger_schemas.rows import Row, SavedAnswer
from evalledger_schemas.views import RunView


class BreakdownsHandler(Handler):
    group = BreakdownsApi

    def _answers(self, view: RunView, wanted: Iterable[Row]) -> Iterator[tuple[int, SavedAnswer]]:
        """Yields those of the rows' answers that the caller can read, by index, holding only a page of them at once."""
        unread = list(wanted) if self._may(SEE_CONTENT) and not view.erased else []
        while unread:
            read = with_answers(self._caller, view.run_id, unread)
            yield from ((one.row.index, one.answer) for one in read if one.answer)
            unread = unread[len(read) :]

    def _totals(
        self, view: RunView, by: Grouping, graded_by: str | None, limit: int, cursor: str | None
    ) -> Page[GroupTotals]:
        offset = int(cursor or 0)
        found = self._query(totals.of_run, view.run_id, graded_by, by, offset, limit + 1)
        first_rows = self._query(rows.by_index, view.run_id, [one.row for one in found[:limit]])
        labels = {}
        for index, answer in self._answers(view, first_rows.values()):
            for key in (one.key for one in found if one.row == index):
                labels[key] = answer.variant if by == "variant" else tag_name(answer, CATEGORY_TAG, key)
        labelled = (one.model_copy(update={"label": labels.get(one.key) or None}) for one in found)
        return page_of([(str(number), one) for number, one in enumerate(labelled, offset + 1)], limit)

    def totals(
        self, run: str, *, by: Grouping, graded_by: str | None, limit: int, cursor: str | None
    ) -> Page[GroupTotals]:
        view = self._run(run)
        if graded_by:
            RunsHandler(self._caller).grading_pass(view.run_id, graded_by)
        return self._totals(view, by, graded_by, limit, cursor)

    def grid(
        self,
        run: str,
        *,
        passed: bool,
        category: str | None,
        graded_by: str | None,
        limit: int,
        cursor: str | None,
        variant_cursor: str | None,
    ) -> Grid:
        view, offset = self._run(run), int(cursor or 0)
        stages = len(RunsHandler(self._caller).grading_pass(view.run_id, graded_by).plan.stages) if graded_by else 0
        variants = self._totals(view, "variant", graded_by, GRID_VARIANTS, variant_cursor)
        wanted = grid.GridRows(view.run_id, category, graded_by, stages)
        found = self._query(grid.lines, wanted, [one.key for one in variants.items], passed, offset, limit + 1)
        lines = found[:limit]
        first_rows = self._query(rows.by_index, view.run_id, [line.row for line in lines])
        labels = {index: answer.label for index, answer in self._answers(view, first_rows.values())}
        cases = [
            GridCase(case=first_rows[line.row].case, label=labels.get(line.row), row=line.row, cells=line.cells)
            for line in lines
        ]
        return Grid(items=cases, next=str(offset + limit) if len(found) > limit else None, variants=variants)
