"""The `meanNonInferior` rule: requires a score's mean to be statistically within a margin of the baseline's."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.numbers import number_text
from evalledger_kernel.gate.paired_numbers import (
    GAP_MESSAGES,
    PairedNumbers,
    gaps,
    paired_numbers,
    score_reader,
    what_would_decide,
)
from evalledger_kernel.gate.paired_statistics import Slack
from evalledger_kernel.gate.pairs import Pair
from evalledger_kernel.gate.reasons import broken, of_score, undecided
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_kernel.rows import key_of_name, score_in
from evalledger_schemas.events import Reason
from evalledger_schemas.paired_conditions import MeanNonInferior
from evalledger_schemas.passes import Scale


def _numbers(rule: MeanNonInferior, run: RuleScope) -> PairedNumbers:
    return paired_numbers(run.pairs(rule.score), score_reader(rule.score))


def _measure(rule: MeanNonInferior, run: RuleScope) -> Fraction | None:
    """Returns how far the mean moved from the baseline's, if every pair has both values."""
    found = _numbers(rule, run)
    return found.moments.after - found.moments.before if found.is_whole else None


def _fails_when_high(score: str, pairs: list[Pair]) -> bool:
    """Says whether a framework failed some values of its score, and passed only lower ones."""
    key = key_of_name(score)
    cases = (case for one in pairs for case in (one.baseline, one.candidate) if case)
    scores = (score_in(row.scores, score, key) for case in cases for row in case.rows)
    results = {(one.value, one.passed) for one in scores if one}
    passing = [Fraction(value) for value, passed in results if value is not None and passed]
    failing = [Fraction(value) for value, passed in results if value is not None and passed is False]
    return bool(passing and failing) and max(passing) < min(failing)


def _better(rule: MeanNonInferior, scale: Scale | None, pairs: list[Pair]) -> str | None:
    """Returns which way is better, or None if the rule does not say and "higher" would go against what passes."""
    if rule.better:
        return rule.better
    if scale is None:
        return None if _fails_when_high(rule.score, pairs) else "higher"
    if scale.passes(scale.max):
        return "higher"
    return "lower" if scale.passes(scale.min) else None


def _range(scale: Scale | None, found: PairedNumbers) -> Fraction:
    """Returns the width of the score's range. A framework states none, so it is 0 to 1, widened to hold each case."""
    if scale:
        return Fraction(scale.max) - Fraction(scale.min)
    numbers = [Fraction(0), Fraction(1), *(number for pair in found.known for number in pair)]
    return max(numbers) - min(numbers)


def _evaluate(rule: MeanNonInferior, run: RuleScope) -> Iterator[Reason]:
    found = _numbers(rule, run)
    yield from gaps(found, run, rule.score)
    if not found.is_whole or run.missing != 0:
        return
    pairs = run.pairs(rule.score)
    scale = next((one.candidate.graded.scale for one in pairs if one.candidate and one.candidate.graded), None)
    better = _better(rule, scale, pairs)
    if better is None:
        yield undecided("direction_unstated", None, None)
        return
    change = found.moments.after - found.moments.before
    worsening = change if better == "lower" else -change
    slack = Slack(Fraction(rule.margin) - worsening, found.moments.variance(), jump=_range(scale, found))
    verdict = slack.verdict(found.pairs)
    if verdict == "fail":
        yield broken("mean_inferior", worsening, rule.margin)
    elif verdict == "inconclusive":
        yield undecided("mean_non_inferior_undecided", found.pairs, slack.cases_needed())


def _describe(rule: MeanNonInferior, figure: str | None) -> str:
    change = number_text(figure, f"-{rule.margin}", rule.margin) if figure else "unknown"
    return f"change in mean{of_score(rule)} {change}"


def _undecided(reason: Reason, rule: MeanNonInferior | None) -> str:
    return "{observed} case{s} cannot show whether the mean{of} is within the margin; " + what_would_decide(reason)


RULE = VariantRule(
    condition=MeanNonInferior,
    evaluate=_evaluate,
    messages={
        **GAP_MESSAGES,
        "direction_unstated": "high values{of} do not pass, so the rule must say `better: lower` or `better: higher`",
        "mean_inferior": (
            "the mean{of} is {observed~} worse than the baseline's, which is significantly over the {bound} allowed"
        ),
        "mean_non_inferior_undecided": _undecided,
    },
    measure=_measure,
    describe=_describe,
)
