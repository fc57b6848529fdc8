from fractions import Fraction
from itertools import product
from math import ceil
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_kernel.gate.messages import explain
from evalledger_schemas.events import AttemptStatus
from evalledger_schemas.policy import MAX_NAMED_CASES, MAX_RULES
from tests.support.streams import Stream, artifact, ended, row, rows, started


def decide(rule, found, policy=None, **run):
    stream = Stream({"rules": rule if isinstance(rule, list) else [rule]} | (policy or {}))
    decision = stream.measured(found, **run).replay.decision()
    for reason in decision.reasons:  # Every reason that a rule can give has its own words.
        assert reason.code not in explain(reason, stream.workflow.version.policy)
    return decision


def brief(*arguments, **options):
    decision = decide(*arguments, **options)
    return decision.verdict, *(reason.code for reason in decision.reasons)


def rate(least, **more):
    return {"passRate": {"min": least, **more}}


LOOSE = {"minCoverage": 0}
HALF_KNOWN = rows(*"PPPPPFFEUU")


@pytest.mark.parametrize(
    ("least", "expected"),
    [
        ("0.5", ("pass",)),
        ("0.51", ("inconclusive", "pass_rate_undecided")),
        ("0.8", ("inconclusive", "pass_rate_undecided")),
        ("0.81", ("fail", "pass_rate_below_min")),
    ],
)
def test_errors_and_unscored_rows_stay_in_the_denominator(least, expected):
    assert brief(rate(least), HALF_KNOWN, LOOSE) == expected


def test_a_reason_has_its_rule_the_observed_value_and_the_bound():
    (reason,) = decide([rate(0), rate("0.90")], rows(*"PPF")).reasons
    assert (reason.rule, reason.effect, reason.observed, reason.bound) == (1, "fail", "0.666666666666", "0.9")


def test_a_decision_names_its_policy_its_method_and_the_head_that_it_read():
    stream = Stream().measured()
    decision = stream.replay.decision()
    assert (decision.policy, decision.method, decision.inputs) == (stream.workflow.policy, 5, [stream.replay.head])


def test_arithmetic_is_exact():
    costs = [row(1, cost="0.1"), row(2, cost="0.2")]
    assert brief({"cost": {"maxUsd": "0.3"}}, costs) == ("pass",)
    assert brief(rate("0.33333333333333333334"), rows(*"PFF"))[0] == "fail"
    assert brief(rate("0.33333333333333333333"), rows(*"PFF"))[0] == "pass"


@pytest.mark.parametrize("status", sorted(set(get_args(AttemptStatus)) - {"succeeded", "missing_evidence"}))
def test_an_attempt_that_did_not_succeed_cannot_pass(status):
    assert brief(rate(0), rows("P"), LOOSE, status=status) == ("inconclusive", "attempt_not_succeeded")


def test_an_attempt_without_a_result_cannot_pass():
    stream = Stream({"rules": [rate(0)]} | LOOSE)
    stream.add(
        stream.workflow.opening("suite", None, None), started(), artifact(1, "log"), ended(1, "missing_evidence")
    )
    assert stream.replay.decision().verdict == "inconclusive"


@pytest.mark.parametrize(
    ("found", "planned", "code"),
    [("PP", None, "plan_unknown"), ("PP", 1, "plan_exceeded"), ("", 0, "plan_empty"), ("", 3, "nothing_scored")],
)
def test_without_a_usable_plan_or_any_score_nothing_passes(found, planned, code):
    assert brief(rate(0), rows(*found), LOOSE, planned=planned)[:2] == ("inconclusive", code)


def test_an_unknown_plan_fails_only_what_no_further_row_could_mend():
    assert brief(rate("0.99"), rows(*"FF"), planned=None) == ("inconclusive", "plan_unknown")
    assert brief(rate(1), rows(*"PF"), planned=None) == ("fail", "pass_rate_below_min", "plan_unknown")
    assert brief(rate(1), rows(*"PF"), {"repeats": "any"}, planned=None) == ("inconclusive", "plan_unknown")


@pytest.mark.parametrize("rule", [rate("0.5"), {"provenance": {"origin": "executed"}}, {"mustPass": {"cases": ["0"]}}])
def test_coverage_is_asked_of_every_policy(rule):
    assert brief(rule, rows(*"PPP"), planned=4, trials=1) == ("inconclusive", "coverage_below_min")
    assert brief(rule, rows(*"PPP"), {"minCoverage": "0.75"}, planned=4, trials=1, variants=1) == ("pass",)


