"""Saved answers, in CSV or JSONL. They carry no score, so they are unscored unless a scorer is named."""

import json
import operator
from collections.abc import Callable
from typing import Any
from unicodedata import normalize

from evalledger_host.files import HashedFile
from evalledger_host.results.cases import Case, read_answers
from evalledger_host.results.native import Emit, NativeRow, NativeRun, whole
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.rows import Outcome, Score
from evalledger_schemas.workflow import PinnedRunner

SCORERS: dict[str, Callable[[str, str], bool]] = {"equals": operator.eq, "contains": operator.contains}

# What a spreadsheet or a data frame writes in an empty `error` cell.
_NO_ERROR = ("false", "none", "null", "nan", "0")


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    return normalize("NFC", text).strip()


def _milliseconds(value: Any) -> int | None:
    return whole(int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 16 else value)


def _row(case: Case, scorer: str | None, place: int) -> NativeRow:
    outcome: Outcome = "unscored"
    scores, detail = {}, None
    error = None if str(case.error).lower() in _NO_ERROR else case.error
    if error or case.output is None:
        outcome, detail = "errored", _text(error or "the row has no output")
    elif scorer and (expected := "" if case.expected_output is None else _text(case.expected_output)):
        passed = SCORERS[scorer](_text(case.output), expected)
        outcome, scores = "passed" if passed else "failed", {scorer: Score(value=str(int(passed)), passed=passed)}
    elif scorer:
        detail = "the row has no expected output"
    return NativeRow(
        name=case.id,
        variant=None,
        variant_label="",
        input=case.input,
        output=case.output,
        expected=case.expected_output,
        metadata=case.metadata,
        outcome=outcome,
        detail=detail,
        scores=scores,
        configured=scores,
        prices=[None],
        latency_ms=_milliseconds(case.latency_ms),
        repeat=place,
        traceparent=case.trace,
    )


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    if settings.scorer not in (None, *SCORERS) or settings.pass_at != "1":
        raise BadInputError("usage", f"saved answers take no --pass-at, and their --scorer is {' or '.join(SCORERS)}")
    for place, case in enumerate(read_answers(file.path, file.name)):
        emit(_row(case, settings.scorer, place))
    return NativeRun(variants=1)
