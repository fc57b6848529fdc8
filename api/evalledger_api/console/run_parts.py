"""Fetches the parts of a run that several pages show, as far as the viewer may read them."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from evalledger_api.console.viewer import Viewer
from evalledger_kernel.gate.messages import variant_figures
from evalledger_kernel.gate.quarantine import held_keys
from evalledger_kernel.grading.views import current_decision_id
from evalledger_kernel.rows import variant_labels
from evalledger_schemas.api import Page, RowView
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import DecisionView, PassView
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import GateView, RunView


class DecidedRun(NamedTuple):
    """A run as one of its decisions saw it. An open or abandoned run has no `decision`.

    `policy` is None for a viewer who may not read it. `is_earlier` says that another decision has taken its place.
    """

    run: RunView
    decision: DecisionView | None
    policy: Policy | None
    is_earlier: bool

    @property
    def gate(self) -> GateView:
        return self.decision.gate if self.decision else self.run.gate

    @property
    def pass_id(self) -> str | None:
        """The grading pass whose scores are shown under the verdict."""
        return self.decision.pass_id if self.decision else self.run.selected_pass

    @property
    def has_quarantine(self) -> bool:
        return bool(self.gate.quarantine and self.gate.quarantine.cases)

    @property
    def quarantined(self) -> set[str]:
        """The keys of the cases that the verdict left out."""
        return held_keys(self.gate, self.policy)

    def figures_of(self, variant: str) -> list[str]:
        """Says what each rule measured in one variant."""
        return variant_figures(variant, self.gate, self.policy)

    def link(self, page: str = "", **query: object) -> str:
        """Returns the address of one of the run's pages, which keeps to an earlier decision."""
        if self.decision and self.is_earlier:
            query["decision"] = self.decision.decision_id
        given = urlencode({name: value for name, value in query.items() if value})
        return f"/console/runs/{self.run.run_id}{page}" + (f"?{given}" if given else "")


def _latest_decision_id(viewer: Viewer, run: RunView) -> str:
    """Returns the id of the decision that a sealed run waits for, or else of the one that gives its verdict."""
    newest = viewer.api.decisions.page(run.run_id, limit=1).items if run.deciding else []
    return newest[0].decision_id if newest else current_decision_id(run)


def decided_run(viewer: Viewer, run: str, decision: str | None = None) -> DecidedRun:
    """Returns a run under the decision that is named, by default its latest."""
    view = viewer.api.runs.get(run)
    if not (view.sealed or decision):
        return DecidedRun(view, None, None, is_earlier=False)
    latest = _latest_decision_id(viewer, view)
    found = viewer.api.decisions.get(decision or latest)
    if found.run_id != view.run_id:
        raise BadInputError("decision_not_found", "that decision is of another run")
    policy = viewer.maybe(viewer.api.decisions.policy, found.decision_id)
    return DecidedRun(view, found, policy, is_earlier=found.decision_id != latest)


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


def decided_pass_of(viewer: Viewer, run: RunView) -> PassView | None:
    """Returns the grading pass that the run's verdict read or, before it has a verdict, the selected one."""
    pass_id = run.decided_pass if run.sealed else run.selected_pass
    return viewer.api.passes.get(pass_id) if pass_id else None