def test_coverage_is_that_of_the_scores_that_the_rules_read():
    found = [row(case, "U", scores={"tone": ("1", True), "length": ("7", None)}) for case in range(2)]
    assert brief(rate(1, score="tone"), found) == ("pass",)
    assert brief({"mean": {"score": "length", "max": 7}}, found) == ("pass",)
    assert brief(rate(0, score="length"), found, LOOSE) == ("inconclusive", "score_missing")
    assert brief(rate(0, score="absent"), found, LOOSE) == ("inconclusive", "score_missing")


@pytest.mark.parametrize(("repeats", "passing"), [("all", 1), ("majority", 2), ("any", 4)])
def test_trials_become_one_outcome(repeats, passing):
    found = rows("PPPP", "PPPF", "PPFF", "PFFF", "FFFF")
    (reason,) = decide(rate(1), found, {"repeats": repeats}).reasons
    assert Fraction(reason.observed) == Fraction(passing, 5)


def test_a_case_has_the_stated_number_of_trials():
    assert brief(rate("0.5"), rows("P"), LOOSE, planned=2, trials=1, variants=1) == ("pass",)
    assert brief(rate("0.5"), rows("P"), LOOSE, planned=2, trials=2) == ("inconclusive", "pass_rate_undecided")


def test_where_rows_are_missing_and_trials_are_unstated_no_case_is_known_to_have_passed():
    first_round = rows(*"PPPPP")
    (reason,) = decide(rate("0.5"), first_round, LOOSE, planned=10, variants=1).reasons
    assert (reason.code, reason.observed) == ("pass_rate_undecided", "0")
    assert brief({"mustPass": {"cases": ["0"]}}, first_round, LOOSE, planned=6)[1] == "must_pass_undecided"
    assert brief(rate(1), rows(*"PF"), LOOSE, planned=3) == ("fail", "pass_rate_below_min")


def test_different_cases_under_one_name_are_not_trials_of_each_other():
    found = [row("same", "P", definition="easy"), row("same", "F", definition="hard")]
    assert brief(rate(1), found, {"repeats": "any"})[0] == "fail"


def test_named_cases_fail_stay_open_or_are_missing():
    decision = decide({"mustPass": {"cases": ["0", "1", "2", "9", row(0).case]}}, rows(*"PFE"), LOOSE)
    found = [(reason.code, reason.cases) for reason in decision.reasons]
    assert found == [("must_pass_failed", [1]), ("must_pass_undecided", [2]), ("case_missing", [3])]


def test_a_named_case_must_pass_in_every_variant():
    rule, others = {"mustPass": {"cases": ["a"]}}, [row("a", variant="x"), row("b", variant="y")]
    assert brief(rule, [*others, row("a", "F", variant="y")])[0] == "fail"
    assert brief(rule, others, LOOSE, planned=3, trials=1) == ("inconclusive", "must_pass_undecided")
    assert brief(rule, others[:1], LOOSE, planned=2, trials=1, variants=2) == ("inconclusive", "must_pass_undecided")
    assert brief(rule, others[:1], LOOSE, planned=2, trials=1, variants=1) == ("pass",)


@pytest.mark.parametrize(
    ("costs", "run", "expected"),
    [
        (["0", "0"], {}, ("pass",)),
        ([None, None], {}, ("inconclusive", "cost_unknown")),
        (["0.5", None], {}, ("inconclusive", "cost_partial")),
        (["0.5"], {"planned": 2}, ("inconclusive", "cost_partial")),
        (["1.01", None], {}, ("fail", "cost_above_max")),
    ],
)
def test_a_cost_rule_cannot_pass_on_partial_or_unknown_cost(costs, run, expected):
    found = [row(case, cost=cost) for case, cost in enumerate(costs)]
    assert brief({"cost": {"maxUsd": 1}}, found, LOOSE, **run) == expected


@pytest.mark.parametrize(
    ("bounds", "last", "expected"),
    [
        ({"min": "0.5", "max": "0.5"}, "0", ("pass",)),
        ({"min": "0.51"}, "0", ("fail", "mean_below_min")),
        ({"max": "0.49"}, "0", ("fail", "mean_above_max")),
        ({"min": "0"}, None, ("inconclusive", "mean_undecided")),
    ],
)
def test_a_mean_is_over_cases_and_needs_every_value(bounds, last, expected):
    found = [row(0, trial=trial, scores={"s": ("1", None)}) for trial in (1, 2, 3)]
    assert brief({"mean": {"score": "s", **bounds}}, [*found, row(1, scores={"s": (last, None)})], LOOSE) == expected


