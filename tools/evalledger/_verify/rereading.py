"""Reads the native results again, and holds the signed measurements against them."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from evalledger._verify.folder import Artifact
from evalledger_host.files import HashedFile
from evalledger_host.results.collect import read_results
from evalledger_host.results.formats import READER_VERSIONS
from evalledger_host.results.measure import salted
from evalledger_kernel.errors import BadInputError, RefusedError
from evalledger_kernel.facts import RunFacts
from evalledger_schemas.rows import Row
from evalledger_schemas.workflow import PinnedSuite


def _mismatch(message: str) -> RefusedError:
    return RefusedError("measurement_mismatch", message)


def _is_answer(file: Artifact, unsalted: bytes) -> bool:
    if file.size > len(unsalted) + 1_000:
        return False
    try:
        return (data := Path(file.path).read_bytes()) == salted(unsalted, json.loads(data)["salt"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


class Rereading:
    """`skipped` says why the comparison could not be made."""

    def __init__(self, held: ExitStack) -> None:
        self._held = held
        self._rows: Iterator[tuple[Row, bytes]] | None = None
        self.skipped: str | None = "the run has no readable result"

    def start(self, facts: RunFacts, suite: PinnedSuite, files: list[HashedFile | None]) -> None:
        """At the event that accepts a result."""
        accepted, ended = facts.accepted, facts.ended
        assert accepted
        assert ended
        if None in files:
            self.skipped = "the native result is not in the bundle"
            return
        if accepted.reader_version != READER_VERSIONS.get(suite.runner.framework):
            self.skipped = f"they were read by version {accepted.reader_version} of the reader, which this is not"
            return
        try:
            results = self._held.enter_context(read_results([file for file in files if file], suite))
        except BadInputError as error:
            raise _mismatch(f"the accepted result cannot be read: {error.message}") from None
        if results.accepted(accepted.attempt) != accepted:
            raise _mismatch(f"the native result has {results.rows.size} rows and a plan of {results.planned}")
        if ended.status == "succeeded" and results.status != "succeeded":
            raise _mismatch(f"the attempt is signed as succeeded, but its native result says {results.status}")
        self._rows, self.skipped = iter(results.rows), None

    def compare(self, signed: Row, answer: Artifact | None) -> None:
        if self._rows is None:
            return
        native, unsalted = next(self._rows)
        if differing := [name for name, value in native if name != "answer" and value != getattr(signed, name)]:
            raise _mismatch(f"row {native.index + 1} of the native result has another {', '.join(differing)}")
        if answer and not _is_answer(answer, unsalted):
            raise _mismatch(f"{answer.name} is not the answer in row {native.index + 1} of the native result")
