"""What a gate rule is given: a run, a slice of it or a variant, with what is known of it and what is missing."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from math import ceil

from evalledger_kernel.cost import with_grading
from evalledger_kernel.gate.methods import CURRENT_METHOD, VARIANT_METHOD
from evalledger_kernel.gate.pairs import Pair, cases_of, pair, variant_groups
from evalledger_kernel.gate.quarantine import quarantine_at, quarantined_keys
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.slices import EVERY_CASE, Selection, Slice
from evalledger_kernel.gate.tallies import Cell
from evalledger_kernel.gate.tally import Tally, Trials
from evalledger_kernel.tags import UNKNOWN

_CASE_PASSES: dict[str, Callable[[int, int], bool]] = {
    "all": lambda passed, trials: passed == trials,
    "majority": lambda passed, trials: 2 * passed > trials,
    "any": lambda passed, trials: passed > 0,
}


class RuleScope(ABC):
    """The rows that a rule is held to: a whole run's, a slice's, or one variant's.

    `planned` and `missing` are None where the run has no usable plan.
    """

    def __init__(self, data: RunData, tally: Tally, missing: int | None, method: int) -> None:
        assert data.facts
        self.tally = tally
        self.missing = missing
        self.method = method
        self.planned = None if missing is None else tally.rows + missing
        self._repeats = data.policy.repeats
        self._stated_trials = data.facts.accepted.trials if data.facts.accepted else None

    @abstractmethod
    def pairs(self, score: str | None) -> list[Pair]:
        """Returns its cases beside the baseline's, or nothing if there is no baseline."""

    @cached_property
    def _trials_per_case(self) -> int:
        return self._stated_trials or max(map(sum, self.tally.columns[None].cases), default=1)

    def _unseen_trials(self, trials: Trials) -> int:
        """Returns how many of the run's missing rows may be further trials of this case."""
        if self.missing and self._stated_trials is None and self.method >= VARIANT_METHOD:
            return self.missing  # Any missing row may be a further trial of this case.
        short = max(0, self._trials_per_case - sum(trials))
        return short if self.missing is None else min(short, self.missing)

    def outcome(self, trials: Trials) -> bool | None:
        """Returns whether a case passed, by the policy's `repeats`; None if unknown trials could turn it either way."""
        if self.missing is None and self._stated_trials is None and self._repeats != "all":
            return None
        unknown = trials.unknown + self._unseen_trials(trials)
        planned = trials.passed + trials.failed + unknown
        case_passes = _CASE_PASSES[self._repeats]
        worst, best = case_passes(trials.passed, planned), case_passes(trials.passed + unknown, planned)
        return worst if worst == best else None

    def outcomes(self, score: str | None) -> Counter[bool | None]:
        """Counts the cases that have a row, by their outcome in a score."""
        outcomes: Counter[bool | None] = Counter()
        for trials, count in self.tally.columns[score].cases.items():
            outcomes[self.outcome(trials)] += count
        return outcomes

    @cached_property
    def unseen_cases(self) -> int:
        """The number of planned cases with no row at all. Unless the trials are stated, each missing row may be one."""
        assert self.missing is not None
        cases = self.tally.columns[None].cases
        rest = self.missing - sum(self._unseen_trials(trials) * count for trials, count in cases.items())
        if self._stated_trials is None or rest < 0:
            return self.missing
        return ceil(Fraction(rest, self._stated_trials))


class CaseScope(RuleScope):
    """The cases of a whole run, or of one slice of it, with their variants. `facts` are always the whole run's."""

    def __init__(self, data: RunData, cells: Sequence[Cell], missing: int | None, method: int) -> None:
        assert data.facts
        super().__init__(data, data.tallies().total(cells), missing, method)
        self.data = data
        self.facts = data.facts
        self.cells = cells
        self.variant_tallies = data.tallies().by_variant(cells)
        self._pairs_by_variant: dict[str | None, dict[str, list[Pair]]] = {}

    def pairs_by_variant(self, score: str | None) -> dict[str, list[Pair]]:
        """Groups the pairs by this run's variant. A case that has vanished is in no group."""
        if score not in self._pairs_by_variant:
            grouped: dict[str, list[Pair]] = {variant: [] for variant in self.variant_tallies}
            for one in self.pairs(score):
                if one.candidate:
                    grouped[one.candidate.rows[0].variant].append(one)
            self._pairs_by_variant[score] = grouped
        return self._pairs_by_variant[score]

    def labelled_rows(self, name: str) -> int:
        """Returns how many of its rows a person has labelled under this score's name."""
        return len(self.data.labels.get(name, {}).keys() & self.tally.indexes)

    @property
    def holds_each_variant(self) -> bool:
        """Whether each variant must meet a rule alone."""
        return self.method >= VARIANT_METHOD and self.data.policy.variants == "each"

    @cached_property
    def variants(self) -> list["VariantScope"]:
        """The variants that are each held to a rule alone. There are none where the run has only one."""
        if not self.holds_each_variant or len(self.variant_tallies) < 2:
            return []
        return [VariantScope(self, key) for key in self.variant_tallies]

    @property
    def may_lack_a_variant(self) -> bool:
        """Whether the missing rows could be all the rows of a variant that never appeared."""
        if not (self.missing and self.variant_tallies and self.facts.accepted):
            return False
        if stated := self.facts.accepted.variants:
            return stated > len(self.variant_tallies)
        return self.missing >= min(tally.rows for tally in self.variant_tallies.values())


