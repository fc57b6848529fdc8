"""Reads an executed DeepEval run: the journal that was kept inside it, and then DeepEval's own files.

The journal has each test case as DeepEval recorded it, and what those files never say: which test it belongs to,
how that test ended, what the classifiers found, and what was planned. The notes of several processes are mixed,
so they are sorted by test in a temporary SQLite file.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, Literal

from pydantic import Field

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import CamelCaseModel, NativeRow, NativeRun, parse
from evalledger_host.results.common.rows import json_digest
from evalledger_host.results.common.tags import marker_tags
from evalledger_host.results.deepeval.models import DeepEvalCase, DeepEvalMetric
from evalledger_host.results.deepeval.rows import cases_in, row_of, with_grades
from evalledger_schemas.base import Count
from evalledger_schemas.rows import Outcome

_OPENING = b'{"deepevalNote":'

_Kind = Literal["collected", "uncollected", "started", "asked", "case", "dropped", "expected", "ended"]


class _Note(CamelCaseModel):
    """One line of the journal. An `execution` is one try of one test, and is empty for what ran outside any test."""

    deepeval_note: _Kind
    test: str = ""
    execution: str = ""
    name: str = ""
    count: Count = 0
    case: DeepEvalCase | None = None
    ending: Literal["passed", "failed", "raised", "judge_raised", "errored", "skipped"] = "errored"
    message: str | None = None
    loops_over_cases: bool = False
    markers: dict[str, list[Any]] = Field(default_factory=dict)
    measured: list[DeepEvalMetric] = Field(default_factory=list)


_UNFINISHED = _Note.model_construct(deepeval_note="ended", message="the test did not finish")
_OUTCOMES: dict[str, Outcome] = {
    "passed": "passed",
    "failed": "failed",
    "raised": "failed",
    "judge_raised": "errored",
    "errored": "errored",
    "skipped": "unscored",
}


def is_journal(file: HashedFile) -> bool:
    return file.starts_with(_OPENING)


def _key_of_case(case: DeepEvalCase) -> str:
    return json_digest([case.name, case.success, *case.input_and_output()])


class _JournalIndex:
    """The notes of a journal, indexed by test in a SQLite database."""

    def __init__(self, database: sqlite3.Connection, file: HashedFile) -> None:
        self._database = database
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE notes (place INTEGER PRIMARY KEY, kind TEXT, test TEXT, execution TEXT, note TEXT);
            CREATE INDEX by_execution ON notes (execution, kind);
            CREATE TABLE cases (key TEXT);
            CREATE INDEX by_key ON cases (key);
            """
        )
        with open_json(file) as stream:
            while stream.peek():
                written, where = stream.located_value()
                note = parse(_Note, written, where)
                values = (note.deepeval_note, json_digest(note.test), json.dumps(note.execution), json.dumps(written))
                database.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?, ?)", values)
                if note.case:
                    database.execute("INSERT INTO cases VALUES (?)", [_key_of_case(note.case)])

    def _select(self, clauses: str, *values: str) -> Iterator[_Note]:
        for (text,) in self._database.execute(f"SELECT note FROM notes {clauses}", values):  # noqa: S608
            yield _Note.model_validate(json.loads(text))

    def notes(self, execution: str, kind: _Kind) -> Iterator[_Note]:
        """Yields the notes of one kind from one try of a test, in order."""
        return self._select("WHERE execution = ? AND kind = ? ORDER BY place", json.dumps(execution), kind)

    def starts(self) -> Iterator[_Note]:
        """Yields the first note of each try of a test, in order."""
        return self._select("WHERE kind = 'started' ORDER BY place")

    def uncollected(self) -> Iterator[_Note]:
        """Yields each module that was skipped or could not be imported once, however many processes noted it."""
        return self._select("WHERE place IN (SELECT min(place) FROM notes WHERE kind = 'uncollected' GROUP BY test)")

    def tests_never_started(self) -> int:
        query = """
            SELECT count(DISTINCT test) FROM notes
            WHERE kind = 'collected' AND test NOT IN (SELECT test FROM notes WHERE kind = 'started')
        """
        return int(self._database.execute(query).fetchone()[0])

    def rows(self, execution: str) -> Iterator[NativeRow]:
        """Yields the rows of the test cases that one try of a test recorded."""
        expected_to_fail = {note.count for note in self.notes(execution, "expected")}
        for number, note in enumerate(self.notes(execution, "case"), 1):
            if note.case:
                row = row_of(note.case)
                if note.message is not None:
                    # The grading raised, and a metric may still hold the score of the case before.
                    _clear_grades(row, "errored", note.message)
                elif number in expected_to_fail and row.outcome == "failed" and _has_every_grade(row):
                    row.outcome, row.detail = "passed", "the test expects this case to fail its metrics"
                yield row

    def remove_case(self, case: DeepEvalCase) -> bool:
        """Removes one note of this test case, and returns whether there was one."""
        query = "DELETE FROM cases WHERE rowid = (SELECT rowid FROM cases WHERE key = ? LIMIT 1)"
        return self._database.execute(query, [_key_of_case(case)]).rowcount == 1


