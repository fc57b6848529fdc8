"""Reads the records of a CSV, JSONL or JSON file, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from evalledger_host.results.common.json_stream import MAX_VALUE_CHARS, JsonStream, open_text
from evalledger_host.results.common.native import malformed
from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import BadInputError

TableRecord = tuple[str, dict[str, Any]]
# Is asked about each line that may be a CSV file's header.
_CountKnownColumns = Callable[[Sequence[str]], int]

_SEPARATORS = ",;\t|"
_TITLE_LINES = 20
_NAMES_SHOWN = 30
_JSON = re.compile(r"\s*(\{\s*[\"}]|\[\s*[{\]])")


@lru_cache(maxsize=1024)
def normalised_name(name: str) -> str:
    """Returns a name without its capitals, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def listed(names: Collection[str]) -> str:
    """Returns the first few of a file's names for a message, each cut short and with any credential masked."""
    shown = ", ".join(f"`{mask_credentials(name[:1_000])[:60]}`" for name in islice(names, _NAMES_SHOWN))
    return f"{shown} and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else shown


def _lines(text: TextIO, name: str) -> Iterator[str]:
    while line := text.readline(MAX_VALUE_CHARS + 1):
        if len(line) > MAX_VALUE_CHARS:
            raise BadInputError("too_large", f"{name} has a line past {MAX_VALUE_CHARS:,} characters")
        yield line


def _json_records(stream: JsonStream) -> Iterator[TableRecord]:
    is_list = stream.peek() == "["
    for _ in stream.items() if is_list else iter(stream.peek, ""):
        record, where = stream.located_value()
        if not isinstance(record, dict):
            raise malformed(where, "expected a JSON object for each row")
        if record:
            yield where, record
    stream.end()


def _names(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _possible_headers(top: list[str], count_known_columns: _CountKnownColumns) -> Iterator[tuple[int, str, list[str]]]:
    """Yields the line number, separator and names of each line that could be the header.

    Only a title can be above a header. A title is narrower than the header, or is a single line with a gap under it.
    """
    for separator in _SEPARATORS:
        widths: list[int] = []
        for place, line in enumerate(top):
            names = _names(line, separator)
            width = sum(map(bool, names))
            is_set_apart = sum(map(bool, widths)) == 1 and not widths[-1]
            if count_known_columns(names) and (width > max(widths, default=0) or is_set_apart):
                yield place, separator, names
            widths.append(width)


def _csv_records(lines: Iterator[str], name: str, count_known_columns: _CountKnownColumns) -> Iterator[TableRecord]:
    csv.field_size_limit(MAX_VALUE_CHARS)
    top = list(islice(lines, _TITLE_LINES))
    headers = list(_possible_headers(top, count_known_columns))
    if not headers:
        raise BadInputError("unrecognised_result", f"{name} has no header with an `input` column")

    def rank(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        """Prefers the first line with two known columns, split at the separator that finds the most."""
        known = count_known_columns(candidate[2])
        return min(known, 2), -candidate[0], known

    place, separator, header = max(headers, key=rank)
    names = [cell or f"column {number}" for number, cell in enumerate(header, 1)]
    seen = set()
    for column in names:
        if column in seen:
            raise malformed(f"{name}, line {place + 1}", f"there are two columns named `{column}`")
        seen.add(column)
    is_padded = f"{separator} " in top[place]
    rows = csv.reader(chain(top[place + 1 :], lines), delimiter=separator, skipinitialspace=is_padded, strict=True)
    while True:
        where = f"{name}, line {place + rows.line_num + 2}"
        try:
            if (cells := next(rows, None)) is None:
                return
        except csv.Error as error:
            raise malformed(where, f"a quote is not closed, or not doubled inside its cell ({error})") from None
        if "".join(cells[len(names) :]).strip():
            raise malformed(where, f"there are more cells than columns; quote a cell that holds {separator!r}")
        cells = [cell.strip() for cell in cells]
        if any(cells) and cells != header:
            yield where, dict(zip(names, cells, strict=False))


def table_records(path: Path, name: str, count_known_columns: _CountKnownColumns) -> Iterator[TableRecord]:
    """Yields each record, after its file and line for a message."""
    try:
        with open_text(path, newline=None) as text:
            if not (opening := text.read(1 << 12)):
                raise BadInputError("truncated_result", f"{name} is empty")
            text.seek(0)
            if _JSON.match(opening):
                yield from _json_records(JsonStream(text, name))
            else:
                yield from _csv_records(_lines(text, name), name, count_known_columns)
    except UnicodeError:
        raise malformed(name, "not UTF-8 text; in a spreadsheet, save it as CSV UTF-8") from None


def likely_header(path: Path) -> list[str]:
    """Returns the names in the first of the widest lines at the top of a CSV file, for a message."""
    with open_text(path, newline=None) as text:
        top = text.read(1 << 16).splitlines()[:_TITLE_LINES]
    splits = ([name for name in _names(line, separator) if name] for line in top for separator in _SEPARATORS)
    return max(splits, key=len, default=[])
