"""Works out which of a task's metrics say something of one sample, and judges a document by them.

Many do not: a sample's `perplexity` is a log-likelihood, and its `bleu` or `f1` is a pair that only the whole task's
aggregation turns into a number.
"""

import json
import re
from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

from evalledger_host.results.common.native import NativeRow, NativeVariantParts, RowIdentity
from evalledger_host.results.common.unit_scores import JudgedScore, judge_score, outcome_of, without_verdict
from evalledger_host.results.lm_eval.models import Results, TaskConfig
from evalledger_schemas.workflow import PinnedRunner

_NO_FILTER = "none"
_MEANS = ("mean", "nanmean")
# These have a number for each sample that is not a score, whatever the task says of their aggregation.
_NEVER_SCORES = ("perplexity", "bypass")
# A function in a task's settings may be written with its address, which is new in each run.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class _Column(NamedTuple):
    """One metric under one filter."""

    metric: str
    filter: str

    @property
    def name(self) -> str:
        return self.metric if self.filter == _NO_FILTER else f"{self.metric},{self.filter}"

    def is_called(self, name: str) -> bool:
        return name in (self.metric, f"{self.metric},{self.filter}")


def _measured_columns(aggregates: Mapping[str, Any]) -> list[_Column]:
    columns = [_Column(*key.rsplit(",", 1)) for key in aggregates if "," in key]
    return [column for column in columns if not column.metric.endswith("_stderr")]


def _answer(responses: Any) -> Any:
    """Returns the model's responses, without the lists that hold only one item."""
    while isinstance(responses, list) and len(responses) == 1:
        responses = responses[0]
    return responses


class Task:
    """One task of a run, as its results file describes it."""

    def __init__(self, name: str, results: Results, settings: PinnedRunner) -> None:
        self.name = name
        self.hash = results.task_hashes.get(name)
        self._settings = settings
        self._model = [results.model_source, results.model_name]
        config = results.configs.get(name, TaskConfig())
        self._directions = results.higher_is_better.get(name) or {}
        listed = {one["metric"]: one for one in config.metric_list or [] if isinstance(one.get("metric"), str)}
        self._aggregations = {metric: one.get("aggregation") for metric, one in listed.items()}
        aggregates = results.results.get(name, {})
        measured = _measured_columns(aggregates)
        self.means = {
            key: value
            for key, value in aggregates.items()
            if isinstance(value, float) and self._aggregations.get(key.rpartition(",")[0]) == "mean"
        }
        self.metrics = {column.metric for column in measured}
        self.filters = list(dict.fromkeys(column.filter for column in measured)) or [_NO_FILTER]
        self.lines = results.sample_counts[name].effective * len(self.filters)
        # A metric whose grader gave nothing for any document has no aggregate, but must still be answered for.
        unmeasured = [metric for metric in listed if metric in self._directions and metric not in self.metrics]
        columns = measured + [_Column(metric, filter_name) for metric in unmeasured for filter_name in self.filters]
        self._columns = [column for column in columns if self._is_per_sample(column)]
        self._score_grader = [_ADDRESS.sub("", json.dumps(config.model_dump(), sort_keys=True)), settings.pass_at]

    def renamed(self, name: str) -> "Task":
        """Returns a copy of the task under another name."""
        task = copy(self)
        task.name = name
        return task

    def _is_chosen(self, column: _Column) -> bool:
        return any(map(column.is_called, self._settings.scorer_names))

    def _is_per_sample(self, column: _Column) -> bool:
        """Whether a sample's value is a score. Under an aggregation of the task's own, only the user can say so."""
        is_averaged = self._aggregations.get(column.metric) in (None, *_MEANS)
        return column.metric not in _NEVER_SCORES and (is_averaged or self._is_chosen(column))

    def _score(self, column: _Column, value: Any) -> JudgedScore:
        direction = self._directions.get(column.metric)
        if direction is False:
            return without_verdict(value, "lower is better, so it has no pass mark; gate on its mean")
        if direction is not True and not self._is_chosen(column):
            return without_verdict(value, "the task does not say that higher is better; choose it with --scorer")
        return judge_score(value, self._settings.pass_at)

    def _deciding(self, columns: list[_Column]) -> list[str]:
        """Returns the names of the scores that decide a row: the chosen ones, or else all but the lower-is-better."""
        if not self._settings.scorer_names:
            return [column.name for column in columns if self._directions.get(column.metric) is not False]
        names = []
        for chosen in self._settings.scorer_names:
            names += [column.name for column in columns if column.is_called(chosen)] or [chosen]
        return names

    def row(self, lines: list[dict[str, Any]]) -> NativeRow:
        """Returns the row of one document from its lines, of which there is one for each filter."""
        first = lines[0]
        in_order = dict(zip(self.filters, lines, strict=False))
        by_filter = {line["filter"]: line for line in lines} if first.get("filter") else in_order
        values = {column: by_filter.get(column.filter, {}).get(column.metric) for column in self._columns}
        # Where the task names no aggregation, a list shows that the metric's own is not a mean.
        columns = [
            column
            for column, value in values.items()
            if self._aggregations.get(column.metric) or not isinstance(value, list)
        ]
        scores = {column.name: self._score(column, values[column]) for column in columns}
        outcome, detail = outcome_of(scores, self._deciding(columns))
        document = [self.name, first["doc_id"]]
        return NativeRow(
            input=first["doc"],
            output=_answer(first["resps"]),
            expected=first["target"],
            outcome=outcome,
            detail=detail,
            metadata={"task": self.name, "doc_id": first["doc_id"]},
            tags={"task": self.name},
            variant_names=[self.name, self._model[1] or ""],
            variant=[self.name, self._model],
            variant_label=" on ".join(filter(None, [self.name, self._model[1]])),
            variant_parts=NativeVariantParts(model=self._model, prompt=self.name),
            identity=RowIdentity(case=document, trial=None),
            scores={name: judged.score for name, judged in scores.items()},
            configured_scores=scores,
            grader=[self._score_grader, self._settings.scorer_names],
            score_graders=dict.fromkeys(scores, self._score_grader),
        )
