"""The result format of JUnit XML, which most test tools can write.

Such a file states no plan. Its `tests` totals count only what ran, so the file of a run that stopped early looks whole.
"""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, ResultFormat
from evalledger_host.results.common.native import NativeRow, NativeRun, RowIdentity
from evalledger_host.results.common.spool import RowSpool
from evalledger_host.results.junit.cases import Case, cases_in
from evalledger_host.results.pytest.properties import Ending, row_of_test, worst_of
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite

_HEAD_BYTES = 1 << 16
# A declaration and any comments, and then the first element or a DTD's name for it.
_OPENING = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s+)?testsuites?[\s/>\[]", re.IGNORECASE | re.DOTALL)
_RERUN = Ending("errored", "pytest ran the test again, and its file does not say how the earlier try ended")


def _is_junit(file: HashedFile) -> bool:
    with file.path.open("rb") as source:
        start = source.read(_HEAD_BYTES)
    return bool(_OPENING.match(start.decode(json.detect_encoding(start), errors="replace")))


def _row(case: Case) -> NativeRow:
    row = row_of_test(case.name or "(no name)", case.ending, case.properties)
    row.identity = RowIdentity(case=case.name, trial=None)
    return row


def _joined(database: sqlite3.Connection) -> Iterator[Case]:
    """Yields one case for each of pytest's tests, which it lists again for each rerun and for a failing teardown.

    It writes a try that it will rerun exactly as it writes a pass.
    """
    query = "SELECT name, written FROM cases ORDER BY min(rowid) OVER (PARTITION BY name), rowid"
    for name, group in groupby(database.execute(query), lambda found: found[0]):
        entries = (json.loads(written) for _, written in group)
        first, properties = next(entries)
        ending = Ending(*first)
        for later, _ in entries:
            ending = worst_of([_RERUN if ending.outcome == "passed" else ending, Ending(*later)])
        yield Case(name, ending, properties)


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads one JUnit file. A test with no name shows that pytest was interrupted."""
    was_interrupted = False
    with closing(sqlite3.connect("")) as database:
        database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE cases (name TEXT, written TEXT)")
        for case in cases_in(file):
            if case.is_from_pytest:
                was_interrupted |= not case.name
                entry = (case.name, json.dumps([case.ending, case.properties]))
                database.execute("INSERT INTO cases VALUES (?, ?)", entry)
            else:
                emit(_row(case))
        for case in _joined(database):
            emit(_row(case))
    return NativeRun("cancelled", "interrupted", variants=1) if was_interrupted else NativeRun(variants=1)


def _remarks(suite: PinnedSuite, spool: RowSpool) -> list[str]:
    if not suite.expect_cases:
        return ["A JUnit file counts only the tests that ran, so it cannot say how many a whole run has."]
    if (cases := spool.count_cases()) < spool.size:
        return [f"The {spool.size:,} tests have only {cases:,} names. Those that share one are trials of one case."]
    return []


FORMAT = ResultFormat(
    framework="junit",
    title="JUnit XML",
    version=2,
    # It is no signature, because Promptfoo's own JUnit export must be refused first.
    layouts=[FileLayout(read, has_shape=_is_junit)],
    remarks=_remarks,
)
