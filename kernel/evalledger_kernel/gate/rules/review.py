from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from evalledger_kernel.gate.evidence import Evidence, undecided
from evalledger_kernel.gate.side import OUTCOME
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Review


def judge(rule: Review, run: Evidence) -> Iterator[Reason]:
    labelled = len(run.side.labels.get(rule.score or OUTCOME, ()))
    if labelled < (needed := ceil(Fraction(rule.min) * (run.planned or run.facts.rows))):
        yield undecided("review_pending", labelled, needed)
