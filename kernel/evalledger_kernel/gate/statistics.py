"""Statistics for comparing two runs on the same cases.

A verdict uses only `non_inferiority`, which is exact. The intervals and the p-value are floats, and are only shown.
"""

from bisect import bisect_left
from fractions import Fraction
from math import exp, fsum, lgamma, log, sqrt

from evalledger_schemas.base import Verdict

_Z_ONE_SIDED = Fraction("1.644854")
_Z_TWO_SIDED = 1.959963984540054
_MOST_CASES = 10**8


def _is_above(n: int, b: Fraction, c: Fraction, d: Fraction) -> bool:
    """Runs Tango's score test that the difference in pass rates is above `d`, without square roots, so exactly.

    Of `n` pairs, `b` regressed and `c` improved.
    """
    t = c - b - n * d
    linear = -b - c + (2 * n - c + b) * d
    left = 2 * t**2 / _Z_ONE_SIDED**2 - 2 * n * d * (1 - d) + linear
    return t > 0 and left > 0 and left**2 > linear**2 + 8 * n * b * d * (1 - d)


def non_inferiority(pairs: int, regressed: Fraction | int, improved: Fraction | int, margin: Fraction) -> Verdict:
    """Tests, at 95% confidence, whether the pass rate fell by less than `margin` (pass) or by more (fail)."""
    b, c = Fraction(regressed), Fraction(improved)
    if _is_above(pairs, b, c, -margin):
        return "pass"
    return "fail" if _is_above(pairs, c, b, margin) else "inconclusive"


def cases_needed(pairs: int, regressed: int, improved: int, margin: Fraction) -> int | None:
    """Returns how many cases would give a verdict either way, if cases went on changing at these rates."""

    def is_enough(n: int) -> bool:
        return (
            non_inferiority(n, Fraction(regressed * n, pairs), Fraction(improved * n, pairs), margin) != "inconclusive"
        )

    needed = bisect_left(range(_MOST_CASES), True, lo=pairs, key=is_enough)
    return needed if needed < _MOST_CASES else None


def wilson(passed: int, cases: int) -> list[float]:
    """Returns the 95% Wilson interval of a pass rate."""
    square = _Z_TWO_SIDED**2
    half = _Z_TWO_SIDED * sqrt(passed * (cases - passed) / cases + square / 4)
    return [min(1.0, max(0.0, (passed + square / 2 + offset) / (cases + square))) for offset in (-half, half)]


def _lowest_difference(n: int, b: int, c: int) -> float:
    low, high = -1.0, (c - b) / n
    for _ in range(60):
        d = (low + high) / 2
        linear = -b - c + (2 * n - c + b) * d
        share = (sqrt(max(0, linear**2 + 8 * n * b * d * (1 - d))) - linear) / (4 * n)
        is_refuted = c - b - n * d > _Z_TWO_SIDED * sqrt(max(0, n * (2 * share + d * (1 - d))))
        low, high = (d, high) if is_refuted else (low, d)
    return high


def tango(pairs: int, regressed: int, improved: int) -> list[float]:
    """Returns Tango's 95% interval of the change in pass rate."""
    return [_lowest_difference(pairs, regressed, improved), -_lowest_difference(pairs, improved, regressed)]


def mcnemar(regressed: int, improved: int) -> float:
    """Returns the two-sided p-value of McNemar's exact test."""
    n = regressed + improved
    terms = (
        lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) - n * log(2) for k in range(min(regressed, improved) + 1)
    )
    return min(1.0, 2 * fsum(map(exp, terms)))
