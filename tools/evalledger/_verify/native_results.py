"""Reads the native results again, and compares the signed measurements with them.

Rows that today's reader signed must be exactly what it gives again. Rows of an earlier reader are compared in what
both versions share. A difference there does not show a forgery, so it is reported and not raised.
"""

import json
import sqlite3
from contextlib import ExitStack, closing

from pydantic_core import from_json

from evalledger._verify.folder import ArtifactFile
from evalledger_host.files import HashedFile
from evalledger_host.results.common.rows import json_digest, salted_answer
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_host.results.run_results import RunResults, read_results
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.rows import key_of_reference
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.events import ResultAccepted
from evalledger_schemas.rows import Row
from evalledger_schemas.workflow import WorkflowVersion

# How much longer an earlier reader's saved answer may be than today's, for details that today's leaves out.
_MAX_EXTRA_ANSWER_BYTES = 16 << 20


def _mismatch(message: str) -> RefusedError:
    return RefusedError("measurement_mismatch", message)


def _is_same_answer(file: ArtifactFile, unsalted: bytes) -> bool:
    """Tells whether a saved answer is exactly the one that the reader gives, apart from its salt."""
    if file.size > len(unsalted) + 1_000:
        return False
    try:
        data = file.read()
        return data == salted_answer(unsalted, json.loads(data)["salt"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _has_same_exchange(file: ArtifactFile, unsalted: bytes) -> bool:
    """Tells whether a saved answer has the input and the output that today's reader gives."""
    if file.size > len(unsalted) + _MAX_EXTRA_ANSWER_BYTES:
        return False
    try:
        saved = json.loads(file.read())
        native = json.loads(unsalted)
        return all(json_digest(saved[part]) == json_digest(native[part]) for part in ("input", "output"))
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _grades(row: Row) -> set[tuple[str, str | None, bool | None]]:
    """Returns each score's key, value and whether it passed. A row may hold a score by its name or by its key."""
    return {(key_of_reference(name), score.value, score.passed) for name, score in row.scores.items()}


class _ExactComparison:
    """Compares rows that the current reader signed: every field, in the order in which rows are recorded."""

    def __init__(self, results: RunResults, accepted: ResultAccepted) -> None:
        if results.acceptance_event(accepted.attempt) != accepted:
            raise _mismatch(f"the native result has {results.rows.size} rows and a plan of {results.planned}")
        self._rows = results.rows.sorted_rows()

    def compare(self, signed: Row, answer: ArtifactFile | None) -> None:
        native = next(self._rows)
        if from_json(native.json(signed.answer)) != signed.model_dump():
            row = native.row(signed.answer)
            differing = [name for name, value in row if value != getattr(signed, name)]
            raise _mismatch(f"row {row.index + 1} of the native result has another {', '.join(differing)}")
        if answer and not _is_same_answer(answer, native.unsalted_answer):
            raise _mismatch(f"{answer.name} is not the answer in row {signed.index + 1} of the native result")


class _SharedFieldComparison:
    """Compares rows that an earlier reader signed: the plan, outcomes, variants, scores, inputs and outputs.

    It pairs rows by index, since their keys may differ.
    """

    def __init__(self, results: RunResults, accepted: ResultAccepted, database: sqlite3.Connection) -> None:
        if results.rows.size != accepted.rows:
            raise _mismatch(f"the native result has {results.rows.size:,} rows, not {accepted.rows:,}")
        if accepted.planned is not None and (results.planned is None or results.planned > accepted.planned):
            raise _mismatch(f"the native result does not show that {accepted.planned:,} rows are all that were planned")
        self._database = database
        database.execute("CREATE TABLE unpaired (place INTEGER PRIMARY KEY, row TEXT, answer BLOB)")
        rows = ((row.index, row.model_dump_json(), answer) for row, answer in results.rows)
        database.executemany("INSERT INTO unpaired VALUES (?, ?, ?)", rows)

    def compare(self, signed: Row, answer: ArtifactFile | None) -> None:
        where = f"row {signed.index + 1} of the native result"
        found = self._database.execute("SELECT row, answer FROM unpaired WHERE place = ?", [signed.index]).fetchone()
        if found is None:
            raise _mismatch(f"{where} is absent, or is signed twice")
        self._database.execute("DELETE FROM unpaired WHERE place = ?", [signed.index])
        row_json, unsalted = found
        native = Row.model_validate_json(row_json)
        if native.outcome != signed.outcome:
            raise _mismatch(f"{where} is {native.outcome}, not {signed.outcome}")
        if native.variant != signed.variant:
            raise _mismatch(f"{where} is of another variant")
        if _grades(native) != _grades(signed):
            raise _mismatch(f"{where} has other scores")
        if answer and not _has_same_exchange(answer, unsalted):
            raise _mismatch(f"{where} has another input or output")


class NativeResultCheck:
    """Checks a run's signed rows against the framework's own result files.

    `unconfirmed` says why the rows could not be confirmed, if they could not.
    """

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._comparison: _ExactComparison | _SharedFieldComparison | None = None
        self._earlier_version: int | None = None
        self.unconfirmed: RefusedError | None = None

    def start(self, facts: RunFacts, version: WorkflowVersion, files: list[HashedFile | None]) -> None:
        """Reads the result files. Call it at the event that accepts them."""
        assert facts.accepted
        recorded = facts.accepted.reader_version
        current = READER_VERSIONS.get(version.suite.runner.framework, 0)
        if None in files:
            self.unconfirmed = RefusedError("artifact_missing", "the native result is not in the bundle")
        elif recorded > current:
            message = f"version {recorded} of the reader needs a newer evalledger"
            self.unconfirmed = RefusedError("unsupported_protocol", message)
        else:
            self._earlier_version = recorded if recorded < current else None
            try:
                self._comparison = self._read(facts, version, [file for file in files if file])
            except RefusedError as difference:
                self._report(difference)

    def _read(
        self, facts: RunFacts, version: WorkflowVersion, files: list[HashedFile]
    ) -> _ExactComparison | _SharedFieldComparison:
        assert facts.accepted
        assert facts.ended
        try:
            results = self._resources.enter_context(read_results(files, version.suite, version.policy.tag_keys))
        except BadInputError as error:
            raise _mismatch(f"the accepted result cannot be read: {error.message}") from None
        if facts.ended.status == "succeeded" and results.status != "succeeded":
            raise _mismatch(f"the attempt is signed as succeeded, but its native result says {results.status}")
        if self._earlier_version is None:
            return _ExactComparison(results, facts.accepted)
        return _SharedFieldComparison(
            results, facts.accepted, self._resources.enter_context(closing(sqlite3.connect("")))
        )

    def compare(self, signed: Row, answer: ArtifactFile | None) -> None:
        """Compares the next signed row, and its saved answer, with the native result."""
        if self._comparison is None:
            return
        try:
            self._comparison.compare(signed, answer)
        except RefusedError as difference:
            self._report(difference)

    def _report(self, difference: RefusedError) -> None:
        """Raises a difference if the current reader signed the rows. Otherwise notes it, and ends the comparison."""
        if self._earlier_version is None:
            raise difference
        self._comparison = None
        self.unconfirmed = _mismatch(
            f"version {self._earlier_version} of the reader read it, and today's reads it differently "
            f"({difference.message}); import the result again"
        )
