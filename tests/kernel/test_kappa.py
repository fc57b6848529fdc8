"""Cohen's kappa and its interval."""

from fractions import Fraction
from itertools import product
from math import comb

import pytest

from evalledger_kernel.gate.kappa import Confusion, kappa, kappa_interval


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # statsmodels also tests against zero, which may divide by it.
def test_kappa_and_its_interval_are_those_of_statsmodels():
    from statsmodels.stats.inter_rater import cohens_kappa

    for counts in product((1, 7, 450), (0, 2, 31), (0, 5, 90), (1, 12, 200)):
        plain, adjusted = (
            cohens_kappa([[counts[0] + added, counts[1] + added], [counts[2] + added, counts[3] + added]])
            for added in (0, 1)
        )
        ends = [adjusted.kappa_low, adjusted.kappa_upp]
        ends += [plain.kappa_low, plain.kappa_upp] if plain.var_kappa > 0 else [plain.kappa]
        assert kappa(Confusion(*counts)) == pytest.approx(plain.kappa, abs=1e-12)
        assert kappa_interval(Confusion(*counts)) == pytest.approx((max(-1, min(ends)), min(1, max(ends))), abs=1e-6)


@pytest.mark.parametrize("counts", [(0, 0, 0, 0), (50, 0, 0, 0), (0, 0, 0, 50), (49, 1, 0, 0)])
def test_kappa_is_undefined_until_people_have_passed_and_failed_answers(counts):
    assert (kappa(Confusion(*counts)), kappa_interval(Confusion(*counts))) == (None, None)


def test_two_answers_that_agree_show_nothing():
    low, high = kappa_interval(Confusion(1, 0, 0, 1))
    assert (low < 0, high) == (True, 1)


@pytest.mark.parametrize("counts", [(10**6, 0, 1, 0), (95, 0, 5, 0), (1, 0, 1, 0)])
def test_an_evaluator_that_passes_everything_is_never_shown_to_agree(counts):
    assert kappa(Confusion(*counts)) == 0 >= kappa_interval(Confusion(*counts))[0]


def test_the_lower_end_is_seldom_above_the_true_kappa_of_few_answers():
    answers, right, wrong, true_kappa = 16, Fraction(9, 20), Fraction(1, 20), Fraction(4, 5)
    overstated = Fraction(0)
    for first, second, third in product(range(answers + 1), repeat=3):
        table = Confusion(first, second, third, answers - first - second - third)
        if table.both_fail >= 0 and (interval := kappa_interval(table)) and interval[0] > true_kappa:
            ways = comb(answers, first) * comb(answers - first, second) * comb(answers - first - second, third)
            overstated += ways * right ** (first + table.both_fail) * wrong ** (second + third)
    assert overstated < Fraction(1, 40)