@pytest.mark.parametrize(
    ("asked", "run", "code"),
    [
        ({"origin": "imported"}, {}, "origin_not_allowed"),
        ({"isolation": "sandbox"}, {"isolation": "none"}, "isolation_not_allowed"),
        ({"hosts": ["managed", "ci"]}, {}, "host_not_allowed"),
        ({"subject": "separate"}, {}, "subject_not_separate"),
    ],
)
def test_provenance_fails_a_run_that_was_made_another_way(asked, run, code):
    assert brief({"provenance": asked}, rows("P"), **run) == ("fail", code)
    strict = {"origin": "executed", "isolation": "sandbox", "hosts": ["ci"], "subject": "separate"}
    assert brief({"provenance": strict}, rows("P"), scope="ci", mode="separate") == ("pass",)


def test_the_largest_decision_fits_in_one_event():
    cases = {"mustPass": {"cases": [str(case) for case in range(MAX_NAMED_CASES)]}}
    strict = {
        "provenance": {"origin": "imported", "isolation": "sandbox", "hosts": ["managed", "ci"], "subject": "separate"}
    }
    stream = Stream({"rules": [cases, *[strict] * (MAX_RULES - 1)]}).sealed(isolation="none")
    assert 40_000 < len(stream.lines[-2]) <= MAX_LINE_BYTES


def by_brute_force(possible_worlds):
    met = set(possible_worlds)
    return "pass" if met == {True} else "fail" if met == {False} else "inconclusive"


@st.composite
def grids(draw):
    """Cases by trials. `-` is a row that never appeared."""
    trials = draw(st.integers(1, 3))
    return draw(st.lists(st.text("PPFFEU-", min_size=trials, max_size=trials), min_size=1, max_size=3))


ENOUGH = {"all": all, "any": any, "majority": lambda trials: sum(trials) * 2 > len(trials)}


@settings(max_examples=400)
@given(grids(), st.sampled_from(list(ENOUGH)), st.sampled_from(["0", "0.3", "0.5", "0.67", "1"]), st.booleans())
def test_a_verdict_holds_however_the_unknown_rows_come_out(grid, repeats, least, trials_stated):
    choices = [list(product(*({"P": [True], "F": [False]}.get(mark, [True, False]) for mark in case))) for case in grid]
    expected = by_brute_force(
        Fraction(sum(map(ENOUGH[repeats], world)), len(grid)) >= Fraction(least) for world in product(*choices)
    )
    found, trials = rows(*(case.replace("-", "") for case in grid)), len(grid[0])
    verdict = decide(
        rate(least),
        found,
        LOOSE | {"repeats": repeats},
        planned=len(grid) * trials,
        trials=trials if trials_stated else None,
        variants=1,
    ).verdict
    if expected == "pass" and not set("".join(grid)) & set("PF"):
        expected = "inconclusive"
    if trials_stated or "-" not in "".join(grid):
        assert verdict == expected
    else:
        assert verdict in (expected, "inconclusive")


@given(st.lists(st.none() | st.integers(0, 20), min_size=1, max_size=6), st.integers(0, 2), st.integers(1, 100))
def test_a_latency_verdict_holds_however_fast_the_unknown_rows_were(latencies, missing, percentile):
    worlds = product(*([0, 99] if latency is None else [latency] for latency in [*latencies, *[None] * missing]))
    rank = ceil(Fraction(percentile * (len(latencies) + missing), 100))
    found = [row(case, latency=latency) for case, latency in enumerate(latencies)]
    rule = {"latency": {"percentile": percentile, "maxMs": 10}}
    verdict = decide(rule, found, LOOSE, planned=len(found) + missing, variants=1).verdict
    assert verdict == by_brute_force(sorted(world)[rank - 1] <= 10 for world in worlds)


@given(grids(), st.sampled_from(list(ENOUGH)), st.integers(1, 5))
def test_under_full_coverage_only_a_whole_run_passes_however_it_is_chunked(grid, repeats, chunk):
    found = rows(*(case.replace("-", "") for case in grid))
    verdict = decide(rate(0), found, {"repeats": repeats}, planned=len("".join(grid)), chunk=chunk).verdict
    assert (verdict == "pass") == (set("".join(grid)) <= set("PF"))
