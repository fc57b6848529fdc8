"""The rules that hold a mean score, the cost and the latency to the baseline's."""

import pytest
from pydantic import ValidationError

from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.messages import explain
from evalledger_kernel.gate.pass_scores import NOT_APPLICABLE, GradedColumn, PassScores
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.verdict import INCOMPARABLE, decide
from evalledger_kernel.tags import tag_fingerprint
from evalledger_schemas.passes import Scale
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Score
from tests.support.streams import TIME, Stream, row

MEAN = {"meanNonInferior": {"score": "s", "margin": "0.1"}}
COST = {"costRatio": {"max": "1.2"}}
LATENCY = {"latencyRatio": {"max": "1.2"}}
GRADER = "a" * 16


def trial(case, number, outcome="P", passed=None, score_grader=GRADER, **changes):
    """Returns a row whose score and cost are this number, and whose latency is that many seconds."""
    text = None if number is None else str(number)
    latency = None if number is None else round(number * 1_000)
    found = row(case, outcome, cost=text, latency=latency, grader=GRADER, **changes)
    return found.model_copy(update={"scores": {"s": Score(value=text, passed=passed, grader=score_grader)}})


def cases(numbers, **changes):
    return [trial(case, number, **changes) for case, number in enumerate(numbers)]


def run_data(policy, found, scale=None, **run):
    """With a `scale`, the rows' values become a grading pass's, in which an absent one is not applicable."""
    found = [one.model_copy(update={"index": index}) for index, one in enumerate(found)]
    data = RunData(policy, is_graded=False, keeps=True)
    for line in Stream().measured(found, chunk=50, **run).lines:
        data.follow(read_admitted(line))
    if scale:
        data.graded = PassScores()
        data.graded.is_completed = True
        data.graded.columns = [GradedColumn(scale, [one.scores["s"].value or NOT_APPLICABLE for one in found])]
    return data


def reasons(rule, before, after, settings=None, scale=None, **run):
    policy = Policy.model_validate({"rules": [rule], "minCoverage": 0} | (settings or {}))
    gate = decide(policy, GateInput(run_data(policy, after, scale, **run), run_data(policy, before, scale), time=TIME))
    assert all("{" not in explain(reason, shown) for reason in gate.reasons for shown in (policy, None))
    return gate.reasons


def codes(*arguments, **options):
    return [reason.code for reason in reasons(*arguments, **options)]


@pytest.mark.parametrize(
    ("rule", "number", "code", "observed"),
    [(MEAN, 0.3, "mean_inferior", "0.2"), (COST, 0.75, "ratio_above_max", "1.5"), (LATENCY, 1, "ratio_above_max", "2")],
)
def test_a_change_that_is_shown_to_be_beyond_the_limit_fails(rule, number, code, observed):
    (reason,) = reasons(rule, cases([0.5] * 5), cases([number] * 5))
    assert (reason.effect, reason.code, reason.observed) == ("fail", code, observed)


@pytest.mark.parametrize(("rule", "needed"), [(MEAN, 31), (COST, 16), (LATENCY, 16)])
def test_identical_pairs_pass_only_once_there_are_as_many_as_the_reason_asked_for(rule, needed):
    for count in (1, 2, 3, needed - 1):
        (reason,) = reasons(rule, cases([0.5] * count), cases([0.5] * count))
        assert (reason.effect, reason.observed, reason.bound) == ("inconclusive", str(count), str(needed))
    assert codes(rule, cases([0.5] * needed), cases([0.5] * needed)) == []


def test_a_mean_within_the_margin_does_not_pass_if_its_cases_vary_widely():
    assert codes(MEAN, cases([0.5] * 40), cases([0, 0.9] * 20)) == ["mean_non_inferior_undecided"]


def test_no_number_of_cases_decides_a_change_that_is_at_the_limit():
    (reason,) = reasons(COST, cases([1] * 20), cases([1.2] * 20))
    assert (reason.code, reason.bound) == ("ratio_undecided", None)


@pytest.mark.parametrize("rule", [MEAN, COST])
def test_trials_are_not_more_cases(rule):
    found = [trial(case, 0.5, trial=number) for case in range(2) for number in range(1, 31)]
    assert [reason.observed for reason in reasons(rule, found, found)] == ["2"]


def test_a_case_with_more_trials_weighs_no_more():
    after = [*cases([2] * 9), *(trial(9, 1, trial=number) for number in range(1, 20))]
    assert [reason.observed for reason in reasons(COST, cases([1] * 10), after)] == ["1.9"]


def test_a_rise_is_the_worsening_where_lower_is_better():
    lower = {"meanNonInferior": MEAN["meanNonInferior"] | {"better": "Lower"}}
    low, high = cases([0.1] * 10), cases([0.6] * 10)
    assert (codes(lower, low, high), codes(lower, high, low), codes(MEAN, low, high)) == (["mean_inferior"], [], [])


