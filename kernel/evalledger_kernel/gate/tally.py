"""Counts what a policy's rules need from the rows, in one pass and without keeping them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from evalledger_kernel.cases import key_of_reference
from evalledger_kernel.events.lifecycle import trial_group
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row

_PASSED = {"passed": True, "failed": False}


class Trials(NamedTuple):
    """How the recorded trials of one case in one variant came out."""

    passed: int
    failed: int
    unknown: int


@dataclass
class Column:
    """One score over the whole run."""

    cases: Counter[Trials] = field(default_factory=Counter)
    named_cases: defaultdict[str, list[Trials]] = field(default_factory=lambda: defaultdict(list))
    judged_rows: int = 0
    valued_rows: int = 0
    sum_of_case_means: Fraction = Fraction()


class Tally:
    """`columns[None]` is the rows' own outcome; the other columns are the scores that the rules name."""

    def __init__(self, policy: Policy) -> None:
        scores = [getattr(rule.condition, "score", None) for rule in policy.rules]
        self.columns: dict[str | None, Column] = {score: Column() for score in (None, *scores)}
        self.latencies: Counter[int] = Counter()
        self.variants: set[str] = set()
        self._named = {
            key_of_reference(case) for rule in policy.rules if rule.must_pass for case in rule.must_pass.cases
        }
        self._trials: list[Row] = []

    def add(self, row: Row) -> None:
        """Rows come in their recorded order, in which the trials of a case are neighbours."""
        if self._trials and trial_group(row) != trial_group(self._trials[0]):
            self.close_case()
        self._trials.append(row)
        self.variants.add(row.variant)
        if row.latency_ms is not None:
            self.latencies[row.latency_ms] += 1

    def close_case(self) -> None:
        rows, self._trials = self._trials, []
        if not rows:
            return
        for name, column in self.columns.items():
            if name is None:
                results = [_PASSED.get(row.outcome) for row in rows]
            else:
                scores = [row.scores[name] for row in rows if name in row.scores]
                results = [score.passed for score in scores]
                if values := [Fraction(score.value) for score in scores if score.value is not None]:
                    column.valued_rows += len(values)
                    column.sum_of_case_means += sum(values, Fraction()) / len(values)
            passed, failed = results.count(True), results.count(False)
            trials = Trials(passed, failed, len(rows) - passed - failed)
            column.cases[trials] += 1
            column.judged_rows += passed + failed
            if rows[0].case in self._named:
                column.named_cases[rows[0].case].append(trials)
