"""Reads a run's rows once, and keeps only what a report for people shows: the worst rows, and the totals of slices."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import islice

from evalledger_api.reports.cases import named_row
from evalledger_api.reports.reader import ReportReader
from evalledger_api.reports.report import MAX_LISTED_CASES, CaseList
from evalledger_kernel.gate.faults import rows_at_fault
from evalledger_kernel.gate.messages import slice_words
from evalledger_kernel.gate.quarantine import held_keys
from evalledger_kernel.gate.slices import BY_VARIANT, Selection, Slice, Slicer
from evalledger_kernel.rows import row_state
from evalledger_kernel.tags import UNKNOWN, tag_name
from evalledger_schemas.api import MAX_PAGE_ITEMS, RowView
from evalledger_schemas.conditions import CaseCondition
from evalledger_schemas.policy import Policy
from evalledger_schemas.views import GateView, RunView

_MAX_REASONS_WITH_CASES = 20
_MAX_SLICES = 200
_STATES = ("failed", "errored", "unscored", "passed")


@dataclass
class FirstRows:
    """The first rows of a list of `total`."""

    rows: list[RowView] = field(default_factory=list)
    total: int = 0


class RowSurvey:
    """What one reading of a run's rows found.

    `faults` has the rows that each reason is about, by the reason's place, and `others` the rest that did not pass.
    `worst` has the first `table_rows` of all. The rows in `regressed` come before others that are as bad.
    """

    def __init__(self, gate: GateView, policy: Policy | None, regressed: Collection[int], table_rows: int) -> None:
        self._gate = gate
        self._policy = policy
        self._regressed = regressed
        self._table_rows = table_rows
        self._quarantined = held_keys(gate, policy)
        self._slicer = Slicer(policy) if policy and any(rule.condition.is_sliced for rule in policy.rules) else None
        self._slice_states = defaultdict[Slice, Counter[str]](Counter)
        self._slice_rows: dict[Slice, int] = {}
        self.faults = {place: FirstRows() for place in self._reasons_with_cases()}
        self.fault_ranks: dict[int, int] = {}
        self.others = FirstRows()
        self.worst = FirstRows()
        self.states = Counter[str]()

    def _reasons_with_cases(self) -> list[int]:
        """Returns the places of the reasons that may name cases. A rule over a slice or named cases comes first.

        A rule that holds every case to the baseline names none, since the list of regressed cases has them.
        """
        rules = self._policy.rules if self._policy else []
        is_broad = {}
        for place, reason in enumerate(self._gate.reasons):
            if reason.rule is not None and reason.rule < len(rules):
                condition = rules[reason.rule].condition
                if condition.is_sliced or not condition.READS.baseline:
                    is_broad[place] = not (condition.is_sliced or reason.cases)
        return sorted(is_broad, key=is_broad.__getitem__)[:_MAX_REASONS_WITH_CASES]

    def _order(self, shown: RowView) -> tuple[bool, bool, int, bool, int, int]:
        row, state = shown.row, row_state(shown, self._policy)
        rank = self.fault_ranks.get(row.index, len(self.faults))
        is_clean = state == "passed" and rank == len(self.faults)
        return (
            is_clean,
            row.case in self._quarantined,
            rank,
            row.index not in self._regressed,
            _STATES.index(state),
            row.index,
        )

    def _keep(self, first: FirstRows, rows: Sequence[RowView], limit: int) -> None:
        first.total += len(rows)
        if len(first.rows) == limit:
            last = self._order(first.rows[-1]) if limit else None
            rows = [one for one in rows if last and self._order(one) < last]
        if rows:
            first.rows = nsmallest(limit, [*first.rows, *rows], key=self._order)

    def _add(self, batch: Sequence[RowView]) -> None:
        for rank, (place, first) in enumerate(self.faults.items()):
            assert self._policy
            reason = self._gate.reasons[place]
            assert reason.rule is not None
            at_fault = list(rows_at_fault(reason, self._policy, self._gate, batch))
            if reason.effect == "fail" and self._policy.rules[reason.rule].condition.READS.baseline:
                at_fault = [one for one in at_fault if one.row.index in self._regressed]
            for one in at_fault:
                self.fault_ranks.setdefault(one.row.index, rank)
            self._keep(first, at_fault, MAX_LISTED_CASES)
        others = []
        for shown in batch:
            row, state = shown.row, row_state(shown, self._policy)
            self.states[state] += 1
            if state != "passed" and row.index not in self.fault_ranks and row.index not in self._regressed:
                others.append(shown)
            if self._slicer and row.case not in self._quarantined:
                for one_slice in self._slicer.slices_of([row]):
                    self._slice_states[one_slice][state] += 1
                    self._slice_rows.setdefault(one_slice, row.index)
        self._keep(self.others, others, MAX_LISTED_CASES)
        self._keep(self.worst, batch, self._table_rows)

    def read(self, rows: Iterable[RowView]) -> None:
        left = iter(rows)
        while batch := list(islice(left, MAX_PAGE_ITEMS)):
            self._add(batch)

    def listed(self, reader: ReportReader, view: RunView, sentence: str, first: FirstRows) -> CaseList:
        """Names some of the rows that were kept."""
        rows = reader.with_answers(view.run_id, first.rows)
        return CaseList(sentence, [named_row(one, view, self._policy, self._quarantined) for one in rows], first.total)

    def reasons(self, reader: ReportReader, view: RunView, sentences: Iterable[str]) -> list[CaseList]:
        """Returns the sentence of each of the verdict's reasons, with the cases that it is about."""
        return [
            self.listed(reader, view, sentence, self.faults.get(place, FirstRows()))
            for place, sentence in enumerate(sentences)
        ]

    def slice_totals(self, reader: ReportReader, run: str) -> list[tuple[str, str]]:
        """Returns the name and the counts of each slice that the policy reads, with each rule's worst groups first."""
        conditions = (rule.condition for rule in (self._policy.rules if self._policy else ()))
        sliced = {Selection.of(one): one for one in conditions if isinstance(one, CaseCondition) and one.is_sliced}
        listed = [(one, part) for selection, one in sliced.items() for part in self._parts_of(selection)]
        totals = [
            (self._slice_name(reader, run, condition, part).replace("`", ""), states_words(self._slice_states[part]))
            for condition, part in listed[:_MAX_SLICES]
        ]
        if len(listed) > _MAX_SLICES:
            totals.append(("other groups", f"{len(listed) - _MAX_SLICES:,} are not listed"))
        return totals

    def _slice_name(self, reader: ReportReader, run: str, condition: CaseCondition, part: Slice) -> str:
        if part.group == UNKNOWN:
            return f"{slice_words(condition)}: rows that may belong"
        if not (part.group and condition.each):
            return slice_words(condition)
        shown = reader.answer(run, self._slice_rows[part])
        answer = shown.answer if shown else None
        is_a_variant = part.selection.each == BY_VARIANT
        label = answer.variant if answer and is_a_variant else tag_name(answer, condition.each, part.group)
        return slice_words(condition, part.group, {part.group: label or ""})

    def _parts_of(self, selection: Selection) -> list[Slice]:
        groups = {one: states for one, states in self._slice_states.items() if one.selection == selection and one.group}
        worst_first = sorted(
            groups, key=lambda one: (groups[one]["passed"] / groups[one].total(), self._slice_rows[one])
        )
        return worst_first if selection.each and groups else [Slice(selection), *worst_first]


def states_words(states: Counter[str]) -> str:
    """Says how some rows came out: "8 of 10 rows passed, 1 errored"."""
    unknown = "".join(f", {states[state]:,} {state}" for state in ("errored", "unscored") if states[state])
    return f"{states['passed']:,} of {states.total():,} rows passed{unknown}"
