"""A policy in words, the lines that a suite changes, and what a step does to a gate."""

import pytest

from evalledger_kernel.commands.proposals import check_gate_exists
from evalledger_kernel.governance.effects import effects_of
from evalledger_kernel.governance.policy_words import compare_policies, sentences_of
from evalledger_kernel.governance.suite_changes import CaseInRun, case_change, changed_lines
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.policy import Policy, Rule
from tests.kernel.governing import OTHER_SUITE, POLICY, SUITE, baseline, change, gate, governed, promoted

SLICES = {"where": {"topic": "a"}, "whereNot": {"topic": "b"}, "each": "language"}
# Each kind of rule, and another value for each of its settings.
RULES = {
    "passRate": ({"min": 0.9}, {"min": "0.90001", "score": "s"} | SLICES),
    "mustPass": ({"where": {"x": "y"}}, {"cases": ["a"], "score": "s"} | SLICES),
    "mean": ({"score": "s", "min": 0}, {"score": "t", "min": 1, "max": 0} | SLICES),
    "latency": ({"maxMs": 5}, {"maxMs": 6, "percentile": 50} | SLICES),
    "cost": ({"maxUsd": 1}, {"maxUsd": 2}),
    "provenance": (
        {"origin": "executed"},
        {"origin": "imported", "isolation": "sandbox", "hosts": ["ci"], "subject": "separate"},
    ),
    "regressions": ({"max": 0}, {"max": 2, "score": "s"} | SLICES),
    "nonInferior": ({"margin": 0.1}, {"margin": 0.2, "score": "s"} | SLICES),
    "meanNonInferior": ({"score": "s", "margin": 1}, {"score": "t", "margin": 2, "better": "lower"} | SLICES),
    "costRatio": ({"max": 1}, {"max": 2} | SLICES),
    "latencyRatio": ({"max": 1}, {"max": 2} | SLICES),
    "review": ({}, {"min": 0.5, "score": "s"} | SLICES),
    "agreement": ({"score": "s", "minKappa": 0.5}, {"score": "t", "minKappa": 0.6, "calibration": ["a" * 32]}),
}
SETTINGS = {
    "minCoverage": 0.5,
    "repeats": "any",
    "notApplicable": "exclude",
    "variants": "pooled",
    "preferHumanLabels": True,
    "maxTries": 2,
    "maxGateTries": 2,
    "quarantine": [{"case": "c1", "reason": "Slow", "expires": "2027-03-31"}],
}


def policy(*rules, **settings):
    return Policy.model_validate({"rules": list(rules)} | settings)


def keys_of(model):
    return {field.alias for field in model.model_fields.values()}


def test_every_setting_of_every_rule_and_of_the_policy_shows_in_the_words():
    assert (set(RULES), {*SETTINGS, "name", "rules"}) == (keys_of(Rule), keys_of(Policy))
    policies = [policy({"cost": {"maxUsd": 1}}, **{key: value}) for key, value in SETTINGS.items()]
    for kind, (plain, others) in RULES.items():
        policies.append(policy({kind: plain}))
        assert set(others) == keys_of(type(policies[-1].rules[0].condition))
        policies += [policy({kind: plain | {key: value}}) for key, value in others.items()]
    assert len({frozenset(sentences_of(one)) for one in policies}) == len(policies)


def test_a_weakened_policy_lists_what_it_removes_first():
    before = policy({"mustPass": {"cases": ["a", "b"]}}, {"passRate": {"min": 0.9}})
    sliced = {"passRate": {"min": 0.9, "whereNot": {"topic": ["x", "y"]}}}
    after = policy({"mustPass": {"cases": ["a"]}}, sliced, quarantine=SETTINGS["quarantine"])
    assert [(one.change, one.words) for one in compare_policies(before, after)][:5] == [
        ("removed", 'The case "b" must pass.'),
        ("removed", "At least 90% of the cases must pass."),
        ("added", 'Leaving out the cases where "topic" is "x" or "y", at least 90% of the cases must pass.'),
        ("added", 'The case "c1" is quarantined, and left out of the rules, through 2027-03-31: "Slow".'),
        ("kept", 'The case "a" must pass.'),
    ]


