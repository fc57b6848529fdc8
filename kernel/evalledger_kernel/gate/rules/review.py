"""The `review` rule: requires people to have labelled a share of the rows."""

from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from evalledger_kernel.gate.inputs import CaseScope
from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.rules.kind import CaseRule
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Review


def labels_needed(rule: Review, rows: int) -> int:
    """Returns how many of this many planned rows must have a label."""
    return ceil(Fraction(rule.min) * rows)


def _evaluate(rule: Review, run: CaseScope) -> Iterator[Reason]:
    labelled = run.labelled_rows(rule.score or OUTCOME)
    needed = labels_needed(rule, run.planned or run.tally.rows)
    if labelled < needed:
        yield undecided("review_pending", labelled, needed)


RULE = CaseRule(
    condition=Review,
    evaluate=_evaluate,
    messages={
        "review_pending": (
            "{observed} rows have a person's label{named}, and {bound} need one: `evalledger label queue`"
        ),
    },
)
