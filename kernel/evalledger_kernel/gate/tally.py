"""Counts what a policy's rules need from a run's rows, reading each row once and without keeping it."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from evalledger_kernel.gate.pass_scores import NOT_APPLICABLE, PassScores
from evalledger_kernel.rows import key_of_name, key_of_reference, score_in
from evalledger_schemas.passes import Scale
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Outcome, Row, Score

PASSED = {"passed": True, "failed": False}


class CompactRow(NamedTuple):
    """The parts of a `Row` that are needed to pair or label it, in a sixth of the memory."""

    case: str
    variant: str
    definition: str
    twin: int
    trial: int
    row_index: int
    outcome: Outcome
    scores: dict[str, Score]
    cost_usd: str | None
    latency_ms: int | None
    grader: str | None
    tags: dict[str, list[str]] | None = None


class Trials(NamedTuple):
    """How the recorded trials of one case in one variant came out."""

    passed: int
    failed: int
    unknown: int


@dataclass
class Column:
    """The counts of one score, over a run or one of its variants.

    `named_cases` has the variant and trials of each case that a rule names. `judged_rows` have a pass or a fail, and
    `valued_rows` a number. A graded score has a `scale`, so its cases' means add up to between `lowest` and `highest`
    however the unknown values come out.
    """

    cases: Counter[Trials] = field(default_factory=Counter)
    named_cases: defaultdict[str, list[tuple[str, Trials]]] = field(default_factory=lambda: defaultdict(list))
    judged_rows: int = 0
    valued_rows: int = 0
    sum_of_case_means: Fraction = Fraction()
    scale: Scale | None = None
    excluded: int = 0
    lowest: Fraction = Fraction()
    highest: Fraction = Fraction()
    _results: list[bool | None] = field(default_factory=list)
    _values: int = 0
    _sum: Fraction = Fraction()

    def add_trial(self, passed: bool | None, value: str | None = None) -> None:
        self._results.append(passed)
        if value is not None:
            self._values += 1
            self._sum += Fraction(value)

    def close_case(self) -> Trials:
        """Counts the trials that were added since the last call as one case, and returns them."""
        trials = Trials(self._results.count(True), self._results.count(False), self._results.count(None))
        self.cases[trials] += 1
        self.judged_rows += trials.passed + trials.failed
        if self.scale:
            unknown = sum(trials) - self._values
            self.lowest += (self._sum + unknown * Fraction(self.scale.min)) / sum(trials)
            self.highest += (self._sum + unknown * Fraction(self.scale.max)) / sum(trials)
        if self._values:
            self.valued_rows += self._values
            self.sum_of_case_means += self._sum / self._values
            self._values = 0
            self._sum = Fraction()
        self._results.clear()
        return trials

    def merge(self, other: "Column") -> None:
        """Adds the closed cases of another column."""
        self.cases.update(other.cases)
        for case, found in other.named_cases.items():
            self.named_cases[case] += found
        self.judged_rows += other.judged_rows
        self.valued_rows += other.valued_rows
        self.sum_of_case_means += other.sum_of_case_means
        self.scale = other.scale
        self.excluded += other.excluded
        self.lowest += other.lowest
        self.highest += other.highest


class TallySettings:
    """What a policy's rules need counted. It is worked out once, for the tallies of all variants."""

    def __init__(self, policy: Policy, is_graded: bool) -> None:
        self.keeps_order = is_graded or policy.reads_labels
        self.excludes_not_applicable = policy.not_applicable == "exclude"
        self.score_keys = {name: key_of_name(name) for name in policy.scores if name}
        self.named_cases = {key_of_reference(case) for rule in policy.rules for case in rule.condition.named_cases}


class Tally:
    """Counts some of a run's rows. `columns[None]` is their own outcome; the others are the scores that rules name.

    If the run is graded or labelled afterwards, it keeps each row's index in `indexes`, at nine bytes for each.
    """

    def __init__(self, settings: TallySettings) -> None:
        self._excludes = settings.excludes_not_applicable
        self._keeps_order = settings.keeps_order
        self.indexes = array("q")
        self._first_trials = bytearray()
        self._named_at: dict[int, Row | CompactRow] = {}
        self._score_keys = settings.score_keys
        self._named = settings.named_cases
        self._last: Row | CompactRow | None = None
        self.columns: dict[str | None, Column] = {name: Column() for name in (None, *settings.score_keys)}
        self.latencies: Counter[int] = Counter()
        self.rows = 0
        self.errored = 0

    def add(self, row: Row | CompactRow, index: int) -> None:
        """Counts a row. Rows must come in their recorded order, in which each case starts with its first trial."""
        if row.trial == 1:
            self.close_case()
        self._last = row
        if self._keeps_order:
            if row.case in self._named:
                self._named_at[len(self.indexes)] = row
            self.indexes.append(index)
            self._first_trials.append(row.trial == 1)
        self.columns[None].add_trial(PASSED.get(row.outcome))
        for name, key in self._score_keys.items():
            score = score_in(row.scores, name, key)
            self.columns[name].add_trial(score.passed if score else None, score.value if score else None)
        self.rows += 1
        self.errored += row.outcome == "errored"
        if row.latency_ms is not None:
            self.latencies[row.latency_ms] += 1

    def close_case(self) -> None:
        if last := self._last:
            self._last = None
            for column in self.columns.values():
                trials = column.close_case()
                if last.case in self._named:
                    column.named_cases[last.case].append((last.variant, trials))

    def _graded_column(self, scale: Scale, values: list[str | None]) -> Column:
        column = Column(scale=scale)
        has_trials = False
        for place, index in enumerate(self.indexes):
            value = values[index] if index < len(values) else None
            if value == NOT_APPLICABLE and self._excludes:
                column.excluded += 1
            else:
                value = None if value == NOT_APPLICABLE else value
                has_trials = True
                column.add_trial(None if value is None else scale.passes(value), value)
            is_last_trial = place + 1 == len(self.indexes) or self._first_trials[place + 1]
            if has_trials and is_last_trial:
                trials = column.close_case()
                has_trials = False
                if row := self._named_at.get(place):
                    column.named_cases[row.case].append((row.variant, trials))
        return column

    def add_graded_scores(self, graded: PassScores) -> None:
        """Counts a grading pass's scores. Each replaces any score of the same name that the framework gave."""
        self.close_case()
        for scale, values in graded.columns:
            if scale.name in self.columns:
                self.columns[scale.name] = self._graded_column(scale, values)

    def merge(self, other: "Tally") -> None:
        """Adds the counts of another tally, whose cases are closed and whose graded scores are counted."""
        for name, column in other.columns.items():
            self.columns[name].merge(column)
        self.latencies.update(other.latencies)
        self.indexes.extend(other.indexes)
        self.rows += other.rows
        self.errored += other.errored
