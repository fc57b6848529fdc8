"""The `latencyRatio` rule: requires the mean latency to be statistically within a multiple of the baseline's."""

from evalledger_kernel.gate.rules.ratios import ratio_rule
from evalledger_schemas.paired_conditions import LatencyRatio

RULE = ratio_rule(LatencyRatio)
