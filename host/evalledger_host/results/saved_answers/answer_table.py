"""Reads a table of saved answers twice: first to learn what its columns hold, and then row by row."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.native import as_dict, malformed
from evalledger_host.results.common.table import TableRecord, listed, normalised_name, table_records
from evalledger_host.results.saved_answers.columns import (
    ColumnNames,
    answer_columns,
    checked_columns,
    json_in_cell,
    matching_columns,
    take_fields,
)
from evalledger_host.results.saved_answers.error_columns import PASSED, VERDICTS, cell_word, error_in, failure_hint_in
from evalledger_host.results.saved_answers.grade_cells import (
    ColumnCells,
    is_blank,
    is_called_a_score,
    may_hold_scores,
    number_in,
    verdict_in,
)
from evalledger_host.results.saved_answers.run_lines import RunLines
from evalledger_schemas.errors import BadInputError

COLUMN_ADVICE = "name the column that holds a field with --column FIELD=NAME, or in a workflow's `runner.columns`"

# The ranks of the output's names that any row may use. A later rank counts only if no row has one of these.
_USUAL_RANKS = 2
_SHAPES_CACHED = 256
_SUMMARY_LABELS = ("total", "totals", "grandtotal", "sum", "average", "avg", "mean", "overall")


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """One row of saved answers.

    `failure_hint` is a cell such as `success: false`, which may mean a wrong answer or none at all. `scores` has each
    score that has a value: a decimal, or a verdict.
    """

    id: str | None = None
    input: Any = None
    expected_output: Any = None
    metadata: Any = None
    output: Any = None
    variant: Any = None
    latency_ms: Any = None
    cost_usd: Any = None
    input_tokens: Any = None
    output_tokens: Any = None
    trace: Any
    error: str | None
    failure_hint: str | None
    passed: bool | None
    scores: dict[str, str | bool]


def _records(file: HashedFile, columns: ColumnNames) -> Iterator[TableRecord]:
    def count_known_columns(names: Sequence[str]) -> int:
        matches = matching_columns(columns, names)
        return len(matches) + any(map(is_called_a_score, names)) if "input" in matches or "id" in matches else 0

    return table_records(file.path, file.name, count_known_columns)


def has_answers(file: HashedFile, chosen: Mapping[str, str]) -> bool:
    """Says whether the first row has an input or an id. A name beside only nested JSON is some other document."""
    columns = answer_columns(checked_columns(chosen.items()))
    try:
        for _, record in RunLines().rows_of(_records(file, columns)):
            fields = matching_columns(columns, record)
            is_flat = not any(isinstance(cell, dict | list) for cell in record.values())
            return "input" in fields or ("id" in fields and (is_flat or len(fields) > 1))
    except BadInputError as error:
        if error.code != "unrecognised_result":
            raise
    return False


def _refuse_summary(where: str, record: Mapping[str, Any], matches: Mapping[str, list[str]]) -> None:
    """Raises if a spreadsheet's last row sums up the others, since it would pass and stand in for a missing case."""
    texts = [record[column] for field in ("id", "input", "output") for column in matches.get(field, [])]
    labels = [text for text in texts if text != ""]
    is_spreadsheet = all(isinstance(cell, str) for cell in record.values())
    if is_spreadsheet and len(labels) == 1 and normalised_name(labels[0]) in _SUMMARY_LABELS:
        raise malformed(
            where, f"{listed(labels)} looks like a summary of the other rows; remove it, or rename the case"
        )


