"""Rows with their answers, for a viewer who may read those."""

from collections.abc import Iterable
from typing import Any

from evalledger_api.console.viewer import Viewer
from evalledger_api.public import runs
from evalledger_schemas.api import Page, RowView


def rows_of(viewer: Viewer, run: str, **options: Any) -> Page[RowView]:
    return viewer.ask(runs.list_answers if viewer.may(runs.list_answers) else runs.list_rows, run=run, **options)


def answers_of(viewer: Viewer, run: str, rows: Iterable[int]) -> dict[int, RowView]:
    return {row: found for row in rows if (found := viewer.maybe(runs.get_answer, run=run, row=row))}
