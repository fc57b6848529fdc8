"""Figures are short, but never rounded into something that they are not."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalledger_kernel.gate.messages import cost_text, explain, rate_text, variant_summary
from evalledger_kernel.gate.numbers import dollars_text, lower_bound_text, number_text, percent_text
from evalledger_kernel.gate.reasons import broken
from evalledger_schemas.views import Cost, GateView, VariantCounts
from tests.support.streams import Stream, row, rows

SHARES = st.decimals(0, 1, places=7).map("{:f}".format)


@pytest.mark.parametrize(
    ("share", "minimum", "text"),
    [
        ("0.714285714285", "0.9", "71.4%"),
        ("0.666666666666", None, "66.7%"),
        ("0.5", None, "50%"),
        ("1", None, "100%"),
        ("0", None, "0%"),
        ("0.89996", "0.9", "89.996%"),
        ("0.90004", "0.9", "90%"),
        ("0.71428", "0.7142", "71.43%"),
        ("0.99996", None, "99.996%"),
        ("0.00004", None, "0.004%"),
        ("-0.05004", "-0.05", "-5.004%"),
        (0.9999999999999999, None, "100%"),
    ],
)
def test_a_percentage_has_more_digits_only_where_it_needs_them(share, minimum, text):
    assert percent_text(share, minimum) == text


@given(SHARES, SHARES)
def test_a_percentage_meets_its_minimum_and_is_none_or_all_only_if_the_share_is(share, minimum):
    exact = Fraction(share)
    shown = Fraction(percent_text(share, minimum).removesuffix("%")) / 100
    assert (shown >= Fraction(minimum), shown == 0, shown == 1) == (exact >= Fraction(minimum), exact == 0, exact == 1)


@pytest.mark.parametrize(
    ("number", "maximum", "text"),
    [
        ("0.666666666666", None, "0.667"),
        ("120.333333", None, "120.33"),
        ("0.0006125001", None, "0.000613"),
        ("7.0004", "7", "7.0004"),
        ("100", None, "100"),
    ],
)
def test_a_mean_is_short_unless_that_would_put_it_within_its_maximum(number, maximum, text):
    assert number_text(number, maximum=maximum) == text


@pytest.mark.parametrize(
    ("least", "words"),
    [
        ("0.9", "is 66.7% of cases, under the minimum of 90%"),
        ("0.66667", "is 66.6667% of cases, under the minimum of 66.667%"),
    ],
)
def test_a_reason_gives_its_bound_exactly_and_its_rate_below_it(least, words):
    stream = Stream({"rules": [{"passRate": {"min": least}}]}).measured(rows(*"PPF"))
    (reason,) = stream.replay.decision().reasons
    assert explain(reason, stream.workflow.version.policy) == f"the pass rate {words}"


def test_a_variants_rate_is_not_rounded_up_to_its_minimum():
    found = [row(case, mark, variant=name) for name in "ab" for case, mark in enumerate("PPF")]
    stream = Stream({"rules": [{"passRate": {"min": "0.667"}}]}).measured(found)
    decision = stream.replay.decision()
    gate = GateView(verdict=decision.verdict, reasons=decision.reasons, figures=decision.figures)
    counts = VariantCounts(variant=found[0].variant, row=0, passed=2, failed=1)
    assert variant_summary(counts, gate, stream.workflow.version.policy) == "2 of 3 rows passed; pass rate 66.67%"


@pytest.mark.parametrize(
    ("share", "text"),
    [("0.666666666666", "66.6%"), ("0.5", "50%"), ("0", "0%"), ("0.00009", "0.009%"), ("0.99999", "99.9%")],
)
def test_a_lower_bound_is_never_rounded_up(share, text):
    assert lower_bound_text(share) == text


@pytest.mark.parametrize(
    ("amount", "coverage", "text"),
    [
        ("0", "complete", "$0"),
        ("10", "complete", "$10"),
        ("1.5", "complete", "$1.50"),
        ("0.125", "complete", "$0.13"),
        ("9.999", "complete", "$10.00"),
        ("1234.56789", "complete", "$1,234.57"),
        ("0.0123456", "complete", "$0.0123"),
        ("0.000000000000000001", "complete", "$0.000000000000000001"),
        ("1.999", "partial", "at least $1.99"),
        ("0", "partial", "unknown"),
        ("0", "unknown", "unknown"),
    ],
)
def test_a_cost_is_rounded_as_money_is(amount, coverage, text):
    assert cost_text(Cost(known_usd=amount, coverage=coverage)) == text


@given(SHARES, SHARES, st.booleans())
def test_a_rounded_amount_stays_on_its_side_of_zero_and_of_the_maximum(amount, maximum, is_lower_bound):
    shown = Fraction(dollars_text(amount, maximum, is_lower_bound=is_lower_bound).removeprefix("$"))
    exact = Fraction(amount)
    assert (shown > 0, shown > Fraction(maximum)) == (exact > 0, exact > Fraction(maximum))
    assert shown <= exact or not is_lower_bound


def test_a_figure_beside_a_verdict_never_meets_the_bound_that_it_missed():
    reasons = [broken("cost_above_max", "2.5004", "2.5"), broken("pass_rate_below_min", "0.87496", "0.875")]
    gate, cost = GateView(verdict="fail", reasons=reasons), Cost(known_usd="2.5004", coverage="complete")
    assert (cost_text(cost), cost_text(cost, gate)) == ("$2.50", "$2.5004")
    assert explain(reasons[0], None) == "the known cost is $2.5004, over the maximum of $2.50"
    assert (rate_text(0.87496), rate_text(0.87496, gate)) == ("87.5%", "87.496%")
    assert [rate_text(share) for share in (2 / 3, 0.8996, 0.9, 0.07)] == ["66.7%", "89.96%", "90%", "7%"]
