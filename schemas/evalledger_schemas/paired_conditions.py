"""The settings of the rules that hold a mean score, the cost or the latency to the baseline's."""

from evalledger_schemas.conditions import CaseCondition, Reads
from evalledger_schemas.typed import Amount, TypedName


class MeanNonInferior(CaseCondition):
    """Requires 95% confidence that a score's mean is less than `margin` worse than the baseline's."""

    READS = Reads(score="values", baseline=True, labels=False)

    score: TypedName
    margin: Amount


class CostRatio(CaseCondition):
    """Limits the cases' cost, as a multiple of the baseline's."""

    READS = Reads(score=None, baseline=True, labels=False)

    max: Amount


class LatencyRatio(CaseCondition):
    """Limits the cases' latency, as a multiple of the baseline's."""

    READS = Reads(score=None, baseline=True, labels=False)

    max: Amount
