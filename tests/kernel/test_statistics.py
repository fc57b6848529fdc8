import json
from fractions import Fraction
from math import log, sqrt
from random import Random

import pytest

from evalledger_kernel.gate import paired_statistics, statistics
from evalledger_kernel.gate.paired_statistics import Slack, critical_t, moments_of
from tests.support.paths import shared_file


@pytest.fixture
def vectors():
    return json.loads(shared_file("vectors/stats/gates.json").read_bytes())


def test_wilson_intervals_match_the_vectors(vectors):
    assert vectors["single"]
    for one in vectors["single"]:
        assert statistics.wilson(one["k"], one["n"]) == pytest.approx(one["wilson95"], abs=1e-9), one


def test_paired_statistics_and_verdicts_match_the_vectors(vectors):
    verdicts = set()
    for one in vectors["paired"]:
        table = one["n"], one["regressed"], one["improved"]
        assert statistics.tango(*table) == pytest.approx(one["tango95"], abs=1e-9), one
        assert statistics.mcnemar(*table[1:]) == pytest.approx(one["mcnemar_two_sided"], abs=1e-9), one
        verdicts.add(verdict := statistics.non_inferiority(*table, Fraction(1, 20)))
        assert verdict == one["verdict_margin_0_05"], one
    assert verdicts == {"pass", "fail", "inconclusive"}


def test_the_cases_needed_are_the_fewest_that_can_pass(vectors):
    needed = vectors["min_cases_to_pass_with_no_flips"]
    assert {margin: statistics.cases_needed(5, 0, 0, Fraction(margin)) for margin in needed} == needed


@pytest.fixture(scope="module")
def stats():
    """SciPy's statistics, which take too long to import wherever the tests are only collected."""
    from scipy import stats

    return stats


def tables():
    """Yields numbers of pairs, of those that regressed and of those that improved."""
    random = Random(19)
    yield from [(1, 0, 0), (30, 0, 0), (30, 0, 4), (30, 4, 0), (12, 6, 6)]
    for _ in range(40):
        pairs = random.randint(10, 400)
        yield pairs, random.randint(0, pairs // 4), random.randint(0, pairs // 4)


def tango_score(pairs, regressed, improved, difference):
    """Returns Tango's statistic, with the likelihood under that difference maximised by search, not by formula."""
    from scipy.optimize import minimize_scalar

    def misfit(lost):
        cells = (
            (regressed, lost),
            (improved, lost + difference),
            (pairs - regressed - improved, 1 - 2 * lost - difference),
        )
        return -sum(count * log(share) for count, share in cells if count)

    bounds = max(0, -difference), (1 - difference) / 2
    lost = minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": 1e-12}).x
    return (improved - regressed - pairs * difference) / sqrt(pairs * (2 * lost + difference * (1 - difference)))


def samples():
    """Yields the baseline's and the candidate's numbers, which are positive, skewed and correlated."""
    random = Random(19)
    for pairs in (5, 6, 8, 11, 12, 13, 20, 50, 200) * 4:
        before = [round(2 + random.lognormvariate(0, 0.5), 3) for _ in range(pairs)]
        growth = random.uniform(0.8, 1.4)
        yield before, [round(number * growth * random.uniform(0.8, 1.2), 3) for number in before]


def moments(before, after):
    return moments_of([(Fraction(str(old)), Fraction(str(new))) for old, new in zip(before, after, strict=True)])


@pytest.mark.slow
def test_wilson_and_mcnemar_match_statsmodels():
    from statsmodels.stats.contingency_tables import mcnemar
    from statsmodels.stats.proportion import proportion_confint

    for pairs, regressed, improved in tables():
        for passed in (regressed, pairs - regressed):
            expected = proportion_confint(passed, pairs, method="wilson")
            assert statistics.wilson(passed, pairs) == pytest.approx(expected, abs=1e-12)
        exact = mcnemar([[0, regressed], [improved, 0]], exact=True)
        assert statistics.mcnemar(regressed, improved) == pytest.approx(exact.pvalue)


@pytest.mark.slow
def test_tangos_interval_and_verdict_match_a_score_test_that_scipy_maximises(stats):
    verdicts = set()
    for table in tables():
        scores = [tango_score(*table, end) for end in statistics.tango(*table)]
        assert scores == pytest.approx(stats.norm.ppf([0.975, 0.025]), abs=1e-4), table
        above = stats.norm.sf(tango_score(*table, -0.05))
        verdicts.add(expected := "pass" if above < 0.05 else "fail" if above > 0.95 else "inconclusive")
        assert statistics.non_inferiority(*table, Fraction(1, 20)) == expected, table
    assert len(verdicts) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "share"), [(paired_statistics.ONE_SIDED, 0.95), (paired_statistics.TWO_SIDED, 0.975)]
)
def test_students_quantiles_match_scipy(stats, level, share):
    for pairs in (*range(5, 60), 1_000, 100_000):
        assert float(critical_t(pairs, level)) == pytest.approx(stats.t.ppf(share, pairs - 1), abs=1e-5), pairs


