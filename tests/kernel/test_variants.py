"""Each variant meets a rule alone, and an edited variant still pairs with its baseline's."""

from fractions import Fraction
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_kernel.gate.pairs import match_variants
from evalledger_schemas.policy import MAX_NAMED_CASES, MAX_RULES
from evalledger_schemas.rows import VariantParts
from tests.support.streams import Stream, row

OLD, NEW = digest(b"old"), digest(b"new")
LOOSE = {"minCoverage": 0}


def two_models(old, new):
    """A row that passes scores 1 and takes 10 ms. Any other scores 0 and takes 900 ms."""
    return [
        row(case, mark, variant=name, scores={"s": (str(int(mark == "P")), None)}, latency=10 if mark == "P" else 900)
        for name, marks in (("old", old), ("new", new))
        for case, mark in enumerate(marks)
    ]


def decision(rule, found, policy=None, method=5, **run):
    return Stream({"rules": [rule]} | (policy or {})).measured(found, **run).replay.decision(method)


@pytest.mark.parametrize(
    ("rule", "code", "figures"),
    [
        ({"passRate": {"min": "0.8"}}, "pass_rate_below_min", {OLD: "1", NEW: "0.6"}),
        ({"mean": {"score": "s", "min": "0.8"}}, "mean_below_min", {OLD: "1", NEW: "0.6"}),
        ({"latency": {"percentile": 80, "maxMs": 100}}, "latency_above_max", {OLD: "10", NEW: "900"}),
    ],
)
def test_a_strong_variant_hides_a_weak_one_only_where_the_policy_pools_them(rule, code, figures):
    found = two_models("PPPPP", "PPPFF")
    made = decision(rule, found)
    assert (made.verdict, [(reason.code, reason.variant) for reason in made.reasons]) == ("fail", [(code, NEW)])
    assert {figure.variant: figure.observed for figure in made.figures} == figures
    pooled = decision(rule, found, {"variants": "pooled"})
    assert (pooled.verdict, pooled.figures) == ("pass", None)


def test_a_decision_of_an_earlier_method_replays_as_it_was_signed():
    earlier = decision({"passRate": {"min": "0.8"}}, two_models("PPPPP", "PPPFF"), method=1)
    assert (earlier.verdict, earlier.method, earlier.figures) == ("pass", 1, None)


def test_each_variant_needs_its_own_coverage():
    (reason,) = decision({"passRate": {"min": 0}}, two_models("PPPPP", "PPPEE"), {"minCoverage": "0.8"}).reasons
    assert (reason.code, reason.variant, reason.observed) == ("coverage_below_min", NEW, "0.6")


@pytest.mark.parametrize("stated", [2, None])
def test_a_variant_that_never_appeared_has_not_met_the_rule(stated):
    made = decision({"passRate": {"min": "0.5"}}, two_models("PPP", ""), LOOSE, planned=6, trials=1, variants=stated)
    assert [reason.code for reason in made.reasons] == ["variant_missing"]


@given(st.lists(st.text("PPFE-", min_size=3, max_size=3), min_size=2, max_size=2), st.sampled_from(["0.3", "0.6", "1"]))
def test_a_verdict_holds_for_each_variant_however_the_unknown_rows_come_out(grid, least):
    def is_met(marks):
        worlds = product(*({"P": [1], "F": [0]}.get(mark, [0, 1]) for mark in marks))
        return {Fraction(sum(world), 3) >= Fraction(least) for world in worlds}

    found = two_models(*(marks.replace("-", "") for marks in grid))
    verdict = decision({"passRate": {"min": least}}, found, LOOSE, planned=6, trials=1, variants=2).verdict
    met = [is_met(marks) for marks in grid]
    assert verdict != "pass" or met == [{True}, {True}]
    assert verdict != "fail" or {False} in met


def test_the_largest_decision_over_many_variants_fits_in_one_event():
    cases = {"mustPass": {"cases": [str(case) for case in range(MAX_NAMED_CASES)]}}
    names = [f"s{number}" for number in range(MAX_RULES - 1)]
    rules = [{"passRate": {"min": "0.999999999999", "score": name}} for name in names]
    scores = dict.fromkeys(names, ("0", False))
    found = [
        row(f"c{case}", "F", variant=str(variant), scores=scores if case else {})
        for variant in range(30)
        for case in range(3)
    ]
    stream = Stream({"rules": [cases, *rules]}).sealed(found)
    assert 40_000 < len(stream.lines[-2]) <= MAX_LINE_BYTES


def variants(*names, ordered=True):
    """Each name is a model's hex digit and then a prompt's."""
    return {
        name: VariantParts(model=name[0] * 16, prompt=name[1] * 16, position=place if ordered else None)
        for place, name in enumerate(names)
    }


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["a1", "b1"], ["b2", "a2"], {"a2": "a1", "b2": "b1"}),
        (["a1", "a2"], ["b1", "b2"], {"b1": "a1", "b2": "a2"}),
        (["a1", "a2", "b1", "b2"], ["a1", "a3", "b1", "b3"], {"a3": "a2", "b3": "b2"}),
        (["a1", "a2"], ["a3", "a4"], {"a3": "a1", "a4": "a2"}),
        (["a1", "b1"], ["c2", "a2", "b2"], {"a2": "a1", "b2": "b1"}),
        (["a1", "b1"], ["a1"], {}),
        (["a1", "a2"], ["a3"], {}),
    ],
)
def test_an_edited_variant_pairs_by_what_stayed_the_same(before, after, expected):
    assert match_variants(variants(*before), variants(*after)) == expected


def test_several_edited_variants_with_no_order_are_not_guessed_at():
    assert match_variants(variants("a1", "a2", ordered=False), variants("a3", "a4", ordered=False)) == {}
