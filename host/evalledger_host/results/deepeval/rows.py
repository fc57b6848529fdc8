"""Finds the test cases in DeepEval's test run file, and turns each into a row.

A row has the grades of its turns, its trace and the trace's spans. A grade counts only if it has a score and no error.
DeepEval's own `success` on a case starts out true and ignores flaky metrics, so it can fail a row but never pass one.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import JsonStream, open_json
from evalledger_host.results.common.native import (
    NativeRow,
    as_dict,
    as_list,
    field_of,
    number_text,
    parse,
    price,
    whole_number,
    whole_sum,
)
from evalledger_host.results.common.tags import with_tags
from evalledger_host.results.deepeval.models import DeepEvalCase, DeepEvalMetric, DeepEvalSpan
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import Outcome, Score

_CASE_LISTS = ("testCases", "conversationalTestCases")
# `.latest_test_run.json` holds the test run under this key or, once it was uploaded, only a link to it.
_WRAPPER, _LINK = "testRunData", "testRunLink"
# A file whose first object has one of these members is DeepEval's.
KEYS = (*_CASE_LISTS, _WRAPPER, _LINK)

_POSITIONAL_NAME = re.compile(r"(conversational_)?test_case_\d+")


def _cases_under(key: str, stream: JsonStream) -> Iterator[tuple[DeepEvalCase, Any]]:
    if key in _CASE_LISTS:
        for _ in stream.items():
            written, where = stream.located_value()
            yield parse(DeepEvalCase, written, where), written
    elif key == _WRAPPER:
        for inner in stream.members():
            yield from _cases_under(inner, stream)


def cases_in(file: HashedFile) -> Iterator[tuple[DeepEvalCase, Any]]:
    """Yields each test case, parsed and as it was written."""
    has_a_run = False
    with open_json(file) as stream:
        for key in stream.members():
            has_a_run |= key in (*_CASE_LISTS, _WRAPPER)
            yield from _cases_under(key, stream)
        stream.end()
    if not has_a_run:
        raise BadInputError(
            "unrecognised_result",
            f"{file.name} has only a link to a DeepEval run; set DEEPEVAL_RESULTS_FOLDER to get the results as a file",
        )


def _grader(metrics: Iterable[DeepEvalMetric]) -> list[str]:
    """Returns the metrics' distinct settings, which stay the same however often each was applied."""
    settings = (
        [metric.name, metric.threshold, bool(metric.strict_mode), metric.evaluation_model, metric.instructions]
        for metric in metrics
    )
    return sorted({json.dumps(one, sort_keys=True) for one in settings})


def _score(metrics: list[DeepEvalMetric]) -> Score:
    """Joins metrics that share a name: their mean, which passes if they all do."""
    if not all(metric.is_graded for metric in metrics):
        return Score(value=None, passed=None)
    value = number_text(sum(metric.score or 0 for metric in metrics) / len(metrics))
    verdicts = [metric.success for metric in metrics if metric.success is not None]
    return Score(value=value, passed=all(verdicts) if verdicts else None)


def with_grades(row: NativeRow, metrics: list[DeepEvalMetric]) -> NativeRow:
    """Returns the row with the metrics as its scores, and their settings as its graders."""
    by_name = defaultdict(list)
    for metric in metrics:
        by_name[metric.name].append(metric)
    return replace(
        row,
        scores={name: _score(same_name) for name, same_name in by_name.items()},
        configured_scores=by_name.keys(),
        grader=_grader(metrics),
        score_graders={name: _grader(same_name) for name, same_name in by_name.items()},
    )


def _outcome(case: DeepEvalCase, metrics: list[DeepEvalMetric]) -> tuple[Outcome, str | None]:
    """Returns the row's outcome and the reason for it."""
    for metric in metrics:
        if metric.error is not None:
            return "errored", metric.error or f"{metric.name} raised an error"
    for metric in metrics:
        if metric.is_graded and metric.success is False:
            return "failed", metric.reason
    if broken := [span for span in case.spans() if span.failure_text]:
        return "errored", next((span for span in broken if span.error), broken[0]).failure_text
    for metric in metrics:
        if not metric.is_graded:
            return "unscored", metric.reason or f"{metric.name} gave no grade"
    if not any(metric.success for metric in metrics):
        return "unscored", "no metric gave a verdict"
    return ("failed" if case.success is False else "passed"), None


def _subject_prices(case: DeepEvalCase, calls: list[DeepEvalSpan]) -> list[Fraction | None]:
    """Returns `tokenCost`, which covers the whole answer, unless the traced calls come to more."""
    stated = price(case.token_cost)
    traced = [amount for call in calls for amount in call.prices()]
    if not traced or (stated is not None and stated >= sum(filter(None, traced))):
        return [stated]
    return traced


def _judge_prices(case: DeepEvalCase, metrics: list[DeepEvalMetric]) -> list[Fraction | None]:
    """Returns the price of each call to a judge. A cached verdict also shows 0, so a 0 counts as unknown."""
    descriptions = [one for one in case.classifications or [] if not one.is_checked]
    judged = [one for one in (*metrics, *descriptions) if one.evaluation_model or one.evaluation_cost]
    return [price(one.evaluation_cost) or None for one in judged]


def _tokens(stated: Any, traced: Iterable[Any]) -> int | None:
    return whole_sum(traced) if stated is None else whole_number(stated)


def _tags(case: DeepEvalCase) -> dict[str, Any]:
    """Returns a case's metadata and tags. A test builds its case after the subject has answered, so either may vary."""
    metadata = as_dict(case.additional_metadata) | as_dict(case.metadata)
    return with_tags(metadata, as_list(case.tags))


def row_of(case: DeepEvalCase) -> NativeRow:
    metrics = case.metrics()
    case_input, case_output = case.input_and_output()
    calls = [span for span in case.spans() if span.calls_a_model]
    outcome, detail = _outcome(case, metrics)
    row = NativeRow(
        name=None if _POSITIONAL_NAME.fullmatch(case.name) else case.name,
        input=case_input,
        output=case_output,
        expected=case.expected_outcome if case.turns else case.expected_output,
        metadata=case.metadata or case.additional_metadata,
        run_tags=_tags(case),
        traceparent=field_of(case.metadata or case.additional_metadata, "traceparent"),
        outcome=outcome,
        detail=detail,
        # Which spans there are depends on the subject, so their metrics do not define the case.
        case_settings={"context": case.context, "metrics": sorted({metric.name for metric in case.listed_metrics})},
        prices=[*_subject_prices(case, calls), *_judge_prices(case, metrics)],
        input_tokens=_tokens(case.input_token_count, (call.input_token_count for call in calls)),
        output_tokens=_tokens(case.output_token_count, (call.output_token_count for call in calls)),
        latency_ms=whole_number(case.completion_time, 1000),
    )
    return with_grades(row, metrics)
