"""Ragas's result format: the table that `to_pandas()` gives or an experiment saves, as CSV or JSON.

It is a table of saved answers whose scores are metrics. It states no plan and no pass mark, and a metric that raised
leaves only an empty cell.
"""

import ast
import json
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
from evalledger_host.results.common.json_stream import DECODER
from evalledger_host.results.common.native import NativeRow, NativeRun, as_dict, field_of, price
from evalledger_host.results.common.table import listed, normalised_name
from evalledger_host.results.common.unit_scores import JudgedScore, judge_score, outcome_of
from evalledger_host.results.ragas.columns import (
    CONTENT_COLUMNS,
    INDEX_COLUMNS,
    REFERENCE_COLUMNS,
    Metric,
    is_ragas_table,
    survey,
)
from evalledger_host.results.saved_answers.answer_table import Answer, AnswerTable
from evalledger_host.results.saved_answers.columns import VARIANT_COLUMNS
from evalledger_host.results.saved_answers.grade_cells import amount_in, count_in
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

_MAX_LITERAL_CHARS = 1 << 20
_EMPTY_CELL = "the cell is empty, so the metric raised or found nothing to grade"


def _literal(cell: Any) -> Any:
    """Returns the list or dict in a cell, which pandas writes to CSV as Python would print it."""
    if isinstance(cell, str) and cell.startswith(("[", "{")) and len(cell) <= _MAX_LITERAL_CHARS:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return DECODER.decode(json.dumps(ast.literal_eval(cell)))
    return cell


def _stripped(cell: Any) -> Any:
    """Strips text as a CSV cell is stripped, so that a case is the same in every kind of file."""
    return cell.strip() if isinstance(cell, str) else cell


def _input_and_output(answer: Answer) -> tuple[Any, Any]:
    """Splits a conversation, whose `user_input` has the agent's messages too. Only the user's define the case."""
    messages = _literal(answer.input)
    if isinstance(messages, list) and any(field_of(message, "type") == "human" for message in messages):
        asked = [message.get("content") for message in messages if field_of(message, "type") == "human"]
        return asked, [message for message in messages if field_of(message, "type") != "human"]
    return _stripped(answer.input), answer.output


