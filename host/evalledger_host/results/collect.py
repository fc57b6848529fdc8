"""Reads the files of one run, whole, before anything is signed.

Rows wait in a temporary SQLite file, which sorts them into their recorded order in constant memory.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from evalledger_host.files import HashedFile
from evalledger_host.results.formats import READER_VERSIONS, recognise
from evalledger_host.results.measure import MAX_ROW_BYTES, draft_row, unsalted_answer
from evalledger_host.results.native import NativeRow, NativeRun, malformed, traces_in
from evalledger_host.results.plan import read_plan
from evalledger_kernel.errors import BadInputError, UnavailableError
from evalledger_kernel.events.lifecycle import case_digests
from evalledger_kernel.workflow import MAX_RESULT_FILES
from evalledger_schemas.base import MAX_SAFE_INTEGER, Framework
from evalledger_schemas.events import AttemptStatus, ResultAccepted
from evalledger_schemas.rows import Row
from evalledger_schemas.workflow import EXACT_VERSION, PinnedSuite

MAX_FILE_BYTES = 4 << 30
MAX_ROWS = 1_000_000


class _Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.size = 0
        self.file = 0
        self.has_a_failure = False
        self.first_error = ""
        self.trials: int | None = None
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -32000;
            CREATE TABLE keys (place INTEGER PRIMARY KEY, digests TEXT, member TEXT, repeat INTEGER, file INTEGER);
            CREATE TABLE rows (place INTEGER PRIMARY KEY, row TEXT, answer BLOB);
            CREATE TABLE traces (place INTEGER PRIMARY KEY, own TEXT, traces TEXT);
            """
        )

    def add(self, native: NativeRow) -> None:
        if self.size == MAX_ROWS:
            raise BadInputError("too_large", f"a run may have {MAX_ROWS:,} rows")
        row = draft_row(native, self.size)
        if len((text := row.model_dump_json()).encode()) > MAX_ROW_BYTES:
            raise BadInputError("too_large", f"the scores of row {self.size + 1:,} pass {MAX_ROW_BYTES:,} bytes")
        key = (self.size, case_digests(row), native.member, native.repeat, self.file)
        self._database.execute("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", key)
        self._database.execute("INSERT INTO rows VALUES (?, ?, ?)", (self.size, text, unsalted_answer(native)))
        if traces := traces_in(native.traceparent):
            self._database.execute("INSERT INTO traces VALUES (?, ?, ?)", (self.size, traces[-1], " ".join(traces)))
        self.size += 1
        if native.outcome == "errored":
            self.first_error = self.first_error or (native.detail or "no reason was given")[:2_000]
        self.has_a_failure |= native.outcome == "failed" or any(score.passed is False for score in row.scores.values())

    def file_with_a_doubled_row(self) -> int | None:
        """A case that is in two files, or a trial that is twice in one, would stand in for one that never ran."""
        found = self._database.execute(
            """
            SELECT max(file) FROM keys WHERE repeat IS NOT NULL GROUP BY digests
            HAVING min(file) < max(file) OR count(DISTINCT repeat || ' ' || member) < count(*) LIMIT 1
            """
        ).fetchone()
        return found[0] if found else None

    def traced(self) -> Iterator[tuple[int, list[str]]]:
        """A trace that two rows call their own is neither's."""
        found = self._database.execute("SELECT min(place), min(traces) FROM traces GROUP BY own HAVING count(*) = 1")
        return ((place, traces.split()) for place, traces in found)

    def __iter__(self) -> Iterator[tuple[Row, bytes]]:
        """A row that cannot be a further trial of the one before it starts a twin."""
        last_digests, last_member, twin, trial = None, None, 0, 0
        in_order = "SELECT place, digests, member FROM keys ORDER BY digests, member, repeat, place"
        for place, digests, member in self._database.execute(in_order):
            if digests != last_digests:
                twin, trial = 1, 1
            elif member != last_member or trial == self.trials:
                twin, trial = twin + 1, 1
            else:
                trial += 1
            last_digests, last_member = digests, member
            text, answer = self._database.execute("SELECT row, answer FROM rows WHERE place = ?", [place]).fetchone()
            yield Row.model_validate_json(text).model_copy(update={"twin": twin, "trial": trial}), answer


@dataclass(frozen=True)
class Results:
    """`rows` gives each row, without its answer's digest, beside that answer, without its salt."""

    status: AttemptStatus
    cause: str | None
    framework_version: str | None
    reader_version: int
    planned: int | None
    variants: int | None
    rows: _Spool

    @property
    def has_gaps(self) -> bool:
        return bool(self.rows.first_error) or self.rows.size < (self.planned or 0)

    def accepted(self, attempt: int) -> ResultAccepted:
        return ResultAccepted(
            attempt=attempt,
            reader_version=self.reader_version,
            rows=self.rows.size,
            planned=self.planned,
            trials=self.rows.trials,
            variants=self.variants,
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
    except RecursionError:
        raise malformed(file.name, "the JSON is nested too deeply") from None


def _agreed(values: Iterable[int | None]) -> int | None:
    first, *others = set(values) or {None}
    return None if others else first


def _read_all(files: Sequence[HashedFile], suite: PinnedSuite, spool: _Spool) -> Results:
    own_plan = read_plan(files[-1]) if suite.origin == "executed" else None
    runs = []
    for file in files[:-1] if own_plan else files:
        runs.append(_read(file, suite, spool))
        spool.file += 1
    if (doubled := spool.file_with_a_doubled_row()) is not None:
        raise BadInputError(
            "duplicate_result",
            f"{files[doubled].name} repeats a case that was already read; give the files of one run, in one format",
        )
    worst = next((run for run in runs if run.status != "succeeded"), runs[0] if runs else NativeRun())
    plans = list({run.plan_of: run.planned for run in runs}.values())
    planned = None if None in plans else min(sum(filter(None, plans)), MAX_SAFE_INTEGER)
    planned = suite.expect_cases or (own_plan.planned if own_plan else planned)
    # `expectCases` must not explain away a test that failed outside its metrics.
    if own_plan and own_plan.lost > max(0, (planned or 0) - spool.size) and planned is not None:
        worst = NativeRun("subject_error", "test_failed_without_a_row")
    spool.trials = _agreed(run.trials for run in runs)
    return Results(
        status=worst.status,
        cause=worst.cause,
        framework_version=version if EXACT_VERSION.fullmatch(version := worst.framework_version or "") else None,
        reader_version=READER_VERSIONS[suite.runner.framework],
        planned=planned,
        variants=_agreed(run.variants for run in runs),
        rows=spool,
    )


@contextmanager
def read_results(files: Sequence[HashedFile], suite: PinnedSuite) -> Iterator[Results]:
    if len(files) > MAX_RESULT_FILES:
        raise BadInputError("too_large", f"a run may have {MAX_RESULT_FILES:,} result files")
    try:
        with closing(sqlite3.connect("")) as database:
            yield _read_all(files, suite, _Spool(database))
    except sqlite3.OperationalError as error:
        code = "disk_full" if error.sqlite_errorcode == sqlite3.SQLITE_FULL else "storage_unavailable"
        raise UnavailableError(code, f"cannot sort the rows in the temporary folder: {error}") from None
