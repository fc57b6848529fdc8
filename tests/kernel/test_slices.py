"""Rules that are held to some of the cases, by `where`, `whereNot` and `each`."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from evalledger_kernel.events.envelope import MAX_LINE_BYTES, read_admitted
from evalledger_kernel.gate.faults import faults_first, rows_at_fault
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.messages import explain
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.slices import MAX_GROUPS
from evalledger_kernel.gate.verdict import decide
from evalledger_kernel.tags import UNKNOWN, tag_fingerprint
from evalledger_schemas.agreement import MAX_CALIBRATION_PASSES
from evalledger_schemas.api import RowView
from evalledger_schemas.policy import MAX_NAMED_CASES, MAX_RULES, Policy
from tests.support.streams import TIME, Stream, row

SAFETY = {"category": "safety"}
ALL_SAFE = {"mustPass": {"where": SAFETY}}
THE_REST = {"passRate": {"min": "0.8", "whereNot": SAFETY}}
EACH_HALF = {"passRate": {"min": "0.5", "each": "category"}}


def tags(**named):
    """Returns tags as a row signs them. Spaces part several values, and `?` is one that is not known."""
    return {
        tag_fingerprint(key): [UNKNOWN if value == "?" else tag_fingerprint(value) for value in values.split()]
        for key, values in named.items()
    }


def cases(category, marks, **more):
    own = tags(category=category) if category else {}
    return [row(f"{category}-{n}", mark, tags=own, grader="0" * 16, **more) for n, mark in enumerate(marks)]


def data_of(policy, found, keeps, **run):
    data = RunData(policy, False, keeps)
    for line in Stream().sealed(found, **{"trials": 1, "chunk": 50} | run).lines:
        data.follow(read_admitted(line))
    return data


def gate_of(rules, found, baseline=None, settings=None, time=None, **run):
    policy = Policy.model_validate({"rules": rules} | (settings or {}))
    before = data_of(policy, baseline, True) if baseline else None
    gate = decide(policy, GateInput(data_of(policy, found, bool(baseline), **run), before, time=time))
    for reason in gate.reasons:
        assert reason.code not in explain(reason, policy) + explain(reason, None)
    return gate, policy


def brief(*arguments, **options):
    gate, _ = gate_of(*arguments, **options)
    return gate.verdict, *(reason.code for reason in gate.reasons)


@pytest.mark.parametrize(
    ("safety", "rest", "expected"),
    [
        ("PP", "PPPPF", ("pass",)),
        ("PF", "P" * 20, ("fail", "must_pass_failed")),
        ("P" * 20, "PPPFF", ("fail", "pass_rate_below_min")),
        ("", "PPP", ("inconclusive", "slice_empty", "tag_missing")),
        ("PP", "", ("inconclusive", "slice_empty")),
    ],
)
def test_every_safety_case_must_pass_and_most_of_the_rest(safety, rest, expected):
    assert brief([ALL_SAFE, THE_REST], cases("safety", safety) + cases("", rest)) == expected


@pytest.mark.parametrize(
    ("where", "failed"),
    [
        ({"Category": " SAFETY "}, "2"),
        ({"category": "safety", "tier": 1}, "1"),
        ({"category": ["billing", "legal"]}, "2"),
    ],
)
def test_all_keys_must_match_and_any_of_a_keys_values(where, failed):
    found = [
        row(1, "F", tags=tags(category="safety", tier="1")),
        row(2, "F", tags=tags(category="safety legal", tier="2")),
        row(3, "F", tags=tags(category="billing", tier="1")),
    ]
    gate, _ = gate_of([{"mustPass": {"where": where}}], found)
    assert [reason.observed for reason in gate.reasons] == [failed]


def test_a_slice_that_a_missing_row_may_belong_to_cannot_pass_but_can_fail():
    loose = {"settings": {"minCoverage": 0}, "planned": 4}
    assert brief([ALL_SAFE], cases("safety", "PPP"), **loose) == ("inconclusive", "slice_incomplete")
    assert brief([EACH_HALF], cases("safety", "PPP"), **loose) == ("inconclusive", "slice_incomplete")
    assert brief([ALL_SAFE], cases("safety", "PPF"), **loose) == ("fail", "must_pass_failed", "slice_incomplete")


def test_a_missing_trial_of_another_case_does_not_belong_to_the_slice():
    found = [*cases("safety", "P"), *cases("safety", "P", trial=2), *cases("billing", "P")]
    assert brief([ALL_SAFE], found, settings={"minCoverage": 0}, planned=4, trials=2) == ("pass",)


@pytest.mark.parametrize("rule", [ALL_SAFE, THE_REST, EACH_HALF])
@pytest.mark.parametrize("unknown", [None, tags(category="?"), {UNKNOWN: []}])
def test_a_row_whose_tag_is_unknown_cannot_give_a_pass(rule, unknown):
    found = [*cases("safety", "PP"), *cases("billing", "PPPP"), row("other", tags=unknown)]
    assert brief([rule], found) == ("inconclusive", "tags_unknown")


def test_a_case_is_in_the_slice_of_any_of_its_trials():
    found = [row(1, "F", tags={}), row(1, "P", trial=2, tags=tags(category="safety"))]
    assert brief([ALL_SAFE], found, trials=2) == ("fail", "must_pass_failed")


def test_each_group_is_held_to_the_rule_and_so_are_the_cases_without_the_tag():
    gate, policy = gate_of([EACH_HALF], cases("billing", "P" * 9) + cases("safety", "PFF") + cases("", "PFFF"))
    assert [explain(reason, policy, {tag_fingerprint("safety"): "Safety"}) for reason in gate.reasons] == [
        "in category `Safety`, the pass rate is 33.3% of cases, under the minimum of 50%",
        "in the cases with no category, the pass rate is 25% of cases, under the minimum of 50%",
    ]
    assert "safety" not in gate.model_dump_json().lower()


def test_each_by_a_tag_that_no_case_has_or_that_has_too_many_values_cannot_pass():
    assert brief([EACH_HALF], cases("", "PP")) == ("inconclusive", "tag_missing")
    found = [row(number, tags=tags(category=str(number))) for number in range(MAX_GROUPS + 1)]
    assert brief([EACH_HALF], found) == ("inconclusive", "too_many_groups")


def test_coverage_is_held_in_each_slice_and_only_there():
    rule = {"passRate": {"min": "0.5", "where": SAFETY}}
    found = cases("safety", "PE") + cases("", "P" * 18)
    assert brief([rule], found, settings={"minCoverage": "0.9"}) == ("inconclusive", "coverage_below_min")
    scored = cases("safety", "PP", scores={"harm": ("0", None)}) + cases("", "PP")
    assert brief([{"mean": {"score": "harm", "max": 0, "where": SAFETY}}], scored) == ("pass",)


def test_an_error_outside_every_slice_still_counts():
    assert brief([ALL_SAFE], cases("safety", "PP") + cases("", "E")) == ("inconclusive", "coverage_below_min")


def test_each_variant_must_meet_the_rule_in_each_group():
    found = cases("safety", "PP", variant="a") + cases("safety", "FF", variant="b")
    gate, _ = gate_of([EACH_HALF], found)
    assert [(one.group, one.variant) for one in gate.reasons] == [(tag_fingerprint("safety"), found[-1].variant)]
    pooled = {"variants": "pooled"}
    assert brief([EACH_HALF], found, settings=pooled) == ("pass",)
    assert brief([{"passRate": {"min": "0.5", "each": "variant"}}], found, settings=pooled)[0] == "fail"


def test_latency_and_review_read_only_the_slice():
    found = cases("safety", "PP", latency=10) + cases("", "PPP", latency=900)
    assert brief([{"latency": {"maxMs": 10, "where": SAFETY}}], found) == ("pass",)
    assert brief([{"latency": {"maxMs": 10, "whereNot": SAFETY}}], found) == ("fail", "latency_above_max")
    gate, _ = gate_of([{"review": {"where": SAFETY}}], found)
    assert [(one.code, one.bound) for one in gate.reasons] == [("review_pending", "2")]


def test_regressions_are_counted_in_the_slice():
    rules = [{"regressions": {"max": 0, "where": SAFETY}}]
    before = cases("safety", "PP") + cases("", "PP")
    assert brief(rules, cases("safety", "PP") + cases("", "FF"), before) == ("pass",)
    assert brief(rules, cases("safety", "PF") + cases("", "PP"), before) == ("fail", "regressions_above_max")


@pytest.mark.parametrize(
    ("kind", "bounds"),
    [
        ("costRatio", {"max": "1.5"}),
        ("latencyRatio", {"max": "1.5"}),
        ("meanNonInferior", {"score": "tone", "margin": "0.1"}),
        ("nonInferior", {"margin": "0.2"}),
    ],
)
def test_a_paired_rule_reads_only_the_pairs_of_its_slice(kind, bounds):
    good = {"cost": "1", "latency": 10, "scores": {"tone": ("1", None)}}
    bad = {"cost": "9", "latency": 90, "scores": {"tone": ("0", None)}}
    before = cases("safety", "P" * 60, **good) + cases("other", "P" * 60, **good)
    after = cases("safety", "P" * 60, **good) + cases("other", "F" * 60, **bad)
    assert brief([{kind: bounds | {"where": SAFETY}}], after, before) == ("pass",)
    gate, _ = gate_of([{kind: bounds | {"each": "category"}}], after, before)
    assert [(one.effect, one.group) for one in gate.reasons] == [("fail", tag_fingerprint("other"))]


def test_a_misspelt_key_in_where_not_cannot_let_easy_cases_raise_the_rate():
    found = cases("easy", "P" * 8) + cases("hard", "PF")

    def verdict(**left_out):
        return brief([{"passRate": {"min": "0.8", "whereNot": left_out}}], found)

    assert verdict(category="easy") == ("fail", "pass_rate_below_min")
    assert verdict(catgory="easy") == ("inconclusive", "tag_missing")
    assert verdict(category="retired") == ("pass",)


def test_a_case_cannot_leave_its_slice_unnoticed():
    rules = [{"regressions": {"max": 0, "where": SAFETY}}]
    before = cases("safety", "PP")
    moved = before[1].model_copy(update={"tags": tags(category="other"), "outcome": "failed"})
    assert brief(rules, [before[0], moved], before) == ("inconclusive", "cases_edited")
    untagged = [one.model_copy(update={"tags": None}) for one in before]
    assert brief(rules, before, untagged) == ("inconclusive", "baseline_outdated")


def test_a_renamed_variant_cannot_leave_its_slice_unnoticed():
    rules = [{"regressions": {"max": 0, "whereNot": {"variant": "draft"}}}]
    before = [row(case, tags=tags(variant="live"), grader="0" * 16) for case in range(2)]
    after = [before[0], row(1, "F", tags=tags(variant="draft"), grader="0" * 16)]
    assert brief(rules, after, before) == ("inconclusive", "cases_left_slice")


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["safety", "other", "?"]), st.sampled_from("PPFE")), min_size=1, max_size=5))
def test_a_certain_verdict_holds_however_the_unknown_tags_and_outcomes_come_out(drawn):
    found = [row(number, mark, tags=tags(category=category)) for number, (category, mark) in enumerate(drawn)]
    verdict = brief([{"passRate": {"min": "0.6", "where": SAFETY}}], found, settings={"minCoverage": 0})[0]
    places = {"safety": [True], "other": [False], "?": [True, False]}
    results = {"P": [True], "F": [False], "E": [True, False]}
    for world in product(*(product(places[category], results[mark]) for category, mark in drawn)):
        inside = [passed for is_inside, passed in world if is_inside]
        is_met = bool(inside) and 5 * sum(inside) >= 3 * len(inside)
        assert verdict != ("fail" if is_met else "pass")


def test_the_rows_behind_a_broken_rule_are_found_and_listed_first():
    found = cases("", "FFPPPPPPPP") + cases("safety", "PF")
    found = [one.model_copy(update={"index": index}) for index, one in enumerate(found)]
    gate, policy = gate_of([THE_REST, ALL_SAFE], found)
    (reason,) = gate.reasons
    assert explain(reason, policy) == "where category is `safety`, 1 case that must pass failed"
    assert [one.row.index for one in rows_at_fault(reason, policy, gate, (RowView(row=one) for one in found))] == [11]
    assert [one.index for one in faults_first(policy, gate, found, 3)] == [11, 0, 1]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"mustPass": {}}, "say which cases"),
        ({"mustPass": {"cases": ["a"], "each": "category"}}, "remove `each`"),
        ({"mustPass": {"where": {}}}, "give a tag and its value"),
        ({"mustPass": {"where": "safety"}}, "give a tag and its value"),
        ({"mustPass": {"where": {"category": " "}}}, "cannot be empty"),
        ({"mustPass": {"where": {"category": []}}}, "at least 1"),
        ({"cost": {"maxUsd": 1, "where": SAFETY}}, "Extra inputs"),
    ],
)
def test_a_slice_that_says_nothing_is_refused(rule, words):
    with pytest.raises(ValidationError, match=words):
        Policy.model_validate({"rules": [rule]})


def test_a_rate_of_no_known_passes_is_not_called_zero():
    gate, policy = gate_of([{"passRate": {"min": 1}}], cases("", "PPF"), planned=4, trials=None)
    assert gate.reasons[0].observed == "0"
    assert explain(gate.reasons[0], policy).endswith("no case is known to have passed")


def test_the_largest_decision_over_many_groups_fits_in_one_event():
    named = {"mustPass": {"cases": [str(case) for case in range(MAX_NAMED_CASES)]}}
    names = [f"s{number}" for number in range(MAX_RULES - 1)]
    rules = [{"passRate": {"min": "0.999999999999", "score": name, "each": "category"}} for name in names]
    rules[:2] = [{"passRate": {"min": "0.999999999999", "score": name}} for name in names[:2]]
    scores = dict.fromkeys(names, ("0", False))
    found = [
        row(
            f"c{case}",
            "F",
            variant=str(variant),
            scores=scores if case else {},
            tags=tags(category="a b"),
            index=99_999,
        )
        for variant in range(30)
        for case in range(3)
    ]
    quarantine = [{"case": f"q{number}", "reason": "flaky", "expires": "2099-01-01"} for number in range(200)]
    stream = Stream({"rules": [named, *rules], "quarantine": quarantine}).measured(found)
    decision = stream.replay.decision(time=TIME)
    assert {"case_missing", "quarantined_case_missing", "coverage_below_min"} < {one.code for one in decision.reasons}
    # Each calibration pass adds its own head and that of its run's labels.
    head = decision.inputs[0].model_copy(update={"stream": f"control/labels/{stream.run}", "seq": 9_999_999})
    largest = decision.model_copy(update={"inputs": [head] * (2 * MAX_CALIBRATION_PASSES + 7)})
    assert 40_000 < len(stream.author.sign(largest, stream.replay.head, TIME).line) <= MAX_LINE_BYTES
