"""Reads the files of one run, whole, before anything is signed.

Rows wait in a temporary SQLite file, which sorts them into their recorded order in constant memory.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from evalledger_host.files import HashedFile
from evalledger_host.results.formats import READER_VERSIONS, recognise
from evalledger_host.results.measure import MAX_ROW_BYTES, draft_row, fit_name, key_of, unsalted_answer
from evalledger_host.results.native import NativeRow, NativeRun, malformed
from evalledger_kernel.errors import BadInputError, UnavailableError
from evalledger_kernel.events.lifecycle import trial_group
from evalledger_schemas.base import MAX_SAFE_INTEGER, Framework
from evalledger_schemas.events import AttemptStatus, ResultAccepted
from evalledger_schemas.rows import Row
from evalledger_schemas.workflow import PinnedSuite

MAX_FILES = 1_000
MAX_FILE_BYTES = 4 << 30
MAX_ROWS = 1_000_000


class _Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.size = 0
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -32000;
            CREATE TABLE keys (place INTEGER PRIMARY KEY, trial_group TEXT, epoch INTEGER, identity TEXT UNIQUE);
            CREATE TABLE rows (place INTEGER PRIMARY KEY, row TEXT, answer BLOB);
            """
        )

    def add(self, native: NativeRow) -> None:
        if self.size == MAX_ROWS:
            raise BadInputError("too_large", f"a run may have {MAX_ROWS:,} rows")
        row = draft_row(native, self.size)
        if len((text := row.model_dump_json()).encode()) > MAX_ROW_BYTES:
            raise BadInputError("too_large", f"the scores of row {self.size + 1:,} pass {MAX_ROW_BYTES:,} bytes")
        group = trial_group(row)
        identity = None if native.identity is None else key_of([group, native.identity])[-32:]
        self._database.execute("INSERT INTO keys VALUES (?, ?, ?, ?)", (self.size, group, native.epoch, identity))
        self._database.execute("INSERT INTO rows VALUES (?, ?, ?)", (self.size, text, unsalted_answer(native)))
        self.size += 1

    def __iter__(self) -> Iterator[tuple[Row, bytes]]:
        last_group, trial = None, 0
        for place, group in self._database.execute("SELECT place, trial_group FROM keys ORDER BY 2, epoch, 1"):
            trial, last_group = trial + 1 if group == last_group else 1, group
            text, answer = self._database.execute("SELECT row, answer FROM rows WHERE place = ?", [place]).fetchone()
            yield Row.model_validate_json(text).model_copy(update={"trial": trial}), answer


@dataclass(frozen=True)
class Results:
    """`rows` gives each row, without its answer's digest, beside that answer, without its salt."""

    status: AttemptStatus
    cause: str | None
    framework_version: str | None
    reader_version: int
    planned: int | None
    trials: int | None
    rows: _Spool

    def accepted(self, attempt: int) -> ResultAccepted:
        return ResultAccepted(
            attempt=attempt,
            reader_version=self.reader_version,
            rows=self.rows.size,
            planned=self.planned,
            trials=self.trials,
        )


def framework_of(files: Sequence[HashedFile]) -> Framework:
    first, *others = [(recognise(file).framework, file.name) for file in files]
    if other := next((other for other in others if other[0] != first[0]), None):
        raise BadInputError(
            "mixed_results",
            f"{first[1]} is from {first[0]} and {other[1]} from {other[0]}; import them apart",
        )
    return first[0]


def _read(file: HashedFile, suite: PinnedSuite, spool: _Spool) -> NativeRun:
    if (found := recognise(file)).framework != suite.runner.framework:
        raise BadInputError("mixed_results", f"{file.name} is from {found.framework}, not {suite.runner.framework}")
    try:
        return found.read(file, suite.runner, spool.add)
    except sqlite3.IntegrityError:
        raise BadInputError(
            "duplicate_result",
            f"{file.name} repeats a row that was already read; give each row of the run once, in one format",
        ) from None
    except RecursionError:
        raise malformed(file.name, "the JSON is nested too deeply") from None


def _combine(runs: Sequence[NativeRun], suite: PinnedSuite, spool: _Spool) -> Results:
    worst = next((run for run in runs if run.status != "succeeded"), runs[0])
    plans = list({run.plan_of: run.planned for run in runs}.values())
    planned = None if None in plans else min(sum(filter(None, plans)), MAX_SAFE_INTEGER)
    return Results(
        status=worst.status,
        cause=worst.cause,
        framework_version=fit_name(worst.framework_version) if worst.framework_version else None,
        reader_version=READER_VERSIONS[suite.runner.framework],
        planned=suite.expect_cases or planned,
        trials=runs[0].trials if len({run.trials for run in runs}) == 1 else None,
        rows=spool,
    )


@contextmanager
def read_results(files: Sequence[HashedFile], suite: PinnedSuite) -> Iterator[Results]:
    if len(files) > MAX_FILES:
        raise BadInputError("too_large", f"a run may have {MAX_FILES:,} result files")
    try:
        with closing(sqlite3.connect("")) as database:
            spool = _Spool(database)
            yield _combine([_read(file, suite, spool) for file in files], suite, spool)
    except sqlite3.OperationalError as error:
        code = "disk_full" if error.sqlite_errorcode == sqlite3.SQLITE_FULL else "storage_unavailable"
        raise UnavailableError(code, f"cannot sort the rows in the temporary folder: {error}") from None