def lines(before, after, max_lines=100, max_chars=10_000):
    return changed_lines(before, after, max_lines=max_lines, max_chars=max_chars)


def numbered(numbers):
    return "".join(f"{number}\n" for number in numbers)


def test_one_line_of_a_long_file_is_shown_in_its_place_whatever_the_line_endings():
    after = "\ufeff" + numbered(number for number in range(100_000) if number != 500).replace("\n", "\r\n")
    changed = lines(numbered(range(100_000)), after)
    assert (changed.lines, changed.note) == (
        ["@@ line 498", " 497", " 498", " 499", "-500", " 501", " 502", " 503"],
        None,
    )
    assert "line endings" in lines("a\n", "a\r\n").note


def test_lines_that_are_not_shown_are_counted():
    scattered = lines(numbered(range(100_000)), numbered(range(1, 100_000, 2)), max_lines=2)
    assert (scattered.lines, "left out: 49,998" in scattered.note) == (["-0", "-2"], True)
    cut = lines("", "x" * 50, max_chars=10)
    assert (cut.lines, "left out: 1." in cut.note) == (["+xxxxxxxxx…"], True)


def test_a_line_shows_invisible_characters_and_hides_credentials():
    secret = "ghp_" + "aB3dE6gH9j" * 3 + "K2mN5p"
    hidden, masked = lines("", f"a\u202eb\nkey = {secret}").lines
    assert (hidden, secret in masked, masked[:7]) == ("+a\\u202eb", False, "+key = ")


def test_a_line_whose_credential_alone_changes_is_shown_beside_other_changes():
    first, second = ("ghp_" + "aB3dE6gH9j" * 3 + ending for ending in ("K2mN5p", "Q7rS8t"))
    assert lines(f"a\nnever: {first}\nkey: {first}", f"b\nnever: {second}\nkey: {first}").lines == [
        "-a",
        "-never: [masked-credential 1]",
        "+b",
        "+never: [masked-credential 2]",
        " key: [masked-credential 1]",
    ]


@pytest.mark.parametrize("invisible", ["\xad", "\u200d", "\u202e", "\u3164", "\ufe01", "\U000e0041"])
def test_an_invisible_character_is_spelt_out_in_a_line_and_in_a_rule(invisible):
    escape = invisible.encode("unicode_escape").decode()
    assert lines("", f"Straße{invisible}").lines == [f"+Straße{escape}"]
    assert f'"refund{escape}s"' in sentences_of(policy({"mustPass": {"cases": [f"refund{invisible}s"]}}))[0]


def test_a_case_whose_tags_alone_change_is_edited():
    safety, other = (CaseInRun([0], ["d/1"], [{"a" * 16: [value * 16]}]) for value in "bc")
    assert [case_change(safety, after, frozenset()) for after in (safety, other, None)] == [None, "edited", "removed"]


@pytest.mark.parametrize(
    ("events", "parts", "is_revoked", "codes"),
    [
        ([], {"suite": SUITE}, False, "gate_created suite_set not_governed"),
        ([promoted()], {"policy": POLICY}, False, "gate_governed policy_set baseline_dropped no_suite"),
        ([governed(baseline=baseline())], {"suite": OTHER_SUITE}, False, "suite_replaced baseline_of_other_suite"),
        ([governed()], {"suite": SUITE}, True, "suite_cleared decisions_revoked no_suite"),
        ([governed()], {"suite": OTHER_SUITE}, True, "decisions_revoked"),
    ],
)
def test_effects_say_what_the_gate_gains_and_loses(events, parts, is_revoked, codes):
    effects = effects_of(gate(*events).now, change(**parts), is_revoked=is_revoked)
    assert [one.code for one in effects] == [*codes.split(), "others_stale"]


@pytest.mark.parametrize(
    ("name", "gates", "named_by_runs"),
    [("relaese", ["release"], ["relaese"]), ("relaese", [], ["release"]), ("default", [], ["release"])],
)
def test_a_missing_or_mistyped_name_makes_no_gate(name, gates, named_by_runs):
    check_gate_exists("release", gates, named_by_runs)
    with pytest.raises(BadInputError, match="did you mean `release`"):
        check_gate_exists(name, gates, named_by_runs)
