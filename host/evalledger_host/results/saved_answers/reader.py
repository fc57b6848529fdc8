"""The result format of saved answers, in CSV or JSONL. They are unscored unless a scorer is named."""

import json
import operator
from collections.abc import Callable, Sequence
from typing import Any
from unicodedata import normalize

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
from evalledger_host.results.common.native import NativeRow, NativeRun, as_dict, whole_number
from evalledger_host.results.common.table import normalised_name
from evalledger_host.results.saved_answers.columns import TableRow, has_answers, read_answers
from evalledger_kernel.credentials import holds_mask
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

_VARIANT_COLUMNS = ("model", "modelname", "modelid", "provider", "variant", "promptversion")

SCORERS: dict[str, Callable[[str, str], bool]] = {"equals": operator.eq, "contains": operator.contains}


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    return normalize("NFC", text).strip()


def _milliseconds(value: Any) -> int | None:
    return whole_number(int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 16 else value)


def _judge(case: TableRow, scorers: Sequence[str]) -> tuple[Outcome, str | None, dict[str, Score]]:
    """Returns a row's outcome, the reason for it, and its scores. Every scorer must pass."""
    if case.error or case.output is None:
        return "errored", _text(case.error or "the row has no output"), {}
    if not scorers:
        return "unscored", None, {}
    expected = "" if case.expected_output is None else _text(case.expected_output)
    if not expected:
        return "unscored", "the row has no expected output", {}
    if holds_mask([case.output, expected]):
        return "unscored", "answer_masked: a credential in the output or the expected output was masked", {}
    passes = {scorer: SCORERS[scorer](_text(case.output), expected) for scorer in scorers}
    scores = {scorer: Score(value=str(int(passed)), passed=passed) for scorer, passed in passes.items()}
    if not all(passes.values()):
        return "failed", None, scores
    if case.failure_hint:
        return "errored", f"the output matches, but the row says {case.failure_hint}", {}
    return "passed", None, scores


def _model(case: TableRow) -> str | None:
    """Returns what the row's other columns say of the model or variant that answered it."""
    columns = sorted(as_dict(case.metadata).items())
    return ", ".join(_text(value) for name, value in columns if normalised_name(name) in _VARIANT_COLUMNS) or None


def _row(case: TableRow, scorers: Sequence[str], place: int) -> NativeRow:
    outcome, detail, scores = _judge(case, scorers)
    return NativeRow(
        name=case.id,
        subvariant=_model(case),
        input=case.input,
        output=case.output,
        expected=case.expected_output,
        metadata=case.metadata,
        outcome=outcome,
        detail=detail,
        scores=scores,
        configured_scores=scores,
        latency_ms=_milliseconds(case.latency_ms),
        trial_order=place,
        traceparent=case.trace,
        grader=list(scorers),
        score_graders={scorer: scorer for scorer in scores},
    )


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a table of saved answers, and scores each with the chosen scorers. It states no plan."""
    if set(settings.scorer_names) - set(SCORERS) or settings.pass_at != "1":
        raise BadInputError("usage", f"saved answers take no --pass-at, and their --scorer is {' or '.join(SCORERS)}")
    for place, case in enumerate(read_answers(file.path, file.name)):
        emit(_row(case, settings.scorer_names, place))
    return NativeRun(variants=1)


FORMAT = ResultFormat(
    framework="dataset",
    title="saved answers",
    version=2,
    layouts=[FileLayout(read, has_shape=has_answers)],
    takes_scorers=True,
)
