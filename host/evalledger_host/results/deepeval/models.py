"""Models of one DeepEval test case, with its turns, its trace and the grades on each."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from pydantic import AliasChoices, Field, model_validator

from evalledger_host.results.common.native import CamelCaseModel, number_text, price, whole_number

_LOG_HEADING = re.compile(r" \n \n(Evaluation Steps|Rubric|Score):")


class DeepEvalMetric(CamelCaseModel):
    """The result of one metric. `criteria` is our own field: what a classifier or a list of expectations asks for."""

    name: str = Field(validation_alias=AliasChoices("name", "metric"))
    success: bool | None = None
    score: float | None = None
    reason: str | None = None
    error: str | None = None
    threshold: float | None = None
    strict_mode: bool | None = None
    evaluation_model: str | None = None
    evaluation_cost: Any = None
    criteria: Any = None
    verbose_logs: Any = None

    @property
    def instructions(self) -> Any:
        """What the metric's author told it to check. Only its log shows that of a GEval.

        Given criteria and no steps, the judge writes the steps, anew in each run.
        """
        if not (isinstance(self.verbose_logs, str) and self.verbose_logs.startswith("Criteria:\n")):
            return self.criteria
        criteria, *rest = _LOG_HEADING.split(self.verbose_logs)
        parts = dict(zip(rest[::2], rest[1::2], strict=True))
        if "Evaluation Steps" not in parts:
            return self.criteria
        return [parts["Evaluation Steps"] if criteria == "Criteria:\nNone" else criteria, parts.get("Rubric")]

    @property
    def is_graded(self) -> bool:
        """Whether it has a score and, unless it has no threshold to meet, a verdict."""
        has_verdict = self.success is not None or self.threshold is None
        return self.error is None and number_text(self.score) is not None and has_verdict


class _ExpectationVerdict(CamelCaseModel):
    kind: str | None = None
    condition: str | None = None
    status: str | None = None


class _Expectations(DeepEvalMetric):
    """The result of a list of expectations, with a verdict for each."""

    name: str = "Expectations"
    verdicts: list[_ExpectationVerdict] | None = None

    def as_metric(self) -> DeepEvalMetric:
        """Returns them as one metric, which has no score if any of them could not be judged."""
        verdicts = self.verdicts or []
        statuses = {verdict.status for verdict in verdicts}
        changes: dict[str, Any] = {"threshold": 1.0, "criteria": [[one.kind, one.condition] for one in verdicts]}
        if statuses - {"pass", "fail"}:
            changes["score"] = None
        elif "fail" in statuses:
            changes["success"] = False
        return self.model_copy(update=changes)


class _Classification(DeepEvalMetric):
    """The label that a classifier gave, and the one that was expected."""

    label: str | None = None
    expected_label: str | None = None

    def as_metric(self) -> DeepEvalMetric:
        """Returns it as a metric that scores 1 for the expected label, and 0 for another."""
        score = None if self.success is None else float(self.success)
        reason = self.reason or f"the label is {self.label}, where {self.expected_label} is expected"
        return self.model_copy(update={"score": score, "reason": reason, "criteria": self.expected_label})

    @property
    def is_checked(self) -> bool:
        """Whether it grades the answer. A classifier that was given no label to expect only describes it."""
        return self.expected_label is not None or self.success is not None or self.error is not None


class _WithGrades(CamelCaseModel):
    """Anything that DeepEval attaches grades to."""

    metrics_data: list[DeepEvalMetric] | None = None
    metrics_metadata: list[DeepEvalMetric] | None = None
    expectations_data: _Expectations | None = None
    classifications: list[_Classification] | None = None

    @property
    def listed_metrics(self) -> list[DeepEvalMetric]:
        return [*(self.metrics_data or []), *(self.metrics_metadata or [])]

    def own_metrics(self) -> list[DeepEvalMetric]:
        """Returns its metrics, expectations and classifications, all as metrics."""
        metrics = self.listed_metrics
        if self.expectations_data:
            metrics.append(self.expectations_data.as_metric())
        return metrics + [one.as_metric() for one in self.classifications or [] if one.is_checked]


class DeepEvalSpan(_WithGrades):
    """A span, or a whole trace."""

    name: str | None = None
    type: str | None = None
    status: str | None = None
    error: str | None = None
    input_token_count: Any = None
    output_token_count: Any = None
    cost_per_input_token: Any = None
    cost_per_output_token: Any = None
    spans: list["DeepEvalSpan"] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _gather_spans(cls, value: Any) -> Any:
        """Joins the lists that DeepEval keeps for each kind of span: `llmSpans`, `toolSpans` and so on."""
        if not isinstance(value, dict):
            return value
        spans = []
        for key in sorted(value):
            if (key.endswith("Spans") or key in ("spans", "children")) and value[key] is not None:
                if not isinstance(value[key], list):
                    raise ValueError(f"{key} is not a list")
                spans += value[key]
        return value | {"spans": spans}

    def descendants(self) -> Iterator["DeepEvalSpan"]:
        for span in self.spans:
            yield span
            yield from span.descendants()

    @property
    def failure_text(self) -> str | None:
        """The span's name and error, or None if it succeeded.

        DeepEval skips the metrics of a span that raised, and of all below it, and does not say which they were.
        """
        if self.error is None and self.status in (None, "SUCCESS"):
            return None
        return f"{self.name or 'the trace'}: {self.error or self.status}"

    @property
    def calls_a_model(self) -> bool:
        return self.type == "llm" or self.input_token_count is not None or self.output_token_count is not None

    def prices(self) -> Iterator[Fraction | None]:
        """Yields the price of its input tokens and of its output tokens."""
        for count, rate in (
            (whole_number(self.input_token_count), price(self.cost_per_input_token)),
            (whole_number(self.output_token_count), price(self.cost_per_output_token)),
        ):
            yield None if count is None or rate is None else price(float(count * rate))


class _Turn(_WithGrades):
    """A message. In older versions it is a test case, with an input, an output and metrics of its own."""

    role: str = ""
    content: Any = None
    input: Any = None
    actual_output: Any = None
    trace: DeepEvalSpan | None = None

    def messages(self) -> list[dict[str, Any]]:
        """Returns the turn as chat messages: one, or an older version's question and answer."""
        if self.role or self.input is None:
            return [{"role": self.role, "content": self.content}]
        return [{"role": "user", "content": self.input}, {"role": "assistant", "content": self.actual_output}]


