"""The result format of pytest: the journal that `sandbox_scripts/pytest_journal.py` keeps of an executed run.

The notes of several processes are mixed, so they are sorted by test in a temporary SQLite file.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, Strict

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
from evalledger_host.results.common.json_stream import JsonStream, open_json, open_text
from evalledger_host.results.common.native import CamelCaseModel, NativeRow, NativeRun, RowIdentity, parse
from evalledger_host.results.common.tags import joined, marker_tags
from evalledger_host.results.pytest.properties import Ending, row_of_test, worst_of
from evalledger_schemas.base import Count
from evalledger_schemas.rows import Outcome
from evalledger_schemas.workflow import PinnedRunner

_ProblemKind = Literal[
    "failed", "raised", "setup", "teardown", "collection", "not_run",
    "skipped", "collection_skipped", "xfailed", "xpassed",
]  # fmt: skip
# The outcome that each kind of problem gives, and the words around pytest's own message.
_ENDINGS: dict[_ProblemKind, tuple[Outcome, str]] = {
    "failed": ("failed", "{}"),
    "raised": ("errored", "{}\nThis is no verdict on the answer, though pytest counts it as a failure."),
    "setup": ("errored", "in set-up: {}"),
    "teardown": ("errored", "in teardown: {}"),
    "collection": ("errored", "in collection: {}"),
    "not_run": ("errored", "{}"),
    "skipped": ("unscored", "{}"),
    "collection_skipped": ("unscored", "{}\nIts tests were not collected, so their number is unknown."),
    "xfailed": ("unscored", "expected to fail, and failed. {}"),
    "xpassed": ("unscored", "expected to fail, and passed; remove its xfail marker to count it. {}"),
}
_FAILURES_TO_PYTEST = ("failed", "raised", "setup", "teardown", "collection")
# These say how a test ends, and not what kind of case it is.
_OUTCOME_MARKERS = ("skip", "xfail")
_UNFINISHED = Ending("errored", "the test did not finish: pytest was stopped, or its process died")
_UNCOLLECTED = "A module was skipped or could not be collected, so only `expectCases` can say how many tests there are."
_DESELECTED = "A plugin or a conftest.py left tests out. They are missing, unless `expectCases` says how many run."


class _Problem(CamelCaseModel):
    """Why one phase of a test, or one subtest, is not a pass."""

    kind: _ProblemKind
    message: str

    def ending(self) -> Ending:
        outcome, wording = _ENDINGS[self.kind]
        return Ending(outcome, wording.format(self.message).strip())


class _Note(CamelCaseModel):
    """One line of the journal. An `execution` is one try of a test. `occurrence` tells apart tests of one name."""

    pytest_note: Literal["opened", "collected", "uncollected", "selected", "started", "ended", "closed"]
    version: str | None = None
    count: Count = 0
    filtered: Count = 0
    test: str = ""
    occurrence: Count = 0
    execution: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)
    code: str | None = None
    markers: dict[str, Any] = Field(default_factory=dict)
    # The arguments of the markers that a nearer one of the same name hides.
    outer_markers: dict[str, list[Any]] = Field(default_factory=dict)
    problems: list[_Problem] = Field(default_factory=list)
    properties: list[Annotated[tuple[str, Any], Strict(False)]] = Field(default_factory=list)

    def ending(self) -> Ending:
        return worst_of(problem.ending() for problem in self.problems)


def _notes(stream: JsonStream) -> Iterator[tuple[_Note, Any]]:
    """Yields each note, parsed and as it was written."""
    while stream.peek():
        written, where = stream.located_value()
        yield parse(_Note, written, where), written


def has_a_failing_test(journal: Path) -> bool:
    """Says whether the journal has a test for which pytest exits with 1: one that failed, broke or never ended."""
    unfinished = 0
    with open_text(journal, newline="") as text:
        for note, _ in _notes(JsonStream(text, journal.name)):
            if any(problem.kind in _FAILURES_TO_PYTEST for problem in note.problems):
                return True
            unfinished += {"started": 1, "ended": -1}.get(note.pytest_note, 0)
    return unfinished > 0


def _load(text: str) -> _Note:
    return _Note.model_validate(json.loads(text))


def _add_markers(row: NativeRow, markers: dict[str, Any]) -> None:
    """Adds each marker's arguments to the metadata, and its name to the `tags`, beside any that the test gives."""
    metadata = {name: arguments for name, arguments in markers.items() if arguments is not None} | (row.metadata or {})
    given = metadata.get("tags", [])
    own_tags = given if isinstance(given, list) else [given]
    names = sorted(name for name in markers if name != "tags" and name not in own_tags)
    row.metadata = metadata | {"tags": [*own_tags, *names]}


