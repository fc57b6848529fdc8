"""An evaluator's agreement with people's labels, and the settings of the rule that requires it."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, model_validator

from evalledger_schemas.base import Count, DecimalText, Document, Name, Ordinal, RunId, WorkId
from evalledger_schemas.conditions import Condition, Reads
from evalledger_schemas.typed import AnyCase, Share, TypedName

# In one policy. A decision names two streams for each, and must fit in one event.
MAX_CALIBRATION_PASSES = 50


class Agreement(Condition):
    """Requires the evaluator that gives a score to have been shown to agree with people."""

    READS = Reads(score=None, baseline=False, labels=True)

    score: TypedName
    min_kappa: Share = Field(description="What the lower end of the 95% interval of Cohen's kappa must reach.")
    calibration: list[Annotated[WorkId, AnyCase]] = Field(
        default=[],
        max_length=MAX_CALIBRATION_PASSES,
        description="The full ids of grading passes of labelled runs, which count beside the run's own labels.",
    )

    @model_validator(mode="after")
    def _can_be_shown(self) -> Self:
        if not 0 < Decimal(self.min_kappa) < 1:
            raise ValueError("`minKappa` must be above 0 and under 1, such as 0.6")
        return self

    @property
    def named_score(self) -> None:
        """None, because the rule is about the evaluator. It never stands in for a rule on the run's own scores."""
        return None


class ConfusionTable(Document):
    """The number of answers with each pair of grades, from people and from an evaluator."""

    both_pass: Count
    only_people_pass: Count
    only_evaluator_passes: Count
    both_fail: Count


class AgreementRate(Document):
    """On how many of some answers the evaluator agreed with people. With no answers, there is no interval."""

    agreed: Count
    answers: Count
    wilson95: list[float] | None


class CalibrationPass(Document):
    """A grading pass whose grades were compared with its run's labels."""

    run_id: RunId
    pass_id: WorkId


class EvaluatorAgreement(Document):
    """How well one version of an evaluator agrees with people. Null means unknown or undefined, never zero."""

    evaluator_id: str
    version: Ordinal
    score: Name
    table: ConfusionTable
    where_people_pass: AgreementRate
    where_people_fail: AgreementRate
    kappa: DecimalText | None
    kappa95: list[DecimalText] | None
    shown_kappa: DecimalText | None = Field(
        description="The highest `minKappa` that is met: the interval's lower end, if every ungraded answer disagreed."
    )
    disputed: Count = Field(description="Answers that some people passed and some failed. They count as failed.")
    ungraded: Count = Field(description="Labelled answers that the evaluator gave no value. They are not in the table.")
    other_scale: Count = Field(description="Answers that were labelled only on another scale. They are left out.")
    tainted_runs: list[RunId] = Field(description="Labelled runs that a revoked key signed. They are left out.")
    passes: list[CalibrationPass] = Field(description="The grading passes that count, each run's oldest first.")
