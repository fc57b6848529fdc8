"""What the columns of a dataset, or of saved answers, mean."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalledger_host.results.json_stream import DECODER
from evalledger_host.results.native import malformed
from evalledger_host.results.table import records

Columns = Mapping[str, tuple[str, ...]]

# Each field's own name wins over its other names, which then count as metadata like any other column.
_CASE: Columns = {
    "id": ("caseid", "case", "name"),
    "input": ("question", "prompt", "query"),
    "expected_output": ("expected", "expectedanswer", "target", "reference", "ideal", "groundtruth"),
    "metadata": (),
}
_DATASET: Columns = {**_CASE, "expected_output": (*_CASE["expected_output"], "answer")}
_ANSWERS: Columns = {
    **_CASE,
    "output": ("actualoutput", "answer", "response", "completion"),
    "error": (),
    "latency_ms": (),
}


@dataclass(frozen=True, slots=True)
class Case:
    input: Any
    id: str | None = None
    expected_output: Any = None
    metadata: Any = None
    output: Any = None
    error: Any = None
    latency_ms: Any = None
    trace: Any = None


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _claims(columns: Columns, names: Iterable[str]) -> dict[str, list[str]]:
    """For each field that is present, the names that could be it."""
    spelt = [(name, _plain(name)) for name in names]
    claims = {
        field: [name for name, plain in spelt if plain == _plain(field)]
        or [name for name, plain in spelt if plain in others]
        for field, others in columns.items()
    }
    return {field: found for field, found in claims.items() if found}


def _fitness(columns: Columns, names: Iterable[str]) -> int:
    claims = _claims(columns, names)
    return len(claims) if "input" in claims else 0


def _metadata(stated: Any, others: dict[str, Any]) -> Any:
    if isinstance(stated, str) and stated.startswith("{"):
        with suppress(ValueError, RecursionError):
            stated = DECODER.decode(stated)
    others = {name: value for name, value in others.items() if value not in (None, "")}
    if not others:
        return stated
    return others | (stated if isinstance(stated, dict) else {} if stated is None else {"metadata": stated})


def _case(columns: Columns, where: str, record: dict[str, Any]) -> Case:
    fields = {}
    for field, (name, *rivals) in _claims(columns, record).items():
        if rivals:
            raise malformed(where, f"both `{name}` and `{rivals[0]}` could be the {field}; name just one `{field}`")
        if (value := record.pop(name)) != "" or field == "output":
            fields[field] = value
    if fields.get("input") is None:
        raise malformed(where, "this row has no `input`")
    if not isinstance(fields.get("id"), str | None):
        fields["id"] = json.dumps(fields["id"])
    # Only in the dataset runner's own file is this the runner's: a dataset's columns are inside its `metadata` there.
    return Case(**fields | {"trace": record.get("trace"), "metadata": _metadata(fields.get("metadata"), record)})


def _read(columns: Columns, path: Path, name: str) -> Iterator[Case]:
    for where, record in records(path, name, lambda names: _fitness(columns, names)):
        yield _case(columns, where, record)


def read_cases(path: Path, name: str) -> Iterator[Case]:
    return _read(_DATASET, path, name)


def read_answers(path: Path, name: str) -> Iterator[Case]:
    return _read(_ANSWERS, path, name)


def has_answers(path: Path, name: str) -> bool:
    """By the first row's columns."""
    for _, record in records(path, name, lambda names: _fitness(_ANSWERS, names)):
        claims = _claims(_ANSWERS, record)
        return "input" in claims and ("output" in claims or "error" in claims)
    return False