def _has_every_grade(row: NativeRow) -> bool:
    return all(score.value is not None for score in row.scores.values())


def _clear_grades(row: NativeRow, outcome: Outcome, detail: str | None) -> None:
    row.outcome, row.detail = outcome, detail
    row.scores = {}


def _row_of_test(test: _Note, end: _Note) -> NativeRow:
    """Makes the row of a test that has no test case to show how it ended.

    The test's own assertions decide it, unless a metric that it measured by itself gave no grade.
    """
    outcome, detail = _OUTCOMES[end.ending], end.message
    errors = [metric.error for metric in end.measured if metric.error is not None]
    ungraded = [metric.name for metric in end.measured if metric.score is None]
    has_a_verdict = outcome in ("passed", "failed")
    if has_a_verdict and errors:
        outcome, detail = "errored", errors[0]
    elif has_a_verdict and ungraded:
        outcome, detail = "unscored", f"{ungraded[0]} gave no grade"
    elif outcome == "passed" and test.loops_over_cases:
        outcome, detail = "unscored", "the test's loop over its cases measured none"
    row = NativeRow(
        name=test.name,
        input=test.test,
        output=None,
        outcome=outcome,
        detail=detail,
        failed_by_exception=end.ending == "raised",
        tags=marker_tags(test.markers),
        may_lack_tags=outcome != "passed",
    )
    return with_grades(row, end.measured if has_a_verdict else [])


def _fails_its_test(row: NativeRow) -> bool:
    """Says whether DeepEval fails a test for this row."""
    return row.outcome in ("failed", "errored") or not _has_every_grade(row)


def _apply_ending(row: NativeRow, end: _Note, has_a_failing_row: bool) -> None:
    """Changes a test case's row by how its test ended."""
    outcome = _OUTCOMES[end.ending]
    if outcome == "failed":
        if row.outcome == "failed" or not has_a_failing_row:
            reason = row.detail if row.outcome == "failed" else None
            if reason and reason not in (end.message or ""):
                row.detail = f"{reason}\n{end.message}"
            else:
                row.detail = end.message
            row.outcome = "failed"
            row.failed_by_exception = end.ending == "raised"
    elif end.ending in ("errored", "skipped") and row.outcome == "passed":
        _clear_grades(row, outcome, end.message)


def _read_test(journal: _JournalIndex, test: _Note, emit: Emit) -> int | None:
    """Emits the rows of one try of a test, and returns how many it should have given, if that is known."""
    end = next(journal.notes(test.execution, "ended"), _UNFINISHED)
    has_a_failing_row = end.ending != "passed" and any(map(_fails_its_test, journal.rows(test.execution)))
    rows = 0
    has_an_error = False
    for row in journal.rows(test.execution):
        _apply_ending(row, end, has_a_failing_row)
        row.tags = marker_tags(test.markers)
        emit(row)
        rows += 1
        has_an_error |= row.outcome == "errored"
    requests = [note.count for note in journal.notes(test.execution, "asked")]
    dropped = sum(1 for _ in journal.notes(test.execution, "dropped"))
    if end.ending == "passed":
        needs_a_row = not (rows or requests or dropped)
    else:
        needs_a_row = not rows or (end.ending == "judge_raised" and not has_an_error)
    if needs_a_row:
        emit(_row_of_test(test, end))
        rows += 1
    is_a_loop = test.loops_over_cases or rows > max(1, sum(requests))
    if is_a_loop and end.ending != "passed":
        return None  # It broke off, and nothing says how many more cases it had.
    return max(1, sum(requests), rows + dropped)


def _read_outside_tests(journal: _JournalIndex, emit: Emit) -> int | None:
    """Emits the rows that a script gave outside any test, and returns how many it should have given.

    That is known only if `evaluate()` was given all its cases.
    """
    rows = sum(1 for _ in journal.notes("", "dropped"))
    for row in journal.rows(""):
        emit(row)
        rows += 1
    asked = sum(note.count for note in journal.notes("", "asked"))
    return asked if rows <= asked else None


def _read_parts(journal: _JournalIndex, files: Sequence[HashedFile], emit: Emit) -> Iterator[int | None]:
    """Emits every row, and yields each part of the plan: None for a part of unknown size."""
    yield journal.tests_never_started()
    yield _read_outside_tests(journal, emit)
    for test in journal.starts():
        yield _read_test(journal, test, emit)
    for module in journal.uncollected():
        emit(_row_of_test(module, module))
        yield None
    for file in files:
        for case, _ in cases_in(file):
            if not journal.remove_case(case):  # It is from a process that the suite started by itself.
                emit(row_of(case))
                yield None


def read_journal(journal_file: HashedFile, files: Sequence[HashedFile], emit: Emit) -> NativeRun:
    """Emits the rows in a journal, and then those that only DeepEval's own `files` have."""
    planned = 0
    is_known = True
    with closing(sqlite3.connect("")) as database:
        for part in _read_parts(_JournalIndex(database, journal_file), files, emit):
            planned += part or 0
            is_known &= part is not None
    return NativeRun(planned=planned if is_known else None, variants=1)
