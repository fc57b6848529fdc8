"""The `mean` rule: holds the mean of a score, over cases, to a minimum, a maximum or both."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import RuleScope
from evalledger_kernel.gate.numbers import number_text
from evalledger_kernel.gate.reasons import broken, of_score, undecided
from evalledger_kernel.gate.rules.kind import VariantRule
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Mean


def _measure(rule: Mean, run: RuleScope) -> Fraction | None:
    """Returns the mean over cases, if every planned row has a value."""
    column = run.tally.columns[rule.score]
    if not column.cases or column.valued_rows + column.excluded != run.planned:
        return None
    return column.sum_of_case_means / column.cases.total()


def _evaluate(rule: Mean, run: RuleScope) -> Iterator[Reason]:
    column = run.tally.columns[rule.score]
    if run.planned is None:
        return
    is_bounded = column.scale is not None and not run.missing and column.cases
    if column.valued_rows < run.planned and not is_bounded:
        # A framework's score has no stated range, so one unknown value could put the mean anywhere.
        yield undecided("mean_undecided", column.valued_rows, run.planned)
        return
    sums = (column.lowest, column.highest) if is_bounded else (column.sum_of_case_means, column.sum_of_case_means)
    lowest, highest = (total / column.cases.total() for total in sums)
    least = lowest if rule.min is None else Fraction(rule.min)
    most = highest if rule.max is None else Fraction(rule.max)
    if rule.min is not None and highest < least:
        yield broken("mean_below_min", highest, rule.min)
    elif rule.max is not None and lowest > most:
        yield broken("mean_above_max", lowest, rule.max)
    elif lowest < least or highest > most:
        yield undecided("mean_undecided", column.valued_rows, run.planned - column.excluded)


def _describe(rule: Mean, figure: str | None) -> str:
    return f"mean{of_score(rule)} {number_text(figure, rule.min, rule.max) if figure else 'unknown'}"


RULE = VariantRule(
    condition=Mean,
    evaluate=_evaluate,
    messages={
        "mean_undecided": "the mean{of} is unknown: {observed} of {bound} planned rows have a value",
        "mean_below_min": "the mean{of} is {observed~}, under the minimum of {bound}",
        "mean_above_max": "the mean{of} is {observed~}, over the maximum of {bound}",
    },
    measure=_measure,
    describe=_describe,
)
