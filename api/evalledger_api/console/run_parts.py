"""Fetches the parts of a run that several pages show, as far as the viewer may read them."""

from collections.abc import Iterable
from typing import Any

from evalledger_api.console.viewer import Viewer
from evalledger_kernel.grading.views import current_decision_id, shown_pass
from evalledger_kernel.rows import variant_labels
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.grading import PassView
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import RunView


def rows_of(viewer: Viewer, run: str, **options: Any) -> Page[RowView]:
    """Returns a page of the run's rows, with their answers if the viewer may read answers."""
    return viewer.api.runs.rows(run, answers=viewer.may(viewer.api.runs.rows_with_answers), **options)


def answers_of(viewer: Viewer, run: str, rows: Iterable[int]) -> dict[int, RowView]:
    """Returns these rows with their answers, by index. A row that cannot be read is left out."""
    answers = {row: viewer.maybe(viewer.api.runs.answer, run, row) for row in rows}
    return {row: answer for row, answer in answers.items() if answer}


def labels_of_variants(viewer: Viewer, run: RunView) -> dict[str, str]:
    """Returns a readable name for each of the run's variants whose answers the viewer may read."""
    return variant_labels(lambda run_id, row: viewer.maybe(viewer.api.runs.answer, run_id, row), run)


def grading_pass_of(viewer: Viewer, run: RunView) -> PassView | None:
    """Returns the grading pass whose scores are shown with the run, if there is one."""
    pass_id = shown_pass(run)
    return viewer.api.passes.get(pass_id) if pass_id else None


def policy_of(viewer: Viewer, run: RunView) -> Policy | None:
    """Returns the policy of the run's verdict, for a viewer who may read it."""
    return viewer.maybe(viewer.api.decisions.policy, current_decision_id(run)) if run.sealed else None
