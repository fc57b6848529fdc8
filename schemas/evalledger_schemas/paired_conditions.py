"""The settings of the rules that hold a mean score, the cost or the latency to the baseline's."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evalledger_schemas.conditions import CaseCondition, Reads
from evalledger_schemas.typed import AnyCase, Number, TypedName


def _above_zero(text: str) -> str:
    if Decimal(text) <= 0:
        raise ValueError("write a number above 0")
    return text


_AboveZero = Annotated[Number, AfterValidator(_above_zero)]


class MeanNonInferior(CaseCondition):
    """Requires 95% confidence that a score's mean is less than `margin` worse than the baseline's."""

    READS = Reads(score="values", baseline=True, labels=False)

    score: TypedName
    margin: _AboveZero = Field(description="In the score's own units.")
    better: Annotated[Literal["higher", "lower"], AnyCase] | None = Field(
        default=None, description="By default higher, unless an evaluator's score passes only at its low end."
    )


class CostRatio(CaseCondition):
    """Requires 95% confidence that the cases' mean cost is under `max` times the baseline's."""

    READS = Reads(score=None, baseline=True, labels=False)

    max: _AboveZero = Field(description="1.2 allows a rise of 20%.")


class LatencyRatio(CaseCondition):
    """Requires 95% confidence that the cases' mean latency is under `max` times the baseline's."""

    READS = Reads(score=None, baseline=True, labels=False)

    max: _AboveZero = Field(description="1.2 allows a rise of 20%.")
