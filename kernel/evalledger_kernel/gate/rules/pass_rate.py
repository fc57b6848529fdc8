"""The `passRate` rule: requires a share of the planned cases to pass."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.numbers import percent_text
from evalledger_kernel.gate.reasons import broken, of_score, undecided
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import PassRate


def _measure(rule: PassRate, run: RuleScope) -> Fraction | None:
    """Returns the share of the planned cases that are known to have passed, if any case has an outcome."""
    outcomes = run.outcomes(rule.score)
    if run.planned is None or not (outcomes[True] or outcomes[False]):
        return None
    return Fraction(outcomes[True], outcomes.total() + run.unseen_cases)


def _evaluate(rule: PassRate, run: RuleScope) -> Iterator[Reason]:
    outcomes = run.outcomes(rule.score)
    least = Fraction(rule.min)
    if run.planned is None:
        # Enough unknown passes would reach any rate short of 1.
        if least == 1 and outcomes[False]:
            yield broken("pass_rate_below_min", Fraction(outcomes[True], outcomes.total()), rule.min)
        return
    cases = outcomes.total() + run.unseen_cases
    if not cases:
        return  # All were taken out of the plan, so the score is missing.
    worst, best = Fraction(outcomes[True], cases), 1 - Fraction(outcomes[False], cases)
    if best < least:
        yield broken("pass_rate_below_min", worst, rule.min)
    elif worst < least:
        yield undecided("pass_rate_undecided", worst, rule.min)


def _describe(rule: PassRate, figure: str | None) -> str:
    return f"pass rate{of_score(rule)} {percent_text(figure, minimum=rule.min) if figure else 'unknown'}"


def _below_min(reason: Reason, rule: PassRate | None) -> str:
    if reason.observed == "0":  # Rows may have passed, where a missing row could be a failed trial of any case.
        return "the pass rate{of} is under the minimum of {bound%}, and no case is known to have passed"
    return "the pass rate{of} is {observed%} of cases, under the minimum of {bound%}"


RULE = VariantRule(
    condition=PassRate,
    evaluate=_evaluate,
    messages={
        "pass_rate_below_min": _below_min,
        "pass_rate_undecided": "the pass rate{of} is only known to be {at_least%} or more; the minimum is {bound%}",
    },
    measure=_measure,
    describe=_describe,
)
