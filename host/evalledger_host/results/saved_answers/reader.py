"""The result format of saved answers, in CSV or JSONL.

A row is decided by its own `passed` and by each scorer that the user names, and passes only if all of them pass. With
none of these it is unscored, because a column of numbers does not say what a good one is.
"""

import json
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
from evalledger_host.results.common.native import NativeRow, NativeRun, as_dict, price
from evalledger_host.results.common.table import listed, normalised_name
from evalledger_host.results.common.unit_scores import JudgedScore, judge_decimal
from evalledger_host.results.saved_answers.answer_table import COLUMN_ADVICE, Answer, AnswerTable, has_answers
from evalledger_host.results.saved_answers.columns import VARIANT_COLUMNS, checked_columns
from evalledger_host.results.saved_answers.grade_cells import amount_in, count_in
from evalledger_host.results.saved_answers.run_lines import RUN_KEY
from evalledger_kernel.credentials import holds_mask
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

SCORERS: dict[str, Callable[[str, str], bool]] = {"equals": operator.eq, "contains": operator.contains}


@dataclass(frozen=True)
class _Grader:
    """What decides each row of a file: its `passed`, the `comparisons` from `SCORERS`, and `scores` at `pass_at`."""

    reads_passed: bool
    comparisons: Sequence[str]
    scores: Sequence[str]
    pass_at: str
    needs_output: bool

    @property
    def settings(self) -> list[Any]:
        own_verdict = [{"column": "passed"}] if self.reads_passed else []
        return [*self.comparisons, *own_verdict, *map(self.settings_of, self.scores)]

    def settings_of(self, score: str) -> Any:
        return {"score": score, "passAt": self.pass_at} if score in self.scores else score


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    return normalize("NFC", text).strip()


def _own_score(value: str | bool, pass_at: str | None) -> JudgedScore:
    """Returns a score that the row brought. It neither passes nor fails unless it decides, at `pass_at`."""
    if isinstance(value, bool):
        return JudgedScore(Score(value=str(int(value)), passed=None if pass_at is None else value))
    return JudgedScore(Score(value=value, passed=None)) if pass_at is None else judge_decimal(value, pass_at)


def _why_incomparable(answer: Answer) -> str | None:
    expected = "" if answer.expected_output is None else _text(answer.expected_output)
    if not expected:
        return "the row has no expected output"
    if holds_mask([answer.output, expected]):
        return "answer_masked: a credential in the output or the expected output was masked"
    return None


def _judge(answer: Answer, grader: _Grader) -> tuple[Outcome, str | None, dict[str, Score]]:
    """Returns a row's outcome, the reason for it, and its scores. A failure counts even if another grade is unknown."""
    if answer.error or (answer.output is None and grader.needs_output):
        return "errored", _text(answer.error or "the row has no output"), {}
    judged = {
        name: _own_score(value, grader.pass_at if name in grader.scores else None)
        for name, value in answer.scores.items()
    }
    scores = {name: one.score for name, one in judged.items()}
    unknown = [f"the row has no value for `{name}`" for name in grader.scores if name not in scores]
    unknown += [f"`{name}`: {one.why_unknown}" for name, one in judged.items() if one.why_unknown]
    if grader.reads_passed and answer.passed is None:
        unknown.append("the row does not say whether it passed")
    if grader.comparisons and (why := _why_incomparable(answer)):
        unknown.append(why)
    else:
        for name in grader.comparisons:
            passed = SCORERS[name](_text(answer.output), _text(answer.expected_output))
            scores[name] = Score(value=str(int(passed)), passed=passed)
    if answer.passed is False or any(score.passed is False for score in scores.values()):
        low = [name for name in grader.scores if name in scores and scores[name].passed is False]
        return "failed", "; ".join(f"`{name}` is {scores[name].value}" for name in low) or None, scores
    if unknown or not (grader.reads_passed or grader.comparisons or grader.scores):
        return "unscored", "; ".join(unknown) or None, scores
    if answer.failure_hint:
        grade = "the output matches" if grader.comparisons else "its grades pass"
        return "errored", f"{grade}, but the row says {answer.failure_hint}", {}
    return "passed", None, scores