def test_a_rise_in_a_score_that_fails_when_high_is_not_taken_for_an_improvement():
    assert codes(MEAN, cases([0.1] * 10, passed=True), cases([0.9] * 10, passed=False)) == ["direction_unstated"]


@pytest.mark.parametrize(
    ("passing", "expected"), [(("4", "5"), []), (("1", "2"), ["mean_inferior"]), (("2", "3"), ["direction_unstated"])]
)
def test_an_evaluators_scale_says_which_way_is_better(passing, expected):
    scale = Scale(name="s", min="1", max="5", pass_at=passing[0], pass_at_most=passing[1])
    assert codes(MEAN, cases([1] * 10), cases([4] * 10), scale=scale) == expected


def test_an_evaluators_range_sets_the_cases_needed_and_an_excluded_case_is_no_pair():
    scale = Scale(name="s", min="0", max="10", pass_at="1", pass_at_most="10")
    some, fewer, excluding = cases([1, 1, None]), cases([1, None, None]), {"notApplicable": "exclude"}
    assert [(one.observed, one.bound) for one in reasons(MEAN, some, some, excluding, scale)] == [("2", "301")]
    assert codes(MEAN, some, fewer, excluding, scale) == ["cases_unmeasured"]
    assert codes(MEAN, some, some, scale=scale) == ["baseline_unmeasured", "cases_unmeasured"]


@pytest.mark.parametrize(
    ("rule", "spoiled"),
    [
        *((rule, trial(0, None, trial=2)) for rule in (MEAN, COST, LATENCY)),
        *((rule, trial(0, 0.5, "E", trial=2)) for rule in (MEAN, COST, LATENCY)),
        (COST, trial(0, 0.5, trial=2, cost_complete=False)),
        (COST, trial(0, 0.5, trial=2, cost_complete=False, cached=True)),
    ],
)
def test_one_trial_without_its_number_keeps_either_run_from_passing(rule, spoiled):
    whole = cases([0.5] * 40)
    assert codes(rule, whole, [*whole, spoiled]) == ["cases_unmeasured"]
    assert codes(rule, [*whole, spoiled], whole) == ["baseline_unmeasured"]


@pytest.mark.parametrize("rule", [MEAN, COST, LATENCY])
def test_a_missing_row_an_unknown_plan_or_no_pair_is_no_pass(rule):
    whole = cases([0.5] * 40)
    assert codes(rule, whole, whole, planned=41) == ["rows_unmeasured"]
    assert codes(rule, whole, whole, planned=None) == ["plan_unknown"]
    assert "no_common_cases" in codes(rule, whole, cases([0.5] * 40, definition="edited"))


@pytest.mark.parametrize("rule", [COST, LATENCY])
def test_there_is_no_ratio_to_a_baseline_of_zero(rule):
    assert codes(rule, cases([0] * 40), cases([0] * 40)) == ["baseline_zero"]


def test_a_baseline_that_lacks_its_numbers_can_be_reset():
    assert {"baseline_zero", "baseline_unmeasured"} <= set(INCOMPARABLE)


def test_another_grader_of_a_score_that_has_only_values_is_noticed():
    assert codes(MEAN, cases([0.5] * 40), cases([0.9] * 40, score_grader="b" * 16)) == ["grader_changed"]


def test_a_cheaper_variant_does_not_hide_a_dearer_one():
    before = [*cases([1] * 20, variant="a"), *cases([1] * 20, variant="b")]
    after = [*cases([0.1] * 20, variant="a"), *cases([1.5] * 20, variant="b")]
    assert [(one.code, one.variant) for one in reasons(COST, before, after)] == [("ratio_above_max", after[-1].variant)]


@pytest.mark.parametrize("rule", [{"meanNonInferior": {"score": "s", "margin": 0}}, {"costRatio": {"max": -1}}])
def test_a_limit_must_be_above_zero(rule):
    with pytest.raises(ValidationError, match="above 0"):
        Policy.model_validate({"rules": [rule]})


@pytest.mark.parametrize("chosen", [{"where": {"category": "safety"}}, {"each": "category"}])
def test_a_slice_is_held_to_its_own_ratio(chosen):
    def run(safety, other):
        costs = {"safety": safety, "other": other}
        return [
            trial(f"{category}{case}", cost, tags={tag_fingerprint("category"): [tag_fingerprint(category)]})
            for category, cost in costs.items()
            for case in range(20)
        ]

    assert codes(COST, run(1, 1), run(1.5, 0.1)) == []
    (reason,) = reasons({"costRatio": COST["costRatio"] | chosen}, run(1, 1), run(1.5, 0.1))
    assert (reason.code, reason.observed) == ("ratio_above_max", "1.5")


def test_a_quarantined_case_is_no_pair():
    quarantine = {"quarantine": [{"case": "20", "reason": "it times out", "expires": "2026-02-01"}]}
    assert codes(COST, cases([1] * 21), cases([1] * 20 + [None]), quarantine) == []
