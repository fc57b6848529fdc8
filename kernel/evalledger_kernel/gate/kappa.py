"""Cohen's kappa of an evaluator's passes and fails against people's, with its interval, in exact arithmetic."""

from fractions import Fraction
from math import ceil, isqrt
from typing import NamedTuple

_Z_TWO_SIDED = Fraction("1.959964")
_ROOT_SCALE = 10**12


class Confusion(NamedTuple):
    """The number of answers with each pair of grades."""

    both_pass: int = 0
    only_people_pass: int = 0
    only_evaluator_passes: int = 0
    both_fail: int = 0

    def plus(self, other: "Confusion") -> "Confusion":
        return Confusion(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def people_pass(self) -> int:
        return self.both_pass + self.only_people_pass

    @property
    def people_fail(self) -> int:
        return self.both_fail + self.only_evaluator_passes


def _chance(table: Confusion) -> Fraction:
    """Returns the share of answers on which the two would agree if they graded independently."""
    answers = sum(table)
    evaluator_passes = table.both_pass + table.only_evaluator_passes
    return Fraction(table.people_pass * evaluator_passes + table.people_fail * (answers - evaluator_passes), answers**2)


def kappa(table: Confusion) -> Fraction | None:
    """Returns Cohen's kappa, or None unless people both passed and failed some answers.

    Without both, the formula gives 0 or nothing, however good the evaluator is.
    """
    if not (table.people_pass and table.people_fail):
        return None
    chance = _chance(table)
    return (Fraction(table.both_pass + table.both_fail, sum(table)) - chance) / (1 - chance)


def _variance(table: Confusion, estimate: Fraction) -> Fraction:
    """Returns the large-sample variance of kappa, by Fleiss, Cohen and Everitt (1969)."""
    answers = sum(table)
    both_pass, only_people, only_evaluator, both_fail = (Fraction(count, answers) for count in table)
    people, evaluator = both_pass + only_people, both_pass + only_evaluator
    chance, rest = _chance(table), 1 - estimate
    agreeing = both_pass * (1 - (people + evaluator) * rest) ** 2
    agreeing += both_fail * (1 - (2 - people - evaluator) * rest) ** 2
    differing = only_people * (1 - people + evaluator) ** 2 + only_evaluator * (1 + people - evaluator) ** 2
    return (agreeing + differing * rest**2 - (estimate - chance * rest) ** 2) / (answers * (1 - chance) ** 2)


def _large_sample_interval(table: Confusion) -> tuple[Fraction, Fraction]:
    estimate = kappa(table)
    assert estimate is not None
    deviation = Fraction(isqrt(ceil(_variance(table, estimate) * _ROOT_SCALE**2)), _ROOT_SCALE)
    return estimate - _Z_TWO_SIDED * deviation, estimate + _Z_TWO_SIDED * deviation


def kappa_interval(table: Confusion) -> tuple[Fraction, Fraction] | None:
    """Returns the 95% interval of kappa, or None where kappa is undefined.

    It spans the large-sample interval of the table, and that of the table with one answer added to each cell. The first
    alone is too narrow for few answers: two that agree would give it no width at all.
    """
    if kappa(table) is None:
        return None
    ends = [*_large_sample_interval(table), *_large_sample_interval(table.plus(Confusion(1, 1, 1, 1)))]
    return max(Fraction(-1), min(ends)), min(Fraction(1), max(ends))
