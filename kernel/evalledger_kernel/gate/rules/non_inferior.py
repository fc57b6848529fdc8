"""The `nonInferior` rule: requires the pass rate to be statistically within a margin of the baseline's."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.numbers import percent_text
from evalledger_kernel.gate.pairs import count_outcomes
from evalledger_kernel.gate.reasons import broken, of_score, undecided
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_kernel.gate.statistics import cases_needed, non_inferiority
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import NonInferior


def _measure(rule: NonInferior, run: RuleScope) -> Fraction | None:
    """Returns how far the pass rate moved from the baseline's, if every pair has both outcomes."""
    table = count_outcomes(run.pairs(rule.score))
    if not table or any(None in outcomes for outcomes in table):
        return None
    return Fraction(table[False, True] - table[True, False], table.total())


def _evaluate(rule: NonInferior, run: RuleScope) -> Iterator[Reason]:
    table = count_outcomes(run.pairs(rule.score))
    margin = Fraction(rule.margin)
    pairs = table.total()
    if not pairs:
        if run.pairs(rule.score):
            yield undecided("no_common_cases", 0, None)
        return
    regressed, improved, unknown = table[True, False], table[False, True], table[None, None]
    # The numbers of cases that regressed and improved, if every unknown outcome went badly, and if each went well.
    worst = regressed + table[True, None] + table[None, False] + unknown, improved
    best = regressed, improved + table[False, None] + table[None, True] + unknown
    if non_inferiority(pairs, *best, margin) == "fail":
        yield broken("inferior", Fraction(best[1] - best[0], pairs), -margin)
    elif non_inferiority(pairs, *worst, margin) != "pass":
        needed = cases_needed(pairs, *worst, margin)
        yield undecided("non_inferior_undecided", pairs, None if needed == pairs else needed)


def _describe(rule: NonInferior, figure: str | None) -> str:
    change = percent_text(figure, minimum=f"-{rule.margin}") if figure else "unknown"
    return f"change in pass rate{of_score(rule)} {change}"


def _undecided(reason: Reason, rule: NonInferior | None) -> str:
    why = "that would take about {bound}" if reason.bound else "it is at the margin, or cases have no score"
    return "{observed} cases cannot show whether the pass rate{of} is within the margin; " + why


RULE = VariantRule(
    condition=NonInferior,
    evaluate=_evaluate,
    messages={
        "inferior": (
            "the pass rate{of} moved by {observed%} from the baseline's, which is significantly "
            "worse than the {bound%} allowed"
        ),
        "non_inferior_undecided": _undecided,
    },
    measure=_measure,
    describe=_describe,
)
