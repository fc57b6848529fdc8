"""Google ADK's result format: the `.evalset_result.json` files that `adk eval` writes. They state no plan."""

import json
import re

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, OtherExport, ResultFormat
from evalledger_host.results.common.json_stream import JsonStream, open_json
from evalledger_host.results.common.native import NativeRun, RowIdentity, parse
from evalledger_host.results.google_adk.models import CaseResult
from evalledger_host.results.google_adk.quoted_json import open_quoted_json
from evalledger_host.results.google_adk.rows import row_of
from evalledger_schemas.workflow import PinnedRunner

_CASE_LISTS = ("eval_case_results", "evalCaseResults")
_QUOTED_OPENING = re.compile(r'\s*"\{(\s|\\[nrt])*\\"eval_?(set_?result_?id|case_?results)\\"', re.IGNORECASE)
_OPENING_BYTES = 1 << 10


def _read_cases(stream: JsonStream, emit: Emit) -> NativeRun:
    for key in stream.members():
        if key in _CASE_LISTS:
            for _ in stream.items():
                written, where = stream.located_value()
                case = parse(CaseResult, written, where)
                row = row_of(case)
                # Each trial has its own session and times, so only a copy is written twice alike.
                row.identity = RowIdentity(case=[case.eval_set_id, case.eval_id], trial=written)
                emit(row)
    stream.end()
    return NativeRun(variants=1)


def _read_plain(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    with open_json(file) as stream:
        return _read_cases(stream, emit)


def _read_quoted(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    with open_quoted_json(file) as stream:
        return _read_cases(stream, emit)


def _is_quoted(file: HashedFile) -> bool:
    with file.path.open("rb") as source:
        opening = source.read(_OPENING_BYTES)
    return bool(_QUOTED_OPENING.match(opening.decode(json.detect_encoding(opening), errors="replace")))


FORMAT = ResultFormat(
    framework="google-adk",
    title="Google ADK",
    version=2,
    layouts=[FileLayout(_read_plain, keys=_CASE_LISTS), FileLayout(_read_quoted, has_signature=_is_quoted)],
    other_exports=[OtherExport("an ADK eval set", (r'\A\{\s*"eval_?[sS]et_?[iI]d":[^\[{]*"eval_?[cC]ases"',))],
    export_advice="import the .evalset_result.json files that `adk eval` writes to the agent's .adk/eval_history",
)