class GateInput(CaseScope):
    """A whole run, with its baseline if it has one, as the gate's rules read it.

    `facts` has the run's totals, such as `facts.outcomes`. `tally` has each score's outcomes by case, `cost` what was
    spent, and `pairs` the cases beside the baseline's. All of them include quarantined cases, which `scope_of` leaves
    out unless their quarantine has expired at `time`.
    `is_suite_approved` is true if the team has approved the change from the baseline's suite to this run's.
    """

    def __init__(
        self,
        data: RunData,
        baseline: RunData | None = None,
        is_suite_approved: bool = False,
        method: int = CURRENT_METHOD,
        time: str | None = None,
    ) -> None:
        assert data.facts
        facts, graded = data.facts, data.graded
        self.tallies = data.tallies()
        self.tallies.finish(graded)
        # A plan that is absent, empty or smaller than the run gives no denominator.
        missing = facts.planned - facts.rows if facts.planned and facts.planned >= facts.rows else None
        super().__init__(data, self.tallies.cells.get(EVERY_CASE, []), missing, method)
        self.graded = graded
        self.cost = with_grading(facts.cost, graded.spend) if graded else facts.cost
        self.baseline = GateInput(baseline, method=method) if baseline else None
        self.is_suite_approved = is_suite_approved
        self.quarantine = quarantine_at(data.policy, time)
        self.quarantined = quarantined_keys(self.quarantine, data.policy)
        self._pairs: dict[str | None, list[Pair]] = {}
        self._pairs_by_slice: dict[str | None, dict[Slice, list[Pair]]] = {}
        self._scopes: dict[Slice, CaseScope] = {}

    def pairs(self, score: str | None) -> list[Pair]:
        if self.baseline is None:
            return []
        if score not in self._pairs:
            self._pairs[score] = pair(
                cases_of(self.baseline.data, score, self.baseline.outcome),
                cases_of(self.data, score, self.outcome),
                variant_groups(self.baseline.data, self.data, self.method),
            )
        return self._pairs[score]

    def labelled_rows(self, name: str) -> int:
        return len(self.data.labels.get(name, ()))

    def pairs_by_slice(self, score: str | None) -> dict[Slice, list[Pair]]:
        """Groups the pairs by their slices in this run or, if they have vanished, in the baseline."""
        if score not in self._pairs_by_slice:
            grouped = defaultdict(list)
            for one in self.pairs(score):
                case = one.candidate or one.baseline
                if case and case.rows[0].case not in self.quarantined:
                    for part in self.tallies.slicer.slices_of(case.rows):
                        grouped[part].append(one)
            self._pairs_by_slice[score] = grouped
        return self._pairs_by_slice[score]

    def scope_of(self, part: Slice) -> CaseScope:
        """Returns the cases of a slice, less those that are quarantined."""
        if part == EVERY_CASE and not self.quarantined:
            return self
        if part not in self._scopes:
            self._scopes[part] = SliceScope(self, part, self._counted_cells(part))
        return self._scopes[part]

    def _counted_cells(self, part: Slice) -> list[Cell]:
        return [cell for cell in self.tallies.cells.get(part, ()) if cell.listed_case not in self.quarantined]

    def unplaced_rows(self, selection: Selection) -> int:
        """Returns how many rows may be in a selection, or in any of its groups, because their tags are unknown."""
        return sum(cell.tally.rows for cell in self._counted_cells(Slice(selection, UNKNOWN)))

    def _absent_trials(self, cells: Iterable[Cell]) -> int:
        """Returns how many of the stated trials the cases in these cells lack."""
        cases = (one for cell in cells for one in cell.tally.columns[None].cases.items())
        return sum(max(0, (self._stated_trials or 0) - sum(trials)) * count for trials, count in cases)

    @cached_property
    def _all_absent_trials(self) -> int:
        return self._absent_trials(self.cells)

    def missing_from(self, cells: Iterable[Cell]) -> int | None:
        """Returns how many missing rows may belong with these cells: all but the known trials of other cases."""
        if not self.missing or self._all_absent_trials > self.missing:
            return self.missing
        return self.missing - self._all_absent_trials + self._absent_trials(cells)


class SliceScope(CaseScope):
    """One slice of a run. Its `missing` are the rows that may be in it: missing ones, and any with unknown tags."""

    def __init__(self, run: GateInput, part: Slice, cells: Sequence[Cell]) -> None:
        missing = run.missing_from(cells)
        if missing is not None:
            missing += run.unplaced_rows(part.selection)
        super().__init__(run.data, cells, missing, run.method)
        self._run = run
        self._part = part

    def pairs(self, score: str | None) -> list[Pair]:
        return self._run.pairs_by_slice(score).get(self._part, [])


class VariantScope(RuleScope):
    """One variant of a run or a slice. Nothing says whose the missing rows are, so they may all be this variant's."""

    def __init__(self, run: CaseScope, key: str) -> None:
        super().__init__(run.data, run.variant_tallies[key], run.missing, run.method)
        self._run = run
        self.key = key

    def pairs(self, score: str | None) -> list[Pair]:
        return self._run.pairs_by_variant(score)[self.key]