class _RowBuilder:
    """Turns the answers of one table into rows, by its metrics and by the workflow's `scorer` and `passAt`."""

    def __init__(self, metrics: list[Metric], settings: PinnedRunner, file_name: str) -> None:
        self._metrics = metrics
        self._not_tags = {*CONTENT_COLUMNS, *(normalised_name(metric.name) for metric in metrics)}
        self._pass_at = settings.pass_at
        self._is_chosen = bool(settings.scorer_names)
        self.has_a_pass_mark = self._is_chosen or settings.pass_at != "1"
        self._deciding = [one for name in settings.scorer_names for one in self._named(name, file_name)] or [
            metric for metric in metrics if metric.has_verdicts or self.has_a_pass_mark
        ]
        for metric in self._deciding:
            if not metric.is_from_zero_to_one and Decimal(settings.pass_at) <= 1:
                raise BadInputError(
                    "usage",
                    f"{listed([metric.name])} in {file_name} is not on a scale from 0 to 1; name the metrics that "
                    "decide with --scorer, and give a --pass-at on their scale",
                )
        self._graders = {metric.name: [metric.name, self._pass_at] for metric in self._deciding}

    def _named(self, name: str, file_name: str) -> list[Metric]:
        """Returns the metrics of this name. One that is given without a mode means all of its modes."""
        word = normalised_name(name)
        found = [one for one in self._metrics if word in map(normalised_name, (one.name, one.name.partition("(")[0]))]
        if not found:
            names = listed([metric.name for metric in self._metrics]) or "none"
            raise BadInputError("usage", f"{file_name} has no metric `{name}` for --scorer; it has {names}")
        return found

    def _score(self, metric: Metric, value: str | bool | None) -> Score:
        if value is None:
            return Score(value=None, passed=None)
        if isinstance(value, bool):
            return Score(value=str(int(value)), passed=value)
        if metric.name not in self._graders:
            return Score(value=value, passed=None)
        merit = 1 - Decimal(value) if metric.is_less_better else Decimal(value)
        return Score(value=value, passed=merit >= Decimal(self._pass_at))

    def _judge(self, answer: Answer, table: AnswerTable) -> tuple[Outcome, str | None, dict[str, Score]]:
        """Returns a row's outcome, the reason for it, and its scores."""
        if answer.error or (table.has_outputs and _stripped(answer.output) in (None, "")):
            return "errored", answer.error or "the row has no response", {}
        scores = {metric.name: self._score(metric, answer.scores.get(metric.name)) for metric in self._metrics}
        judged = {name: JudgedScore(score, _EMPTY_CELL) for name, score in scores.items()}
        # An empty cell keeps a row from passing, unless the user has chosen other metrics.
        empty = [] if self._is_chosen else [name for name, score in scores.items() if score.value is None]
        deciding = [*self._graders, *empty]
        if table.has_verdicts:
            judged["passed"] = judge_score(answer.passed, self._pass_at)
            deciding.append("passed")
        outcome, detail = outcome_of(judged, list(dict.fromkeys(deciding)))
        if outcome == "passed" and answer.failure_hint:
            return "errored", f"its metrics pass, but the row says {answer.failure_hint}", {}
        return outcome, detail, scores

    def row(self, answer: Answer, table: AnswerTable, place: int) -> NativeRow:
        outcome, detail, scores = self._judge(answer, table)
        case_input, output = _input_and_output(answer)
        cells = as_dict(answer.metadata)
        by_word = {normalised_name(column): cell for column, cell in cells.items()}
        variant = [str(part) for part in (answer.variant, *map(by_word.get, VARIANT_COLUMNS)) if part is not None]
        metadata = {column: cell for column, cell in cells.items() if normalised_name(column) not in INDEX_COLUMNS}
        return NativeRow(
            name=answer.id,
            subvariant=", ".join(variant) or None,
            variant_names=variant,
            trial_order=place,
            input=case_input,
            output=output,
            expected=_stripped(answer.expected_output),
            case_settings={word: _literal(by_word[word]) for word in REFERENCE_COLUMNS if word in by_word},
            metadata=metadata,
            run_tags={
                column: cell for column, cell in metadata.items() if normalised_name(column) not in self._not_tags
            },
            may_lack_tags=outcome == "errored",
            outcome=outcome,
            detail=detail,
            scores=scores,
            configured_scores=scores,
            grader=[sorted(self._graders.values()), table.has_verdicts],
            score_graders=self._graders,
            # The table has no price for the judge's calls.
            prices=[price(amount_in(answer.cost_usd)), None],
            input_tokens=count_in(answer.input_tokens),
            output_tokens=count_in(answer.output_tokens),
            latency_ms=count_in(answer.latency_ms),
        )


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a table of samples and their metrics. A number decides a row only if the user names it or a pass mark."""
    metrics, fields = survey(file)
    builder = _RowBuilder(metrics, settings, file.name)
    table = AnswerTable(file, fields, [metric.name for metric in metrics])
    for place, answer in enumerate(table.answers()):
        emit(builder.row(answer, table, place))
    remarks = []
    if not builder.has_a_pass_mark and (numeric := [metric.name for metric in metrics if not metric.has_verdicts]):
        remarks.append(
            f"Ragas has no pass mark, so no row passes or fails by {listed(numeric)}. "
            "Give one, as in --pass-at 0.8, or gate on their means."
        )
    return replace(table.run_lines.run(), remarks=remarks)


FORMAT = ResultFormat(
    framework="ragas",
    title="Ragas",
    version=2,
    layouts=[FileLayout(read, has_shape=is_ragas_table)],
    takes_scorers=True,
    has_default_pass_mark=False,
)
