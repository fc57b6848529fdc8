"""Models of the parts of a pydantic-evals report that evalledger reads."""

from typing import Any

from pydantic import Field

from evalledger_host.results.common.native import FrameworkModel


class Evaluation(FrameworkModel):
    """What one evaluator gave one case. `source` has the evaluator's name and arguments."""

    reason: str | None = None
    source: Any = None
    evaluator_version: Any = None


class _Assertion(Evaluation):
    value: bool


class _Number(Evaluation):
    value: float | None


class _Label(Evaluation):
    value: str


class EvaluatorFailure(FrameworkModel):
    """An evaluator that raised."""

    name: str
    error_message: str


class ReportEntry(FrameworkModel):
    """What the report says of any trial. With `repeat`, the name is `source_case_name` and the trial's number."""

    name: str
    source_case_name: str | None = None
    inputs: Any
    metadata: Any = None
    expected_output: Any = None


class ReportCase(ReportEntry):
    """A trial whose task returned."""

    output: Any
    metrics: dict[str, Any] = Field(default_factory=dict)
    attributes: dict[str, Any] = Field(default_factory=dict)
    assertions: dict[str, _Assertion]
    scores: dict[str, _Number]
    labels: dict[str, _Label] = Field(default_factory=dict)
    task_duration: Any = None
    evaluator_failures: list[EvaluatorFailure] = Field(default_factory=list)

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        """The assertions and the numeric scores, whose names the report keeps distinct."""
        return {**self.assertions, **self.scores}


class ReportFailure(ReportEntry):
    """A trial whose task raised."""

    error_message: str
