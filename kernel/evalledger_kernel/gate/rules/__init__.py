"""The registry of gate rules. To add one, write its model in the policy schema and its module here, and list it below.

A rule is `broken` only if it is so however the unknown rows would have come out; otherwise it is `undecided`. Without
a usable plan, a rule reports only what is broken, since the missing plan already makes the verdict inconclusive.
"""

from typing import Any

from evalledger_kernel.gate.rules import (
    agreement,
    cost,
    cost_ratio,
    latency,
    latency_ratio,
    mean,
    mean_non_inferior,
    must_pass,
    non_inferior,
    pass_rate,
    provenance,
    regressions,
    review,
)
from evalledger_kernel.gate.rules.kind import CaseRule, RunRule, VariantRule
from evalledger_schemas.conditions import Condition

RuleKind = RunRule[Any] | CaseRule[Any] | VariantRule[Any]

_KINDS: list[RuleKind] = [
    agreement.RULE,
    cost.RULE,
    cost_ratio.RULE,
    latency.RULE,
    latency_ratio.RULE,
    mean.RULE,
    mean_non_inferior.RULE,
    must_pass.RULE,
    non_inferior.RULE,
    pass_rate.RULE,
    provenance.RULE,
    regressions.RULE,
    review.RULE,
]

RULES: dict[type[Condition], RuleKind] = {kind.condition: kind for kind in _KINDS}
