"""The `cost` rule: limits a run's cost. It cannot pass while any of the cost is unknown."""

from collections.abc import Iterator
from fractions import Fraction

from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.reasons import broken, undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import CostLimit


def _evaluate(rule: CostLimit, run: GateInput) -> Iterator[Reason]:
    cost = run.cost
    if Fraction(cost.known_usd) > Fraction(rule.max_usd):
        yield broken("cost_above_max", cost.known_usd, rule.max_usd)
    elif cost.coverage == "partial":
        yield undecided("cost_partial", cost.known_usd, rule.max_usd)
    elif cost.coverage == "unknown":
        yield undecided("cost_unknown", None, rule.max_usd)


RULE = RunRule(
    condition=CostLimit,
    evaluate=_evaluate,
    messages={
        "cost_above_max": "the known cost is {observed$}, over the maximum of {bound$}",
        "cost_partial": "only part of the cost is known ({observed$}), so it may be over the maximum of {bound$}",
        "cost_unknown": "the cost is unknown, so it may be over the maximum of {bound$}",
    },
)
