"""Finds the test cases in DeepEval's test run file."""

from collections.abc import Iterator
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import JsonStream, open_json
from evalledger_host.results.common.native import parse
from evalledger_host.results.deepeval.models import DeepEvalCase
from evalledger_schemas.errors import BadInputError

_CASE_LISTS = ("testCases", "conversationalTestCases")
# `.latest_test_run.json` holds the test run under this key or, once it was uploaded, only a link to it.
_WRAPPER, _LINK = "testRunData", "testRunLink"
# A file whose first object has one of these members is DeepEval's.
KEYS = (*_CASE_LISTS, _WRAPPER, _LINK)


def _cases_under(key: str, stream: JsonStream) -> Iterator[tuple[DeepEvalCase, Any]]:
    if key in _CASE_LISTS:
        for _ in stream.items():
            where = stream.where
            written = stream.value()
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