@pytest.mark.slow
def test_the_interval_of_a_difference_matches_scipy(stats):
    for before, after in samples():
        interval = map(float, paired_statistics.difference_interval(moments(before, after)))
        assert list(interval) == pytest.approx(stats.ttest_rel(after, before).confidence_interval(), abs=1e-5)


@pytest.mark.slow
def test_a_ratios_interval_ends_where_scipys_paired_test_rejects(stats):
    for before, after in samples():
        low, high = map(float, paired_statistics.ratio_interval(moments(before, after)))
        assert low < sum(after) / sum(before) < high
        for end in (low, high):
            assert stats.ttest_rel(after, [end * number for number in before]).pvalue == pytest.approx(0.05, abs=1e-5)


@pytest.mark.slow
def test_a_verdict_that_allows_for_no_jump_is_scipys_paired_test(stats):
    limit = Fraction("1.1")
    verdicts = set()
    for before, after in samples():
        under = stats.ttest_rel(after, [1.1 * number for number in before], alternative="less").pvalue
        verdicts.add(expected := "pass" if under < 0.05 else "fail" if under > 0.95 else "inconclusive")
        found = moments(before, after)
        slack = Slack(limit * found.before - found.after, found.variance(limit), jump=Fraction())
        assert slack.verdict(found.pairs) == expected
    assert len(verdicts) == 3


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [5, 20, 59, 61, 90, 120, 300])
def test_rare_large_drops_that_add_up_to_the_margin_seldom_pass(stats, pairs):
    def passes(drops):
        found = moments([1] * pairs, [0] * drops + [1] * (pairs - drops))
        return (
            Slack(Fraction(1, 20) + found.after - found.before, found.variance(), Fraction(1)).verdict(pairs) == "pass"
        )

    assert sum(stats.binom.pmf(drops, pairs, 0.05) for drops in range(pairs // 20 + 1) if passes(drops)) < 0.08


def test_the_quantiles_that_recorded_decisions_rest_on_never_change():
    quantiles = [int(critical_t(pairs, paired_statistics.ONE_SIDED) * 10**12) for pairs in (5, 11, 12, 100)]
    assert quantiles == [2131847000000, 1812462000000, 1795883949014, 1660391537759]


def test_there_is_no_interval_of_few_pairs_identical_pairs_or_a_baseline_that_may_be_zero():
    for before, after in ([1, 2, 3, 4], [2, 2, 5, 4]), ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5]):
        found = moments(before, after)
        assert (paired_statistics.difference_interval(found), paired_statistics.ratio_interval(found)) == (None, None)
    assert paired_statistics.ratio_interval(moments([0, 0, 0, 0, 9], [1, 2, 3, 4, 5])) is None
