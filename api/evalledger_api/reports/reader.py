"""Reads what reports need from a ledger or from bundles, through the public operations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from evalledger_kernel.events.work import id_of
from evalledger_kernel.grading.views import current_decision_id
from evalledger_kernel.paging import all_items
from evalledger_kernel.rows import public_name, variant_labels
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.operations.public import Api
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Comparison, ComparisonRequest, DecisionAuthority
from evalledger_schemas.views import RunView


@dataclass(frozen=True)
class ReportReader:
    """Where a report's facts come from.

    `compare` is the operation of that name, without its limit on the cases that are listed. Without `with_content`, no
    answer is read and no text of a policy is shown. `references` has what a command calls a run, if not by its id.
    """

    api: Api
    compare: Callable[[ComparisonRequest], Comparison]
    with_content: bool = True
    references: Mapping[str, str] = field(default_factory=dict)

    def decision(self, view: RunView, named: str | None) -> tuple[DecisionView, DecisionAuthority | None]:
        """Returns a sealed run's current decision, or the one that is named, and its authority, which no bundle shows."""
        try:
            authority = self.api.gates.standing(view.run_id, decision=named)
        except BadInputError as error:
            if error.code != "not_in_bundle":
                raise
            chosen = named or current_decision_id(view)
            return self.api.decisions.get(view.run_id if view.run_id.startswith(chosen.lower()) else chosen), None
        return self.api.decisions.get(id_of(authority.decision)), authority

    def policy(self, decision: str) -> Policy:
        return self.api.decisions.policy(decision)

    def rows(self, run: str, pass_id: str | None = None, *, answers: bool = False) -> Iterator[RowView]:
        """Yields all of a run's rows, with the scores that a grading pass gave them."""
        answers = answers and self.with_content
        return all_items(self.api.runs.rows, run, answers=answers, graded_by=pass_id, limit=MAX_PAGE_ITEMS)

    def answers(self, run: str, indices: Sequence[int]) -> Iterator[RowView]:
        """Yields these rows with their answers. It needs `with_content`."""
        return (self.api.runs.answer(run, index) for index in indices)

    def answer(self, run: str, index: int) -> RowView | None:
        return self.api.runs.answer(run, index) if self.with_content else None

    def case_names(self, run: str, indices: Sequence[int]) -> dict[int, str]:
        """Returns the names of these rows' cases, by row, or none if content may not be read."""
        return {one.row.index: public_name(one) for one in self.answers(run, indices)} if self.with_content else {}

    def variant_labels(self, view: RunView) -> dict[str, str]:
        return variant_labels(self.answer, view)
