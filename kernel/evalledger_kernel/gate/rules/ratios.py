"""The `costRatio` and `latencyRatio` rules: hold the cases' mean cost or latency to a multiple of the baseline's."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.numbers import number_text
from evalledger_kernel.gate.paired_numbers import (
    GAP_MESSAGES,
    PairedNumbers,
    costs,
    gaps,
    latencies,
    paired_numbers,
    what_would_decide,
)
from evalledger_kernel.gate.paired_statistics import Slack
from evalledger_kernel.gate.reasons import Message, broken, undecided
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_schemas.events import Reason
from evalledger_schemas.paired_conditions import CostRatio, LatencyRatio

Ratio = CostRatio | LatencyRatio


def _numbers(rule: Ratio, run: RuleScope) -> PairedNumbers:
    return paired_numbers(run.pairs(None), costs if isinstance(rule, CostRatio) else latencies)


def _measure(rule: Ratio, run: RuleScope) -> Fraction | None:
    """Returns the mean as a multiple of the baseline's, if every pair has both numbers."""
    found = _numbers(rule, run)
    return found.moments.after / found.moments.before if found.is_whole and found.moments.before else None


def _evaluate(rule: Ratio, run: RuleScope) -> Iterator[Reason]:
    found = _numbers(rule, run)
    yield from gaps(found, run, None)
    if not found.is_whole or run.missing != 0:
        return
    means, limit = found.moments, Fraction(rule.max)
    if not means.before:
        yield undecided("baseline_zero", 0, None)
        return
    # Neither quantity has a range, so the jump that a pass allows for is an average case that doubles.
    slack = Slack(limit * means.before - means.after, means.variance(limit), jump=means.after)
    verdict = slack.verdict(found.pairs)
    if verdict == "fail":
        yield broken("ratio_above_max", means.after / means.before, rule.max)
    elif verdict == "inconclusive":
        yield undecided("ratio_undecided", found.pairs, slack.cases_needed())


def _quantity(rule: Ratio | None) -> str:
    if rule is None:
        return "cost or latency"
    return "cost" if isinstance(rule, CostRatio) else "latency"


def _describe(rule: Ratio, figure: str | None) -> str:
    return f"{_quantity(rule)} ratio {number_text(figure, maximum=rule.max) if figure else 'unknown'}"


def _baseline_zero(reason: Reason, rule: Ratio | None) -> str:
    return "the baseline's " + _quantity(rule) + " is 0, so there is no ratio to it"


def _above_max(reason: Reason, rule: Ratio | None) -> str:
    ratio = "{observed~} times the baseline's, which is significantly over the maximum of {bound}"
    return f"the mean {_quantity(rule)} is {ratio}"


def _undecided(reason: Reason, rule: Ratio | None) -> str:
    question = f"whether the mean {_quantity(rule)} is within the ratio; {what_would_decide(reason)}"
    return "{observed} case{s} cannot show " + question


_MESSAGES: dict[str, Message] = {
    **GAP_MESSAGES,
    "baseline_zero": _baseline_zero,
    "ratio_above_max": _above_max,
    "ratio_undecided": _undecided,
}


def ratio_rule(condition: type[Ratio]) -> VariantRule[Ratio]:
    """Returns the rule that holds one of the two quantities to its ratio."""
    return VariantRule(
        condition=condition, evaluate=_evaluate, messages=_MESSAGES, measure=_measure, describe=_describe
    )
