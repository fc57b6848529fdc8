"""Reads a number, such as a score or a cost, from each case that a run shares with its baseline.

A case's number is the mean of its trials, so trials never count as more cases. It is unknown if any trial's is.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.paired_statistics import Moments, moments_of
from evalledger_kernel.gate.pairs import CaseResult, Pair
from evalledger_kernel.gate.pass_scores import NOT_APPLICABLE
from evalledger_kernel.gate.reasons import Message, undecided
from evalledger_kernel.rows import key_of_name, score_in
from evalledger_schemas.conditions import Condition
from evalledger_schemas.events import Reason
from evalledger_schemas.paired_conditions import CostRatio, LatencyRatio

TrialValues = tuple[str | int | None, ...]
# Gives the value of each of a case's trials, and none for a trial that the policy excludes.
Reader = Callable[[CaseResult], TrialValues]


def costs(case: CaseResult) -> TrialValues:
    """Returns each trial's cost. One that errored may have stopped early, which is no saving."""
    return tuple(None if row.outcome == "errored" else row.cost_usd for row in case.rows)


def latencies(case: CaseResult) -> TrialValues:
    """Returns each trial's latency. One that errored does not show how fast the subject answers."""
    return tuple(None if row.outcome == "errored" else row.latency_ms for row in case.rows)


def score_reader(score: str) -> Reader:
    """Returns a reader of a score's values. Where a grading pass gave the score, the cases must be paired by it."""
    key = key_of_name(score)

    def values(case: CaseResult) -> TrialValues:
        if case.graded is None:
            scores = (None if row.outcome == "errored" else score_in(row.scores, score, key) for row in case.rows)
            return tuple(one.value if one else None for one in scores)
        column = case.graded.values
        graded = [column[row.row_index] if row.row_index < len(column) else None for row in case.rows]
        has_exclusions = len(case.results) < len(case.rows)
        if has_exclusions:
            return tuple(value for value in graded if value != NOT_APPLICABLE)
        return tuple(None if value == NOT_APPLICABLE else value for value in graded)

    return values


def _mean(values: TrialValues) -> Fraction | None:
    known = [Fraction(value) for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    return known[0] if len(known) == 1 else sum(known, Fraction()) / len(known)


@dataclass
class PairedNumbers:
    """The numbers of the pairs that have one in both the baseline and the candidate.

    Of `pairs` in all, `unknown_before` lack one in the baseline, and `unknown_after` in the candidate.
    """

    known: list[tuple[Fraction, Fraction]]
    pairs: int
    unknown_before: int
    unknown_after: int

    @cached_property
    def moments(self) -> Moments:
        return moments_of(self.known)

    @property
    def is_whole(self) -> bool:
        """Whether there are pairs, and each has both of its numbers."""
        return 0 < self.pairs == len(self.known)


def paired_numbers(pairs: Iterable[Pair], read: Reader) -> PairedNumbers:
    """Reads the pairs' numbers, leaving out cases that were edited, that one run lacks or the baseline excluded."""
    same = ((one.baseline, one.candidate) for one in pairs if not one.is_edited)
    mean_of = cache(_mean)
    means = [(mean_of(read(old)), mean_of(read(new))) for old, new in same if old and new and old.results]
    return PairedNumbers(
        known=[(before, after) for before, after in means if before is not None and after is not None],
        pairs=len(means),
        unknown_before=sum(before is None for before, _ in means),
        unknown_after=sum(after is None for _, after in means),
    )


def gaps(found: PairedNumbers, run: RuleScope, score: str | None) -> Iterator[Reason]:
    """Yields a reason for each gap in the numbers. One unknown number could put their mean anywhere."""
    if not found.pairs and run.pairs(score):
        yield undecided("no_common_cases", 0, None)
    if found.unknown_before:
        yield undecided("baseline_unmeasured", found.unknown_before, found.pairs)
    if found.unknown_after:
        yield undecided("cases_unmeasured", found.unknown_after, found.pairs)
    elif found.pairs and run.missing:
        yield undecided("rows_unmeasured", run.missing, None)


def _lacking(rule: Condition | None) -> str:
    if isinstance(rule, CostRatio):
        return "complete cost (a trial was unpriced, cached or errored)"
    if isinstance(rule, LatencyRatio):
        return "latency (a trial was untimed, cached or errored)"
    return "value{of}"


def _baseline_unmeasured(reason: Reason, rule: Condition | None) -> str:
    return (
        "in the baseline, {observed} of {bound} paired cases have no " + _lacking(rule) + ": "
        "run it again, and promote that with --reset (under a governed gate, propose it)"
    )


def _cases_unmeasured(reason: Reason, rule: Condition | None) -> str:
    return "{observed} of {bound} paired cases have no " + _lacking(rule) + ", so the mean cannot be compared"


GAP_MESSAGES: dict[str, Message] = {
    "baseline_unmeasured": _baseline_unmeasured,
    "cases_unmeasured": _cases_unmeasured,
    "rows_unmeasured": "the run lacks {observed} planned row{s}, so the mean{of} cannot be compared",
}


def what_would_decide(reason: Reason) -> str:
    """Returns the end of a message about too few cases. The reason's bound is the number that would do, if any."""
    return "that would take about {bound}" if reason.bound else "it is right at the limit"
