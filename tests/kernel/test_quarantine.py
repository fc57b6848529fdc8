"""Cases that still run, but that the rules leave out until a day has passed."""

import pytest
from pydantic import ValidationError

from evalledger_kernel.gate.messages import explain
from evalledger_kernel.gate.policy_review import policy_issues
from evalledger_kernel.gate.quarantine import has_expired, quarantined_cases
from evalledger_kernel.rows import key_of_name
from evalledger_schemas.policy import Policy
from evalledger_schemas.quarantine import QuarantinedCase
from tests.kernel.test_slices import ALL_SAFE, EACH_HALF, SAFETY, brief, cases, gate_of

ALL_PASS = {"passRate": {"min": 1}}
LAST_MOMENT = "2027-03-31T23:59:59.999999Z"
NEXT_DAY = "2027-04-01T00:00:00Z"


def listing(*names, expires="2027-03-31"):
    return {"quarantine": [{"case": name, "reason": "the sandbox is flaky", "expires": expires} for name in names]}


def held(*names, time=LAST_MOMENT):
    return {"settings": listing(*names), "time": time}


@pytest.mark.parametrize("mark", "PFEU")
@pytest.mark.parametrize("reference", ["billing-1", key_of_name("billing-1")])
def test_a_quarantined_case_counts_for_nothing_however_it_came_out(mark, reference):
    assert brief([ALL_PASS], cases("billing", f"P{mark}"), **held(reference)) == ("pass",)
    assert brief([EACH_HALF], cases("billing", f"F{mark}"), **held(reference)) == ("fail", "pass_rate_below_min")


def test_a_pass_names_the_case_and_holds_through_the_last_day():
    gate, policy = gate_of([ALL_PASS], cases("billing", "PF"), **held("billing-1"))
    assert [note.words for note in quarantined_cases(gate, policy)] == [
        "billing-1 is left out of the rules through 2027-03-31: the sandbox is flaky"
    ]
    assert [has_expired(gate.quarantine, time) for time in (LAST_MOMENT, NEXT_DAY)] == [False, True]
    assert "billing" not in gate.model_dump_json()


def test_the_case_counts_again_on_the_next_day():
    gate, policy = gate_of([ALL_PASS], cases("billing", "PF"), **held("billing-1", time=NEXT_DAY))
    assert gate.verdict == "fail"
    assert [note.expired for note in quarantined_cases(gate, policy)] == [True]
    assert not has_expired(gate.quarantine, NEXT_DAY)


def test_a_quarantined_case_does_not_regress_but_may_not_vanish():
    rules, before = [{"regressions": {"max": 0}}], cases("billing", "PP")
    assert brief(rules, cases("billing", "PF"), before, **held("billing-1")) == ("pass",)
    assert brief(rules, cases("billing", "FP"), before, **held("billing-1")) == ("fail", "regressions_above_max")
    assert "cases_vanished" in brief(rules, before[:1], before, **held("billing-1"))


def test_a_missing_row_is_not_taken_to_be_quarantined():
    assert brief([ALL_PASS], cases("billing", "PF"), planned=3, **held("billing-1"))[0] == "inconclusive"


def test_a_name_that_matches_nothing_cannot_pass():
    gate, policy = gate_of([ALL_PASS], cases("billing", "PP"), **held("billing-1", "biling-0"))
    (reason,) = gate.reasons
    assert explain(reason, policy).startswith("quarantined cases are not in the run: biling-0;")


def test_a_quarantine_of_every_case_cannot_pass():
    verdict, *codes = brief([{"passRate": {"min": 0}}], cases("billing", "P"), **held("billing-0"))
    assert (verdict, "all_quarantined" in codes) == ("inconclusive", True)


def test_a_case_that_must_pass_cannot_be_quarantined():
    with pytest.raises(ValidationError, match="in both `mustPass` and `quarantine`"):
        Policy.model_validate({"rules": [{"mustPass": {"cases": ["safety-1"]}}]} | listing("safety-1"))
    by_key = {"mustPass": {"cases": [key_of_name("safety-1")]}}
    for rule in (by_key, ALL_SAFE):
        assert brief([rule], cases("safety", "PP"), **held("safety-1")) == ("inconclusive", "must_pass_quarantined")


@pytest.mark.parametrize(
    "typed", ["2027-03-31", " 2027/3/31 ", "31.03.2027", "3/31/2027", "31 mar 2027", "March 31st, 2027"]
)
def test_a_date_is_read_as_people_type_it(typed):
    assert QuarantinedCase(case="a", reason="flaky", expires=typed).expires == "2027-03-31"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("01/02/2027", "could be 2027-01-02 or 2027-02-01"),
        *((typed, "a day of the calendar") for typed in ("27-03-31", "2027-02-30", "March 31", "never", "")),
    ],
)
def test_a_date_that_is_not_one_certain_day_is_refused(typed, words):
    with pytest.raises(ValidationError, match=words):
        QuarantinedCase(case="a", reason="flaky", expires=typed)


def test_mistakes_are_found_without_a_run():
    rules = [
        {"mustPass": {"cases": [key_of_name("a")]}},
        {"passRate": {"min": 1, "where": SAFETY, "whereNot": {"Category": ["safety", "legal"]}}},
        {"passRate": {"min": 1, "whereNot": {"category": "safety, legal"}}},
    ]
    quarantine = listing("a")["quarantine"] + listing("b", expires="2020-01-01")["quarantine"]
    issues = policy_issues(Policy.model_validate({"rules": rules, "quarantine": quarantine}), LAST_MOMENT)
    assert [(issue.place, issue.severity) for issue in issues] == [
        (("rules", 1), "cannot_pass"),
        (("rules", 2), "warning"),
        (("quarantine", 0), "cannot_pass"),
        (("quarantine", 1), "warning"),
    ]