class DeepEvalCase(_WithGrades):
    """One test case: a single turn or a conversation, with its trace."""

    name: str
    success: bool | None = None
    input: Any = None
    actual_output: Any = None
    expected_output: Any = None
    expected_outcome: Any = None
    context: Any = None
    turns: list[_Turn] | None = Field(None, validation_alias=AliasChoices("turns", "testCases", "messages"))
    trace: DeepEvalSpan | None = None
    metadata: Any = None
    additional_metadata: Any = None
    tags: Any = None
    token_cost: Any = None
    input_token_count: Any = None
    output_token_count: Any = None
    completion_time: Any = None

    def _parts(self) -> list["DeepEvalCase | _Turn"]:
        return [self, *(self.turns or [])]

    def input_and_output(self) -> tuple[Any, Any]:
        """Returns what was asked and answered. Of a conversation, that is the user's messages, and all of them."""
        if not self.turns:
            return self.input, self.actual_output
        messages = [message for turn in self.turns for message in turn.messages()]
        return [message["content"] for message in messages if message["role"] == "user"], messages

    def spans(self) -> list[DeepEvalSpan]:
        """Returns each trace and each span in it."""
        return [span for part in self._parts() if part.trace for span in (part.trace, *part.trace.descendants())]

    def metrics(self) -> list[DeepEvalMetric]:
        """Returns every grade once. DeepEval copies a trace's metrics to its test case."""
        metrics = []
        for part in self._parts():
            own = part.own_metrics()
            metrics += own
            if part.trace:
                metrics += [metric for metric in part.trace.own_metrics() if metric not in own]
                metrics += [metric for span in part.trace.descendants() for metric in span.own_metrics()]
        return metrics
