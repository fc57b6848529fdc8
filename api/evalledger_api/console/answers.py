"""Rows with their answers, for a viewer who may read those."""

from collections.abc import Iterable
from typing import Any

from evalledger_api.console.viewer import Viewer
from evalledger_kernel.grading.views import shown_pass, standing_decision
from evalledger_kernel.rows import variant_labels
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.grading import PassView
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import RunView


def rows_of(viewer: Viewer, run: str, **options: Any) -> Page[RowView]:
    return viewer.api.runs.rows(run, answers=viewer.may(viewer.api.runs.rows_with_answers), **options)


def answers_of(viewer: Viewer, run: str, rows: Iterable[int]) -> dict[int, RowView]:
    return {row: found for row in rows if (found := viewer.maybe(viewer.api.runs.answer, run, index=row))}


def labels_of_variants(viewer: Viewer, run: RunView) -> dict[str, str]:
    return variant_labels(lambda run_id, row: viewer.maybe(viewer.api.runs.answer, run_id, index=row), run)


def grading_pass_of(viewer: Viewer, run: RunView) -> PassView | None:
    pass_id = shown_pass(run)
    return viewer.api.passes.get(pass_id) if pass_id else None


def policy_of(viewer: Viewer, run: RunView) -> Policy | None:
    """Returns the policy of the run's verdict, for a viewer who may read it."""
    return viewer.maybe(viewer.api.decisions.policy, standing_decision(run)) if run.sealed else None
