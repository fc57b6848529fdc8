"""Finds which columns of a dataset, or of saved answers, hold the input, the output and what is expected."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import DECODER
from evalledger_host.results.common.native import malformed
from evalledger_host.results.common.table import TableRecord, normalised_name, table_records
from evalledger_host.results.saved_answers.error_columns import PASSED, VERDICTS, cell_word, error_in, failure_hint_in
from evalledger_schemas.errors import BadInputError

# For each field, its names in ranks. A name wins over those of later ranks, which then count as metadata.
ColumnNames = Mapping[str, tuple[tuple[str, ...], ...]]

_EXPECTED = ("expected", "expectedanswer", "target", "reference", "ideal", "groundtruth")
_CASE: ColumnNames = {
    "id": (("id",), ("caseid", "case", "name")),
    "input": (("input",), ("question", "prompt", "query"), ("userinput",)),
    "expected_output": (("expectedoutput",), _EXPECTED),
    "metadata": (("metadata",),),
}
_DATASET: ColumnNames = {**_CASE, "expected_output": (("expectedoutput",), (*_EXPECTED, "answer"))}
_OUTPUTS = (
    ("output",),
    ("actualoutput", "answer", "response", "completion"),
    ("modeloutput", "modelanswer", "modelresponse", "generatedanswer", "actualanswer", "actual", "prediction"),
    ("result",),
)
_USUAL_RANKS = 2
_ANSWERS: ColumnNames = {**_CASE, "output": _OUTPUTS, "error": (("error",),), "latency_ms": (("latencyms",),)}
_COLUMNS_SHOWN = 30


@dataclass(frozen=True, slots=True)
class TableRow:
    """One row of a dataset or of saved answers.

    `failure_hint` is a cell such as `success: false`, which may mean a wrong answer or none at all.
    """

    input: Any
    id: str | None = None
    expected_output: Any = None
    metadata: Any = None
    output: Any = None
    error: str | None = None
    failure_hint: str | None = None
    latency_ms: Any = None
    trace: Any = None


def _matching_columns(columns: ColumnNames, names: Iterable[str]) -> dict[str, list[str]]:
    """Returns, for each field that is present, the columns of the best rank that could hold it."""
    normalised = [(name, normalised_name(name)) for name in names]
    matches = {}
    for field, ranks in columns.items():
        for rank in ranks:
            if found := [name for name, word in normalised if word in rank]:
                matches[field] = found
                break
    return matches


def _metadata(stated: Any, others: dict[str, Any]) -> Any:
    """Merges a row's `metadata` column with the columns that hold no known field."""
    if isinstance(stated, str) and stated.startswith("{"):
        with suppress(ValueError, RecursionError):
            stated = DECODER.decode(stated)
    others = {name: value for name, value in others.items() if value not in (None, "")}
    if not others:
        return stated
    if isinstance(stated, dict):
        return others | stated
    return others if stated is None else others | {"metadata": stated}


def _fields(columns: ColumnNames, where: str, record: dict[str, Any]) -> dict[str, Any]:
    """Takes the known fields out of a record, and leaves its other columns in it."""
    fields = {}
    for field, (name, *others_named) in _matching_columns(columns, record).items():
        if others_named:
            raise malformed(
                where, f"both `{name}` and `{others_named[0]}` could be the {field}; name just one `{field}`"
            )
        value = record.pop(name)
        if value != "" or field == "output":
            fields[field] = value
    if fields.get("input") is None:
        raise malformed(where, "this row has no `input`")
    if not isinstance(fields.get("id"), str | None):
        fields["id"] = json.dumps(fields["id"])
    # Only in the dataset runner's own file is this the runner's: a dataset's columns are inside its `metadata` there.
    return fields | {"trace": record.get("trace"), "metadata": _metadata(fields.get("metadata"), record)}


def _records(columns: ColumnNames, path: Path, name: str) -> Iterator[TableRecord]:
    def count_known_columns(names: Iterable[str]) -> int:
        matches = _matching_columns(columns, names)
        return len(matches) if "input" in matches else 0

    return table_records(path, name, count_known_columns)


def read_cases(path: Path, name: str) -> Iterator[TableRow]:
    """Yields the cases of a dataset."""
    for where, record in _records(_DATASET, path, name):
        yield TableRow(**_fields(_DATASET, where, record))


def _verdict_finder(path: Path, name: str) -> Callable[[str], bool]:
    """Returns a function that says whether a column grades the answers. It reads the file once for each column."""

    @cache
    def holds_verdicts(column: str) -> bool:
        return any(cell_word(record.get(column)) in PASSED for _, record in _records(_ANSWERS, path, name))

    return holds_verdicts


def _output_rank(record: dict[str, Any]) -> int | None:
    """Returns the rank of a row's best name for the output. A `result` that grades the answer is not the answer."""
    matches = _matching_columns(_ANSWERS, record)
    if "output" not in matches:
        return None
    column = matches["output"][0]
    if normalised_name(column) == "result" and cell_word(record[column]) in VERDICTS:
        expected = [cell_word(record[other]) for other in matches.get("expected_output", [])]
        if not set(expected) & set(VERDICTS):
            return None
    return next(rank for rank, names in enumerate(_OUTPUTS) if normalised_name(column) in names)


def _answer_columns(path: Path, name: str) -> ColumnNames:
    """Chooses the output's names for the whole file, so that a row which lacks its output takes no other column.

    Only a file in which every row is an error may have no output.
    """
    ranks: set[int] = set()
    seen: dict[str, None] = {}
    all_are_errors = True
    holds_verdicts = _verdict_finder(path, name)
    for _, record in _records(_ANSWERS, path, name):
        rank = _output_rank(record)
        if rank is not None and rank < _USUAL_RANKS:
            return {**_ANSWERS, "output": _OUTPUTS[:_USUAL_RANKS]}
        if rank is not None:
            ranks.add(rank)
        if len(seen) < _COLUMNS_SHOWN:
            seen |= dict.fromkeys(record)
        all_are_errors = all_are_errors and error_in(record, holds_verdicts) is not None
    if not ranks and not all_are_errors:
        columns = ", ".join(f"`{column[:60]}`" for column in list(seen)[:_COLUMNS_SHOWN])
        raise BadInputError(
            "no_output_column",
            f"{name} has no column of answers; its columns are {columns}. "
            "Saved answers are rows with an `input` and an `output`, so give that name to the column that holds them",
        )
    return {**_ANSWERS, "output": _OUTPUTS[: min(ranks, default=0) + 1]}


def read_answers(path: Path, name: str) -> Iterator[TableRow]:
    """Yields the rows of saved answers, each with any error that its columns report."""
    columns = _answer_columns(path, name)
    holds_verdicts = _verdict_finder(path, name)
    for where, record in _records(_ANSWERS, path, name):
        fields = _fields(columns, where, record)
        error = error_in({"error": fields.get("error")} | record, holds_verdicts)
        yield TableRow(**fields | {"error": error, "failure_hint": failure_hint_in(record)})


def has_answers(file: HashedFile) -> bool:
    """Says whether the first row has an input. Raises for a file of such rows that has no output column."""
    try:
        for _, record in _records(_ANSWERS, file.path, file.name):
            return "input" in _matching_columns(_ANSWERS, record) and bool(_answer_columns(file.path, file.name))
    except BadInputError as error:
        if error.code != "unrecognised_result":
            raise
    return False