def _model(answer: Answer) -> list[str]:
    """Returns what the row's columns say of the model or variant that answered it."""
    columns = sorted(as_dict(answer.metadata).items())
    parts = [answer.variant] if answer.variant is not None else []
    parts += [value for name, value in columns if normalised_name(name) in VARIANT_COLUMNS]
    return list(map(_text, parts))


def _row(answer: Answer, grader: _Grader, place: int, is_from_a_dataset: bool) -> NativeRow:
    outcome, detail, scores = _judge(answer, grader)
    model = _model(answer)
    return NativeRow(
        name=answer.id,
        subvariant=", ".join(model) or None,
        variant_names=model,
        input=answer.input,
        output=answer.output,
        expected=answer.expected_output,
        metadata=answer.metadata,
        tags=answer.metadata if is_from_a_dataset else None,
        run_tags=None if is_from_a_dataset else answer.metadata,
        may_lack_tags=outcome == "errored" and not is_from_a_dataset,
        outcome=outcome,
        detail=detail,
        scores=scores,
        configured_scores=scores,
        prices=[price(amount_in(answer.cost_usd))],
        input_tokens=count_in(answer.input_tokens),
        output_tokens=count_in(answer.output_tokens),
        latency_ms=count_in(answer.latency_ms),
        trial_order=place,
        traceparent=answer.trace,
        grader=grader.settings,
        score_graders={name: grader.settings_of(name) for name in scores},
    )


def _deciding_scores(table: AnswerTable, name: str, named: list[str], pass_at: str) -> list[str]:
    """Returns the scores that decide a row: those named or, for a threshold alone, all that the file calls scores."""
    found = table.score_names
    has_scores = f"its scores are {listed(found)}" if found else f"it has no scores among {listed(table.headers)}"
    if table.has_an_answer and (absent := [score for score in named if score not in found]):
        message = f"{name} has no score `{absent[0]}`; {has_scores}. A scorer is a score's name, {' or '.join(SCORERS)}"
        raise BadInputError("usage", message)
    if named or pass_at == "1":
        return named
    if table.has_an_answer and not (found and all(map(table.is_stated_score, found))):
        raise BadInputError(
            "usage", f"--pass-at needs --scorer NAME, to say which score of {name} decides; {has_scores}"
        )
    return sorted(found)


def _grader(table: AnswerTable, name: str, comparisons: list[str], scores: list[str], pass_at: str) -> _Grader:
    """Returns what decides the rows. Raises if the file has neither answers to grade nor grades."""
    if table.has_an_answer and not table.has_outputs and (comparisons or not (table.has_verdicts or table.score_names)):
        lacks = f"answers for `{comparisons[0]}` to compare" if comparisons else "answers or grades"
        raise BadInputError(
            "no_output_column",
            f"{name} has no column of {lacks}; its columns are {listed(table.headers)}. Saved answers are rows with "
            f"an `input` and an `output`, or with `passed` or scores; {COLUMN_ADVICE}",
        )
    is_graded = table.has_verdicts or bool(scores) or not table.has_outputs
    return _Grader(table.has_verdicts, comparisons, scores, pass_at, needs_output=bool(comparisons) or not is_graded)


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a table of saved answers, and decides each row."""
    comparisons = [name for name in settings.scorer_names if name in SCORERS]
    named = [name for name in settings.scorer_names if name not in SCORERS]
    table = AnswerTable(file, checked_columns(settings.columns.items()), named)
    scores = _deciding_scores(table, file.name, named, settings.pass_at)
    grader = _grader(table, file.name, comparisons, scores, settings.pass_at)
    is_from_a_dataset = settings.framework == "dataset" and settings.entry is not None
    for place, answer in enumerate(table.answers()):
        emit(_row(answer, grader, place, is_from_a_dataset))
    remarks = table.remarks
    if table.score_names and not grader.settings:
        found = listed(table.score_names)
        remarks.append(f"No score decides whether a row passes; --scorer NAME and --pass-at choose among {found}.")
    return replace(table.run_lines.run(), remarks=remarks)


FORMAT = ResultFormat(
    framework="dataset",
    title="saved answers",
    version=4,
    layouts=[FileLayout(read, keys=[RUN_KEY], has_shape=lambda file: has_answers(file, {}))],
    takes_scorers=True,
    has_default_pass_mark=False,
)
