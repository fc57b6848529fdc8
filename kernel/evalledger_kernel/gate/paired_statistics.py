"""Tests and intervals for the mean of paired numbers, by Student's t. All of it is exact arithmetic.

Recorded decisions are replayed with these constants and formulas for ever: see `methods`.
"""

from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from math import isqrt, lcm
from operator import mul
from typing import NamedTuple

from evalledger_schemas.base import Verdict

# Five pairs that all move one way are the fewest that chance alone gives less than 5% of the time.
FEWEST_PAIRS = 5
_MOST_CASES = 10**8
_ROOT_SCALE = 10**30


class Level(NamedTuple):
    """A confidence level: the normal quantile, and Student's for the fewest pairs and each of the next few numbers."""

    normal: str
    student: tuple[str, ...]


ONE_SIDED = Level("1.644854", ("2.131847", "2.015049", "1.943181", "1.894579", "1.859549", "1.833113", "1.812462"))
TWO_SIDED = Level("1.959964", ("2.776446", "2.570582", "2.446912", "2.364625", "2.306005", "2.262158", "2.228139"))


def critical_t(pairs: int, level: Level) -> Fraction:
    """Returns the quantile of Student's t, from the table or, past it, from Fisher's expansion in 1 / (pairs - 1)."""
    assert pairs >= FEWEST_PAIRS
    if pairs - FEWEST_PAIRS < len(level.student):
        return Fraction(level.student[pairs - FEWEST_PAIRS])
    z = Fraction(level.normal)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum((term / (pairs - 1) ** power for power, term in enumerate(terms)), Fraction())


class Moments(NamedTuple):
    """The means of some pairs' numbers in the baseline and the candidate, with their sample variances."""

    pairs: int
    before: Fraction
    after: Fraction
    variance_before: Fraction
    variance_after: Fraction
    covariance: Fraction

    def variance(self, ratio: Fraction | int = 1) -> Fraction:
        """Returns the variance of a pair's number in the candidate, less `ratio` times that in the baseline."""
        return self.variance_after - 2 * ratio * self.covariance + ratio**2 * self.variance_before


def moments_of(numbers: Sequence[tuple[Fraction, Fraction]]) -> Moments:
    """Returns the moments of one or more pairs, each of which is the baseline's number and then the candidate's."""
    pairs = len(numbers)
    # Whole numbers add up many times faster than fractions.
    scale = lcm(*{number.denominator for pair in numbers for number in pair})
    before = [old.numerator * (scale // old.denominator) for old, _ in numbers]
    after = [new.numerator * (scale // new.denominator) for _, new in numbers]

    def covariance(first: list[int], second: list[int]) -> Fraction:
        spread = pairs * sum(map(mul, first, second)) - sum(first) * sum(second)
        return Fraction(spread, pairs * max(1, pairs - 1) * scale**2)

    return Moments(
        pairs,
        before=Fraction(sum(before), pairs * scale),
        after=Fraction(sum(after), pairs * scale),
        variance_before=covariance(before, before),
        variance_after=covariance(after, after),
        covariance=covariance(before, after),
    )


class Slack(NamedTuple):
    """How far the pairs are, on average, on the good side of a limit, and the variance of that among them.

    `jump` is how much worse a case might get in a way that none of the pairs happened to show.
    """

    mean: Fraction
    variance: Fraction
    jump: Fraction

    def verdict(self, pairs: int) -> Verdict:
        """Tests, at 95% confidence, whether the true mean is on the good side (pass) or on the bad one (fail).

        Both are the one-sided paired t-test. That trusts the variance that it saw, which is 0 if no case changed, so a
        pass must also allow for jumps in 3 / `pairs` of the cases: the share that could have gone unseen.
        """
        if pairs < FEWEST_PAIRS:
            return "inconclusive"
        squared_error = critical_t(pairs, ONE_SIDED) ** 2 * self.variance / pairs
        if self.mean > 0 and self.mean**2 > squared_error + (3 * self.jump / pairs) ** 2:
            return "pass"
        return "fail" if self.mean < 0 and self.mean**2 > squared_error else "inconclusive"

    def cases_needed(self) -> int | None:
        """Returns how many cases would give a verdict either way, if they had the same mean and variance."""
        needed = bisect_left(range(_MOST_CASES), True, key=lambda pairs: self.verdict(pairs) != "inconclusive")
        return needed if needed < _MOST_CASES else None


def _root(number: Fraction) -> Fraction:
    return Fraction(isqrt(int(number * _ROOT_SCALE**2)), _ROOT_SCALE)


def difference_interval(found: Moments) -> tuple[Fraction, Fraction] | None:
    """Returns the 95% paired t interval of the change in the mean, if there are enough pairs and they vary."""
    if found.pairs < FEWEST_PAIRS or not found.variance():
        return None
    half = critical_t(found.pairs, TWO_SIDED) * _root(found.variance() / found.pairs)
    return found.after - found.before - half, found.after - found.before + half


def ratio_interval(found: Moments) -> tuple[Fraction, Fraction] | None:
    """Returns Fieller's 95% interval of the ratio of the means: the ratios that a paired t-test would not reject.

    There is none if the pairs are too few, all have one ratio, or do not show the baseline's mean to be above 0.
    """
    if found.pairs < FEWEST_PAIRS or not found.before or not found.variance(found.after / found.before):
        return None
    weight = critical_t(found.pairs, TWO_SIDED) ** 2 / found.pairs
    leading = found.before**2 - weight * found.variance_before
    if leading <= 0:
        return None
    middle = (found.before * found.after - weight * found.covariance) / leading
    half = _root(middle**2 - (found.after**2 - weight * found.variance_after) / leading)
    return max(Fraction(), middle - half), middle + half
