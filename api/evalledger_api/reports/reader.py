"""Reads what reports need from a ledger or from bundles, through the public operations."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from evalledger_kernel.events.work import id_of
from evalledger_kernel.gate.messages import score_names, with_score_names
from evalledger_kernel.grading.views import current_decision_id
from evalledger_kernel.paging import all_items
from evalledger_kernel.rows import variant_labels
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.operations.public import Api
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Comparison, ComparisonRequest, DecisionAuthority
from evalledger_schemas.views import RunView

_SHORT_ID_CHARS = 12
_WITHOUT_CONTENT = dict.fromkeys(["input", "output", "expected_output", "metadata", "detail"])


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
        """Returns a sealed run's current decision or the one that is named, with its authority if that is known."""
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

    def readable_answers(self, run: str, indices: Sequence[int]) -> Iterable[RowView]:
        return self.answers(run, indices) if indices and self.with_content else ()

    def with_answers(self, run: str, rows: Sequence[RowView]) -> list[RowView]:
        """Returns the rows with the labels of their answers, where those can be read, and without their content."""
        found = {
            one.row.index: one.answer.model_copy(update=_WITHOUT_CONTENT)
            for one in self.readable_answers(run, [shown.row.index for shown in rows])
            if one.answer
        }
        return [shown.model_copy(update={"answer": found.get(shown.row.index)}) for shown in rows]

    def comparison(self, asked: ComparisonRequest) -> Comparison:
        """Compares two runs, with the names of their scores in place of keys."""
        found = self.compare(asked)
        return with_score_names(found, score_names(found, self.rows, self.answer))

    def reference(self, run: str) -> str:
        return self.references.get(run, run[:_SHORT_ID_CHARS])

    def variant_labels(self, view: RunView) -> dict[str, str]:
        return variant_labels(self.answer, view)
