"""The `costRatio` rule."""

from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.paired_conditions import CostRatio

RULE = RunRule(
    condition=CostRatio,
    evaluate=lambda rule, run: iter([undecided("cost_ratio_undecided", None, None)]),
    messages={"cost_ratio_undecided": "this rule cannot be decided"},
)