def _stated_tags(test: _Note, start: _Note) -> dict[str, Any]:
    """Returns a test's parameters and its markers' arguments, with the markers' names as `tags`."""
    markers = {
        name: [nearest, *start.outer_markers.get(name, [])]
        for name, nearest in start.markers.items()
        if name not in _OUTCOME_MARKERS
    }
    tags = marker_tags(markers)
    for name, value in test.parameters.items():
        tags[name] = joined(name, [tags[name], value]) if name in tags else value
    return tags


def _row(test: _Note, tries: list[tuple[_Note, _Note | None]]) -> NativeRow:
    """Returns the row of a test's worst try, so that a rerun neither hides a failure nor stands in for another test."""
    endings = [end.ending() if end else _UNFINISHED for _, end in tries]
    ending = worst_of(endings)
    number = endings.index(ending)
    start, end = tries[number]
    if len(tries) > 1 and ending.detail:
        ending = Ending(ending.outcome, f"try {number + 1} of {len(tries)}: {ending.detail}")
    row = row_of_test(test.test, ending, end.properties if end else [], test.parameters)
    _add_markers(row, start.markers)
    row.tags = _stated_tags(test, start)
    if test.code:
        row.case_settings = {"parameters": test.parameters, "code": test.code}
    row.twin_key = f"{test.occurrence:09}"
    row.identity = RowIdentity(case=test.test, trial=test.occurrence)
    return row


class _Journal:
    """The notes of a journal, indexed by test. `session` has the last of each kind of note that is about no test."""

    def __init__(self, database: sqlite3.Connection, file: HashedFile) -> None:
        self._database = database
        self.session: dict[str, _Note] = {}
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE collected (test TEXT UNIQUE, note TEXT);
            CREATE TABLE uncollected (test TEXT UNIQUE, note TEXT);
            CREATE TABLE started (test TEXT, execution TEXT, note TEXT);
            CREATE INDEX by_test ON started (test);
            CREATE TABLE ended (execution TEXT, note TEXT);
            CREATE INDEX by_execution ON ended (execution);
            """
        )
        with open_json(file) as stream:
            for note, written in _notes(stream):
                self._add(note, json.dumps(written))

    def _add(self, note: _Note, text: str) -> None:
        """Stores a note. Each of xdist's workers collects every test, and the first to note it counts."""
        test, execution = json.dumps([note.test, note.occurrence]), json.dumps(note.execution)
        match note.pytest_note:
            case "collected":
                self._database.execute("INSERT OR IGNORE INTO collected VALUES (?, ?)", (test, text))
            case "uncollected":
                self._database.execute("INSERT OR IGNORE INTO uncollected VALUES (?, ?)", (test, text))
            case "started":
                self._database.execute("INSERT INTO started VALUES (?, ?, ?)", (test, execution, text))
            case "ended":
                self._database.execute("INSERT INTO ended VALUES (?, ?)", (execution, text))
            case kind:
                self.session[kind] = note

    def count_collected(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM collected").fetchone()[0])

    def rows_of_tests(self) -> Iterator[NativeRow]:
        """Yields the row of each test that started, in the order of collection."""
        query = """
            SELECT collected.note, started.note, ended.note
            FROM collected CROSS JOIN started USING (test) LEFT JOIN ended USING (execution)
            ORDER BY collected.rowid, started.rowid
        """
        for test, tries in groupby(self._database.execute(query), lambda found: found[0]):
            yield _row(_load(test), [(_load(start), _load(end) if end else None) for _, start, end in tries])

    def rows_of_uncollected(self) -> Iterator[NativeRow]:
        """Yields a row for each module or class that was skipped, or could not be collected."""
        for (text,) in self._database.execute("SELECT note FROM uncollected ORDER BY rowid"):
            module = _load(text)
            yield row_of_test(module.test, module.ending(), [])


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a journal. Every collected test is planned, except those that the suite's own filters leave out."""
    with closing(sqlite3.connect("")) as database:
        journal = _Journal(database, file)
        opened, selected = journal.session.get("opened"), journal.session.get("selected")
        planned = journal.count_collected() - selected.filtered if selected else None
        started = 0
        remarks = []
        for row in journal.rows_of_tests():
            emit(row)
            started += 1
        for row in journal.rows_of_uncollected():
            emit(row)
            planned, remarks = None, [_UNCOLLECTED]
    version = opened.version if opened else None
    if "closed" not in journal.session or selected is None:
        return NativeRun("runner_error", "log_unfinished", version, planned, variants=1)
    if started < selected.count:
        explanation = f"pytest stopped after {started:,} of the {selected.count:,} tests that it was to run"
        return NativeRun("subject_error", "stopped_early", version, planned, variants=1, explanation=explanation)
    if selected.filtered:
        remarks.append(f"The suite's -k, -m or --deselect leaves {selected.filtered:,} of its tests out of the plan.")
    if (planned or 0) > selected.count:
        remarks.append(_DESELECTED)
    return NativeRun(framework_version=version, planned=planned, variants=1, remarks=remarks)


FORMAT = ResultFormat(framework="pytest", title="pytest", version=2, layouts=[FileLayout(read, keys=["pytestNote"])])
