"""The `latencyRatio` rule."""

from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.paired_conditions import LatencyRatio

RULE = RunRule(
    condition=LatencyRatio,
    evaluate=lambda rule, run: iter([undecided("latency_ratio_undecided", None, None)]),
    messages={"latency_ratio_undecided": "this rule cannot be decided"},
)
