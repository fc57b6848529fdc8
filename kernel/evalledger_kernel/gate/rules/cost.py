from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.evidence import Evidence, broken, undecided
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import CostLimit


def judge(rule: CostLimit, run: Evidence) -> Iterator[Reason]:
    cost = run.cost
    if Fraction(cost.known_usd) > Fraction(rule.max_usd):
        yield broken("cost_above_max", cost.known_usd, rule.max_usd)
    elif cost.coverage == "partial":
        yield undecided("cost_partial", cost.known_usd, rule.max_usd)
    elif cost.coverage == "unknown":
        yield undecided("cost_unknown", None, rule.max_usd)
