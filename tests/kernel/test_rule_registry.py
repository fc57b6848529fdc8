"""Every kind of rule in the policy schema is registered, with words for all that it can report."""

import inspect
import re
from typing import get_args

import pytest

from evalledger_kernel.gate.messages import MESSAGES
from evalledger_kernel.gate.rules import RULES
from evalledger_schemas.conditions import CaseCondition, Condition
from evalledger_schemas.policy import Rule
from tests.support.streams import Stream, rows

CONDITIONS = [get_args(field.annotation)[0] for field in Rule.model_fields.values()]


def test_every_rule_that_a_policy_can_hold_is_registered():
    assert set(RULES) == set(CONDITIONS)


def test_every_condition_has_a_key_in_a_rule():
    declared = {*Condition.__subclasses__(), *CaseCondition.__subclasses__()} - {CaseCondition}
    assert {one for one in declared if one.__module__.startswith("evalledger_schemas")} == set(CONDITIONS)


def test_a_condition_must_declare_what_it_reads():
    with pytest.raises(TypeError, match="must declare READS"):

        class Forgetful(Condition):
            score: str


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_rule_has_words_for_every_code_that_it_gives(condition):
    source = inspect.getsource(inspect.getmodule(RULES[condition].evaluate))
    codes = set(re.findall(r'(?:broken|undecided)\(\s*"(\w+)"', source))
    assert codes
    assert codes <= MESSAGES.keys()


def test_no_rule_replaces_the_words_of_another():
    assert all(MESSAGES[code] is message for kind in RULES.values() for code, message in kind.messages.items())


@pytest.mark.parametrize(
    "rule",
    [
        {"passRate": {"score": "absent", "min": 0}},
        {"mustPass": {"score": "absent", "cases": ["0"]}},
        {"mean": {"score": "absent", "min": 0}},
        {"regressions": {"score": "absent", "max": 0}},
        {"nonInferior": {"score": "absent", "margin": "0.1"}},
    ],
)
def test_the_coverage_of_the_score_that_a_rule_reads_is_checked(rule):
    reasons = Stream({"rules": [rule]}).measured(rows("P")).replay.decision().reasons
    assert ("score_missing", 0) in [(reason.code, reason.rule) for reason in reasons]
