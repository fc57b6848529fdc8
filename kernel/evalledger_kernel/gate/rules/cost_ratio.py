"""The `costRatio` rule: requires the mean cost to be statistically within a multiple of the baseline's."""

from evalledger_kernel.gate.rules.ratios import ratio_rule
from evalledger_schemas.paired_conditions import CostRatio

RULE = ratio_rule(CostRatio)
