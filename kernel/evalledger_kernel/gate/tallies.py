"""Sorts a run's rows into cells, each with one tally, from which the tally of any variant or slice is added up.

A row is counted once, however many slices it is in.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from evalledger_kernel.gate.pass_scores import PassScores
from evalledger_kernel.gate.slices import MAX_GROUPS, Selection, Slice, Slicer
from evalledger_kernel.gate.tally import CompactRow, Tally, TallySettings
from evalledger_kernel.rows import key_of_reference
from evalledger_kernel.tags import UNKNOWN, tag_values
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row


class Cell(NamedTuple):
    """The rows of one variant that are in the same slices. Each case on the quarantine's list has cells of its own."""

    variant: str
    listed_case: str | None
    first_row: int
    tally: Tally


def _index_of(row: Row | CompactRow) -> int:
    return row.row_index if isinstance(row, CompactRow) else row.index


class Tallies:
    """The cells of a run. `cells` has those of each slice, in the order in which their rows are recorded."""

    def __init__(self, policy: Policy, is_graded: bool) -> None:
        self._settings = TallySettings(policy, is_graded)
        self._listed = {key_of_reference(one.case) for one in policy.quarantine}
        self._tallies: dict[tuple[str, str | None, frozenset[Slice]], Tally] = {}
        self._trials: list[Row | CompactRow] = []
        self._graded: PassScores | None = None
        self.slicer = Slicer(policy)
        # The keys of `whereNot` that no row has had so far.
        selections = (Selection.of(rule.condition) for rule in policy.rules)
        self.absent_keys = {key for selection in selections for key, _ in selection.where_not}
        self.cells: dict[Slice, list[Cell]] = {}
        self.groups: defaultdict[Selection, list[str]] = defaultdict(list)

    def add(self, row: Row | CompactRow) -> None:
        """Takes a row. Rows must come in their recorded order, in which each case starts with its first trial."""
        if row.trial == 1:
            self._count_case()
        self._trials.append(row)
        if self.absent_keys:
            self.absent_keys = {key for key in self.absent_keys if not tag_values(row.tags, key)}

    def _count_case(self) -> None:
        if not self._trials:
            return
        first = self._trials[0]
        listed_case = first.case if first.case in self._listed else None
        slices = self.slicer.slices_of(self._trials)
        key = first.variant, listed_case, slices
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = Tally(self._settings)
            self._list_cell(Cell(first.variant, listed_case, _index_of(first), tally), slices)
        for row in self._trials:
            tally.add(row, _index_of(row))
        self._trials.clear()

    def _list_cell(self, cell: Cell, slices: Iterable[Slice]) -> None:
        for one in slices:
            if one.group and one.group != UNKNOWN and one not in self.cells:
                self.groups[one.selection].append(one.group)
                if len(self.groups[one.selection]) > MAX_GROUPS:
                    self.slicer.stop_grouping(one.selection)
            self.cells.setdefault(one, []).append(cell)

    def finish(self, graded: PassScores | None) -> None:
        """Closes each cell's tally, and counts the grading pass's scores in it."""
        self._count_case()
        self._graded = graded
        for tally in self._tallies.values():
            tally.close_case()
            if graded:
                tally.add_graded_scores(graded)

    def total(self, cells: Iterable[Cell]) -> Tally:
        """Adds up some cells, after `finish`."""
        total = Tally(self._settings)
        if self._graded:
            total.add_graded_scores(self._graded)
        for cell in cells:
            total.merge(cell.tally)
        return total

    def by_variant(self, cells: Iterable[Cell]) -> dict[str, Tally]:
        """Adds up some cells for each of their variants."""
        grouped = defaultdict(list)
        for cell in cells:
            grouped[cell.variant].append(cell)
        return {variant: own[0].tally if len(own) == 1 else self.total(own) for variant, own in grouped.items()}
