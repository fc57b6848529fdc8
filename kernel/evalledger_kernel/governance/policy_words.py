"""Says what a policy requires, in one sentence for each rule and setting, and which sentences a change replaces.

Two policies that differ in more than the order of their lists never have the same sentences.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from evalledger_kernel.governance.visible_text import spelt_out
from evalledger_schemas import policy as rules
from evalledger_schemas.agreement import Agreement
from evalledger_schemas.conditions import CaseCondition, Condition, Where
from evalledger_schemas.paired_conditions import CostRatio, LatencyRatio, MeanNonInferior
from evalledger_schemas.policy import Policy
from evalledger_schemas.proposal_changes import PolicySentence


def quoted(name: str) -> str:
    """Returns a user's text in quotes, so that it cannot be read as part of the sentence around it."""
    return spelt_out(json.dumps(name, ensure_ascii=False))


def _any_of(names: Iterable[str]) -> str:
    return " or ".join(map(quoted, names))


def _percent(share: str) -> str:
    """Returns a share as a percentage, unrounded, since any change of a bound must show."""
    sign, digits, exponent = Decimal(share).as_tuple()
    return f"{Decimal((sign, digits, int(exponent) + 2)):f}%"


def _in_score(condition: Condition) -> str:
    return f" in the score {quoted(condition.named_score)}" if condition.named_score else ""


def _must_pass(rule: rules.MustPass) -> list[str]:
    cases = [f"the case {quoted(case)}" for case in rule.cases] or ["every case"]
    return [f"{case} must pass{_in_score(rule)}" for case in cases]


def _mean(rule: rules.Mean) -> list[str]:
    bounds = (f"{words} {bound}" for words, bound in (("at least", rule.min), ("at most", rule.max)) if bound)
    return [f"the mean of the score {quoted(rule.score)} must be {' and '.join(bounds)}"]


def _provenance(rule: rules.Provenance) -> list[str]:
    demands = (
        rule.origin and f"be {rule.origin}",
        rule.isolation and "be made in the sandbox",
        rule.hosts and f"be signed by a host with the scope {_any_of(rule.hosts)}",
        rule.subject and "have a separate subject",
    )
    return ["the run must " + ", and ".join(demand for demand in demands if isinstance(demand, str))]


def _regressions(rule: rules.Regressions) -> list[str]:
    cases = {0: "no case", 1: "at most 1 case"}.get(rule.max, f"at most {rule.max:,} cases")
    return [f"{cases} that passed in the baseline may fail{_in_score(rule)}"]


def _mean_non_inferior(rule: MeanNonInferior) -> list[str]:
    direction = f", where {rule.better} is better" if rule.better else ""
    demand = f"must be shown to be less than {rule.margin} worse than the baseline's"
    return [f"the mean of the score {quoted(rule.score)} {demand}{direction}"]


def _agreement(rule: Agreement) -> list[str]:
    passes = f", counting the grading passes {', '.join(rule.calibration)} too" if rule.calibration else ""
    score = quoted(rule.score)
    return [
        f"the evaluator of the score {score} must agree with people, with a kappa of at least {rule.min_kappa}{passes}"
    ]


_WORDS_OF_RULE: dict[type[Condition], Callable[[Any], list[str]]] = {
    rules.PassRate: lambda rule: [f"at least {_percent(rule.min)} of the cases must pass{_in_score(rule)}"],
    rules.MustPass: _must_pass,
    rules.Mean: _mean,
    rules.Latency: lambda rule: [f"the latency at percentile {rule.percentile} must be at most {rule.max_ms} ms"],
    rules.CostLimit: lambda rule: [f"the run must cost at most ${rule.max_usd}"],
    rules.Provenance: _provenance,
    rules.Regressions: _regressions,
    rules.NonInferior: lambda rule: [
        f"the pass rate{_in_score(rule)} must be shown to be less than {_percent(rule.margin)} of the cases "
        "under the baseline's"
    ],
    MeanNonInferior: _mean_non_inferior,
    CostRatio: lambda rule: [f"the mean cost must be shown to be under {rule.max} times the baseline's"],
    LatencyRatio: lambda rule: [f"the mean latency must be shown to be under {rule.max} times the baseline's"],
    rules.Review: lambda rule: [f"people must label at least {_percent(rule.min)} of the rows{_in_score(rule)}"],
    Agreement: _agreement,
}
_REPEATS = {"all": "all of its trials pass", "majority": "most of its trials pass", "any": "any of its trials passes"}


def _tags(where: Where) -> str:
    return " and ".join(f"{quoted(key)} is {_any_of(values)}" for key, values in sorted(where.items()))


def _slice_phrases(condition: Condition) -> Iterator[str]:
    if not isinstance(condition, CaseCondition):
        return
    if condition.where:
        yield f"among the cases where {_tags(condition.where)}"
    if condition.where_not:
        yield f"leaving out the cases where {_tags(condition.where_not)}"
    if condition.each:
        yield f"for each value of {quoted(condition.each)}"


def _rule_sentences(policy: Policy) -> Iterator[str]:
    for index, rule in enumerate(policy.rules):
        for words in _WORDS_OF_RULE[type(rule.condition)](rule.condition):
            sentence = ", ".join([*_slice_phrases(rule.condition), words])
            if index == policy.rule_for_all_grades(()):
                sentence += ", and so must every graded score unless a rule names one of them"
            yield f"{sentence[0].upper()}{sentence[1:]}."


def _setting_sentences(policy: Policy) -> Iterator[str]:
    share = "All" if Decimal(policy.min_coverage) == 1 else f"At least {_percent(policy.min_coverage)}"
    yield f"{share} of the planned rows must be scored."
    yield f"A case passes if {_REPEATS[policy.repeats]}."
    if policy.variants == "pooled":
        yield "The variants are pooled, so a weak one need not meet the rules alone."
    if policy.not_applicable == "exclude":
        yield "A row that a grader finds not applicable is left out of that score."
    if policy.prefer_human_labels:
        yield "A person's label takes the place of the measured score."
    if policy.max_tries:
        yield f"The tries of one subject are limited to {policy.max_tries:,}."
    if policy.max_gate_tries:
        yield f"The tries of all subjects between two promotions are limited to {policy.max_gate_tries:,}."
    for entry in policy.quarantine:
        yield (
            f"The case {quoted(entry.case)} is quarantined, and left out of the rules, through {entry.expires}: "
            f"{quoted(entry.reason)}."
        )


def sentences_of(policy: Policy) -> list[str]:
    """Returns all that a policy requires. Each case that must pass, or is quarantined, has a sentence of its own."""
    return list(dict.fromkeys([*_rule_sentences(policy), *_setting_sentences(policy)]))


def compare_policies(before: Policy | None, after: Policy) -> list[PolicySentence]:
    """Returns the sentences that a new policy removes, then those that it adds, and then those that it keeps."""
    old = dict.fromkeys(sentences_of(before) if before else ())
    new = dict.fromkeys(sentences_of(after))
    return [
        *(PolicySentence(change="removed", words=words) for words in old if words not in new),
        *(PolicySentence(change="added", words=words) for words in new if words not in old),
        *(PolicySentence(change="kept", words=words) for words in new if words in old),
    ]
