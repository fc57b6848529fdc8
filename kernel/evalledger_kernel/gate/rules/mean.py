from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.evidence import Evidence, broken, undecided
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Mean


def judge(rule: Mean, run: Evidence) -> Iterator[Reason]:
    column = run.tally.columns[rule.score]
    if run.planned is None:
        return
    if column.valued_rows < run.planned:
        # A framework's score has no stated range, so one unknown value could put the mean anywhere.
        yield undecided("mean_undecided", column.valued_rows, run.planned)
        return
    mean = column.sum_of_case_means / column.cases.total()
    if rule.min is not None and mean < Fraction(rule.min):
        yield broken("mean_below_min", mean, rule.min)
    if rule.max is not None and mean > Fraction(rule.max):
        yield broken("mean_above_max", mean, rule.max)
