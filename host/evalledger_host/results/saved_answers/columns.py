"""Finds which columns of a dataset, or of saved answers, hold the input, the output and what is expected."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalledger_host.results.common.json_stream import DECODER
from evalledger_host.results.common.native import malformed
from evalledger_host.results.common.table import normalised_name, table_records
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
ANSWER_COLUMNS: ColumnNames = {
    **_CASE,
    "output": (
        ("output",),
        ("actualoutput", "answer", "response", "completion"),
        ("modeloutput", "modelanswer", "modelresponse", "generatedanswer", "actualanswer", "actual", "prediction"),
        ("result",),
    ),
    # `correct` is absent because it may as well hold the right answer, such as "yes".
    "passed": (("passed",), ("pass", "ispassed", "passfail", "iscorrect")),
    "scores": (("scores",),),
    "error": (("error",),),
    "latency_ms": (("latencyms",),),
    "cost_usd": (("costusd",),),
    "input_tokens": (("inputtokens",), ("prompttokens",)),
    "output_tokens": (("outputtokens",), ("completiontokens",)),
    # The columns in `VARIANT_COLUMNS` need no choosing, and stay in the metadata.
    "variant": (),
}
VARIANT_COLUMNS = ("model", "modelname", "modelid", "provider", "variant", "promptversion")

_FIELD_BY_WORD = {normalised_name(field): field for field in ANSWER_COLUMNS} | {"expected": "expected_output"}


@dataclass(frozen=True, slots=True)
class TableRow:
    """One case of a dataset."""

    input: Any
    id: str | None = None
    expected_output: Any = None
    metadata: Any = None


def checked_columns(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Checks the user's choice of a header for some fields, and returns it under the fields' own spelling."""
    chosen: dict[str, str] = {}
    for word, header in pairs:
        if (field := _FIELD_BY_WORD.get(normalised_name(word))) is None:
            raise BadInputError(
                "usage",
                f"`{word}` is not a field; the fields are {', '.join(ANSWER_COLUMNS)}. "
                "A column of numbers is a score under its own name",
            )
        if not header.strip():
            raise BadInputError("usage", f"name the column that holds `{field}`, as in {field}=NAME")
        if field in chosen or normalised_name(header) in map(normalised_name, chosen.values()):
            raise BadInputError("usage", f"`{word}={header}` repeats a field or a column; give each of them once")
        chosen[field] = header.strip()
    return chosen


def answer_columns(chosen: Mapping[str, str]) -> ColumnNames:
    """Returns the names of each field of saved answers. A header that the user chose holds that field and no other."""
    taken = {field: normalised_name(header) for field, header in chosen.items()}
    return {
        field: ((taken[field],),)
        if field in taken
        else tuple(tuple(name for name in rank if name not in taken.values()) for rank in ranks)
        for field, ranks in ANSWER_COLUMNS.items()
    }


def matching_columns(columns: ColumnNames, names: Iterable[str]) -> dict[str, list[str]]:
    """Returns, for each field that is present, the columns of the best rank that could hold it."""
    normalised = [(name, normalised_name(name)) for name in names]
    matches = {}
    for field, ranks in columns.items():
        for rank in ranks:
            if found := [name for name, word in normalised if word in rank]:
                matches[field] = found
                break
    return matches


def json_in_cell(cell: Any) -> Any:
    """Returns the JSON object that a cell's text holds, or else the cell as it is."""
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            return DECODER.decode(cell)
    return cell


def _metadata(stated: Any, others: dict[str, Any]) -> Any:
    """Merges a row's `metadata` column with the columns that hold no known field."""
    stated = json_in_cell(stated)
    others = {name: value for name, value in others.items() if value not in (None, "")}
    if not others:
        return stated
    if isinstance(stated, dict):
        return others | {name: value for name, value in stated.items() if name not in others or value not in (None, "")}
    return others if stated is None else others | {"metadata": stated}


def take_fields(matches: Mapping[str, list[str]], where: str, record: dict[str, Any]) -> dict[str, Any]:
    """Takes the known fields out of a record, and leaves its other columns in it."""
    fields = {}
    for field, (name, *others_named) in matches.items():
        if others_named:
            raise malformed(
                where, f"both `{name}` and `{others_named[0]}` could be the {field}; name just one `{field}`"
            )
        value = record.pop(name)
        if value != "" or field == "output":
            fields[field] = value
    if not isinstance(fields.get("id"), str | None):
        fields["id"] = json.dumps(fields["id"])
    return fields | {"metadata": _metadata(fields.get("metadata"), record)}


def read_cases(path: Path, name: str) -> Iterator[TableRow]:
    """Yields the cases of a dataset."""

    def count_known_columns(names: Iterable[str]) -> int:
        matches = matching_columns(_DATASET, names)
        return len(matches) if "input" in matches else 0

    for where, record in table_records(path, name, count_known_columns):
        fields = take_fields(matching_columns(_DATASET, record), where, record)
        if fields.get("input") is None:
            raise malformed(where, "this row has no `input`")
        yield TableRow(**fields)