class AnswerTable:
    """A file of saved answers, with what its columns hold.

    `chosen` has the user's header for some fields, and `named_scores` the scores that are to decide a row. Each choice
    is made for the whole file, so that a row which lacks a value takes no other column, and is not judged without it.
    """

    def __init__(self, file: HashedFile, chosen: Mapping[str, str], named_scores: Collection[str]) -> None:
        self._file = file
        self._chosen = chosen
        self._columns = answer_columns(chosen)
        self._named = {normalised_name(name): name for name in named_scores}
        self._holds_verdicts = cache(self._has_a_pass_in)
        self.run_lines = RunLines()
        self.headers: dict[str, None] = {}
        self.remarks: list[str] = []
        self.has_verdicts = False
        self.has_outputs = False
        # Whether any row is not an error. Only such a row shows which columns the file was meant to have.
        self.has_an_answer = False
        # The name of each score by its column, and by its key in a `scores` object.
        self._score_columns: dict[str, str] = {}
        self._score_keys: dict[str, str] = {}
        self._survey()

    @property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys([*self._score_columns.values(), *self._score_keys.values()]))

    def is_stated_score(self, name: str) -> bool:
        """Says whether the user or the file calls this a score, so that it is more than a column of numbers."""
        return normalised_name(name) in self._named or name in self._score_keys or is_called_a_score(name)

    def _has_a_pass_in(self, column: str) -> bool:
        return any(cell_word(record.get(column)) in PASSED for _, record in _records(self._file, self._columns))

    def _rows(self, run_lines: RunLines) -> Iterator[tuple[str, dict[str, Any], dict[str, list[str]]]]:
        """Yields each row's place and cells, with the columns that hold its fields."""
        matches_of = lru_cache(_SHAPES_CACHED)(partial(matching_columns, self._columns))
        for where, record in run_lines.rows_of(_records(self._file, self._columns)):
            yield where, record, matches_of(tuple(record))

    def _output_rank(self, record: dict[str, Any], matches: Mapping[str, list[str]]) -> int | None:
        """Returns the rank of a row's best name for the output. A `result` that grades the answer is not the answer."""
        if "output" not in matches:
            return None
        column = matches["output"][0]
        name = normalised_name(column)
        if name == "result" and "output" not in self._chosen and cell_word(record[column]) in VERDICTS:
            expected = [cell_word(record[other]) for other in matches.get("expected_output", [])]
            if not set(expected) & set(VERDICTS):
                return None
        return next(rank for rank, names in enumerate(self._columns["output"]) if name in names)

    def _survey(self) -> None:
        ranks: set[int] = set()
        columns: defaultdict[str, ColumnCells] = defaultdict(ColumnCells)
        keys: defaultdict[str, ColumnCells] = defaultdict(ColumnCells)
        last_row = None
        for where, record, matches in self._rows(self.run_lines):
            last_row = where, record, matches
            self.headers |= dict.fromkeys(record)
            self.has_verdicts |= "passed" in matches
            if (rank := self._output_rank(record, matches)) is not None:
                ranks.add(rank)
            self.has_an_answer = self.has_an_answer or self._error(record, matches) is None
            for column in matches.get("scores", []):
                for key, cell in as_dict(json_in_cell(record[column])).items():
                    keys[key].add(cell)
            for column, cell in record.items():
                if may_hold_scores(column) or normalised_name(column) in self._named:
                    columns[column].add(cell)
        self.has_outputs = bool(ranks)
        self._columns = {
            **self._columns,
            "output": self._columns["output"][: max(min(ranks, default=0) + 1, _USUAL_RANKS)],
        }
        self._check_chosen_columns()
        self._choose_scores(columns, keys)
        if last_row and (self.has_verdicts or self.score_names):
            _refuse_summary(*last_row)

    def _check_chosen_columns(self) -> None:
        present = set(map(normalised_name, self.headers))
        for field, header in self._chosen.items():
            if self.has_an_answer and normalised_name(header) not in present:
                message = f"{self._file.name} has no column `{header}` for `{field}`; it has {listed(self.headers)}"
                raise BadInputError("usage", message)

    def _choose_scores(self, columns: Mapping[str, ColumnCells], keys: Mapping[str, ColumnCells]) -> None:
        taken = set(map(normalised_name, self._chosen.values()))
        for key, cells in keys.items():
            self._score_keys[key] = self._named.get(normalised_name(key), key)
            self._is_unambiguous(key, cells)
        for column, cells in columns.items():
            word = normalised_name(column)
            may_be_stated = is_called_a_score(column) and (cells.counts["number"] or not cells.counts["text"])
            is_score = word not in taken and (word in self._named or may_be_stated or cells.is_numeric)
            if is_score and self._is_unambiguous(column, cells):
                self._score_columns[column] = self._named.get(word, column)
                if (strays := cells.counts["text"]) and not self.is_stated_score(column):
                    self.remarks.append(f"`{column}` is not a number in {strays:,} of the rows, which lack that score.")

    def _is_unambiguous(self, name: str, cells: ColumnCells) -> bool:
        """Says whether a column's numbers have one reading. Raises if they do not, and it is known to be a score."""
        if cells.ambiguity is None:
            return True
        if self.is_stated_score(name):
            raise malformed(self._file.name, f"the score `{name}` is ambiguous: {cells.ambiguity}")
        self.remarks.append(f"`{name}` is not read as a score, because it is ambiguous: {cells.ambiguity}.")
        return False

    def _error(self, record: Mapping[str, Any], matches: Mapping[str, list[str]]) -> str | None:
        """Returns what a row says of an error. A verdict is none, even in a column such as `status`."""
        cells = dict(record)
        for field, (column, *_) in matches.items():
            if field != "passed" or verdict_in(cells[column]) is not None:
                del cells[column]
        own = {"error": record[matches["error"][0]]} if "error" in matches else {}
        return "\n".join(filter(None, (error_in(part, self._holds_verdicts) for part in (own, cells)))) or None

    def _scores(self, where: str, stated: Any, record: Mapping[str, Any]) -> dict[str, str | bool]:
        stated = json_in_cell(stated)
        if not isinstance(stated, dict) and not is_blank(stated):
            raise malformed(where, '`scores` must be a JSON object, such as {"accuracy": 0.9}')
        cells = [(self._score_columns[name], cell) for name, cell in record.items() if name in self._score_columns]
        cells += [(self._score_keys[key], cell) for key, cell in as_dict(stated).items()]
        scores: dict[str, str | bool] = {}
        for name, cell in cells:
            is_stated = self.is_stated_score(name)
            value = number_in(cell) or (verdict_in(cell) if is_stated else None)
            if value is None and is_stated and not is_blank(cell):
                raise malformed(
                    where, f"the score `{name}` is {listed([str(cell)])}; write a number, or leave it empty"
                )
            if value is not None and scores.setdefault(name, value) != value:
                raise malformed(where, f"this row has two values for the score `{name}`; keep one")
        return scores

    def answers(self) -> Iterator[Answer]:
        """Yields the rows. One that reports an error has no grades, whatever its cells say."""
        may_lack_input = self.has_verdicts or bool(self.score_names)
        for where, record, matches in self._rows(RunLines()):
            error = self._error(record, matches)
            fields = take_fields(matches, where, record)
            if fields.get("input") is None and not (fields.get("id") and (may_lack_input or error)):
                raise malformed(where, f"this row has no `input`{' or `id`' if may_lack_input else ''}")
            verdict, stated = fields.pop("passed", None), fields.pop("scores", None)
            passed = None if error else verdict_in(verdict)
            if passed is None and not error and not is_blank(verdict):
                raise malformed(
                    where,
                    f"`{matches['passed'][0]}` is {listed([str(verdict)])}; "
                    "write true or false, yes or no, pass or fail, 1 or 0, or leave it empty",
                )
            yield Answer(
                **fields | {"error": error},
                # Only in the dataset runner's own file is this the runner's: there, a dataset's columns are metadata.
                trace=record.get("trace"),
                failure_hint=failure_hint_in(record),
                passed=passed,
                scores={} if error else self._scores(where, stated, record),
            )
