"""Figures are short, but never rounded into something that they are not."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalledger_kernel.gate.messages import explain, variant_summary
from evalledger_kernel.gate.numbers import lower_bound_text, number_text, percent_text
from evalledger_schemas.views import GateView, VariantCounts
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
