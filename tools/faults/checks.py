"""Checks the ledger's guarantees, while nothing is being written. A failed check raises `ViolationError`."""

import hashlib
import json
import os
import subprocess
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from evalledger import Client
from evalledger_kernel.canonical import digest
from evalledger_kernel.paging import all_items
from faults.observations import Observations, ViolationError
from faults.paid_tool import FEE, LONG_ROW, LONG_TEXT
from faults.processes import EVALLEDGER
from faults.suites import check_verdict

_AUDIT_SECONDS = 300
_DERIVED = """
    SELECT tablename FROM pg_tables
    WHERE schemaname = 'evalledger' AND (starts_with(tablename, 'view_') OR tablename = 'streams')
"""
# When a stream was last heard from is not in the log.
_ROWS = SQL("SELECT (to_jsonb(found) - 'touched_at')::text FROM {} AS found WHERE {} = %s")
# The cursors' table has the columns of eventsourcing's tracking recorder.
_TEAM_COLUMNS = {"view_cursors": "application_name"}


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ViolationError(message)


def _roots(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Yields the RFC 6962 root of the first line, of the first two, and so on. It shares no code with the ledger."""
    peaks: list[bytes] = []
    for size, line in enumerate(lines, 1):
        peaks.append(hashlib.sha256(b"\0" + line).digest())
        while size % 2 == 0:
            peaks[-2:] = [hashlib.sha256(b"\1" + peaks[-2] + peaks[-1]).digest()]
            size //= 2
        root = peaks[-1]
        for peak in reversed(peaks[:-1]):
            root = hashlib.sha256(b"\1" + peak + root).digest()
        yield root


@dataclass
class Checks:
    """Compares a ledger with what its users observed.

    `calls` is the paid tool's own count of calls, by answer. `auditor` is the home in which `audit` remembers the log.
    """

    admin: Client
    url: str
    token: str
    database_url: str
    auditor: Path
    observations: Observations
    calls: Mapping[str, int]
    # By run, the outcomes of a grading pass that has been checked. It is closed, so from then on `audit` covers it.
    outcomes: dict[str, Counter[str]] = field(default_factory=dict)
    _permitted: set[str] = field(default_factory=set)

    def _log(self) -> list[bytes]:
        return [entry.line.encode() for entry in all_items(self.admin.log.entries)]

    def acknowledged_events_are_there_once(self) -> None:
        lines = self._log()
        observations = self.observations
        _require(observations.receipts, "no event was acknowledged")
        headers = (json.loads(b64decode(json.loads(line)["payload"])) for line in lines)
        for (stream, seq), times in Counter((one["stream"], one["seq"]) for one in headers).most_common(1):
            _require(times == 1, f"event {seq} of {stream} is in the log {times} times")
        for line, receipt in observations.receipts:
            _require(
                lines[receipt.position - 1 : receipt.position] == [line],
                f"event {receipt.seq} of {receipt.stream} is not at position {receipt.position}, as its receipt says",
            )
        expected = {*observations.recorded, *observations.graded, *observations.suites}
        views = list(all_items(self.admin.runs.page, limit=1_000))
        differing = expected.symmetric_difference(view.run_id for view in views)
        _require(not differing, f"the runs are not those that were acknowledged: {sorted(differing)}")
        unsealed = [view.run_id for view in views if not view.sealed]
        _require(not unsealed, f"these runs are not sealed: {unsealed}")

    def _outputs(self, run: str) -> list[object]:
        """Returns a run's outputs in the order of its rows, and checks that each row's answer can be read."""
        rows = sorted(all_items(self.admin.runs.rows, run, answers=True), key=lambda found: found.row.index)
        _require(all(one.answer for one in rows), f"run {run} has lost an answer")
        return [one.answer.output for one in rows if one.answer]

    def _check_files(self, run: str) -> None:
        """Downloads every file that a run's events name. The result file that the ledger took must be among them."""
        named = [artifact.digest for artifact in all_items(self.admin.runs.artifacts, run)]
        if sent := self.observations.result_files.get(run):
            _require(sent in named, f"run {run} does not name the result file that it was sent")
        for name in named:
            _require(digest(b"".join(self.admin.runs.artifact(run, name))) == name, f"run {run} has a damaged file")

    def _check_long_evidence(self, run: str) -> None:
        """Reads the one document of a run's evidence that is long enough to be in the blob store."""
        for grading_pass in self.admin.passes.page(run).items:
            if self.admin.passes.execution(grading_pass.pass_id, LONG_ROW, "paid").state == "scored":
                evidence = self.admin.evidence.of_execution(grading_pass.pass_id, LONG_ROW, "paid")
                _require(LONG_TEXT in evidence.model_dump_json(), f"run {run} has lost the evidence of a score")

    def acknowledged_objects_are_readable(self) -> None:
        """Reads answers, files and evidence back. Those of earlier rounds are read too: a fault may destroy any."""
        observations = self.observations
        for run, outputs in (observations.recorded | observations.graded).items():
            _require(self._outputs(run) == outputs, f"run {run} has other answers than it was sent")
            self._check_files(run)
        for run in observations.graded:
            self._check_long_evidence(run)
        for run, suite in observations.suites.items():
            outputs_found = self._outputs(run)
            if self.admin.runs.get(run).gate.verdict == "pass":
                _require(outputs_found == suite.outputs, f"run {run} passed with other answers than its subject gave")
            self._check_files(run)

    def runs_have_the_verdicts_that_they_earned(self) -> None:
        for run, suite in self.observations.suites.items():
            check_verdict(self.admin.runs.get(run), suite, self.observations)

    def no_checkpoint_contradicts_an_earlier_one(self) -> None:
        """Checks that each checkpoint is the signed root of a prefix of the log, which makes them all consistent."""
        keys = self.admin.log.keys()
        roots = [b"", *_roots(self._log())]
        key = b64encode(b64decode(keys.verifier_key.split("+", 2)[2])[1:]).decode()
        _require(self.observations.checkpoints, "no checkpoint was seen")
        for reader, seen in self.observations.checkpoints.items():
            for earlier, later in pairwise(seen):
                _require(earlier.size <= later.size, f"{reader} saw the log shrink from {earlier.size} to {later.size}")
            for one in seen:
                _require(one.is_signed_by(keys.origin, [key]), f"the checkpoint of {one.size} events is not signed")
                _require(
                    roots[one.size : one.size + 1] == [one.root],
                    f"the log of {len(roots) - 1} events contradicts the checkpoint of {one.size} that {reader} saw",
                )

    def no_call_is_paid_for_twice(self) -> None:
        _require(self.calls, "the tool was never called")
        for answer, times in self.calls.items():
            _require(times == 1, f"the tool was called {times} times for the answer {answer!r}")
        for run in self.observations.graded.keys() - self.outcomes.keys():
            self.outcomes[run] = Counter(self._outcomes(run))
        unknown = self.calls.keys() - self._permitted
        _require(not unknown, f"the tool was called with no permit, for {sorted(unknown)}")
        spent, expected = Decimal(self.admin.grading.funds().spent_usd), FEE * len(self._permitted)
        _require(spent == expected, f"the ledger has spent ${spent} on calls that cost ${expected}")

    def _outcomes(self, run: str) -> Iterator[str]:
        """Checks a run's grading pass, and yields each answer's outcome.

        An answer must be scored, unless its call was lost with its worker.
        """
        passes = self.admin.passes.page(run).items
        answers = self.observations.graded[run]
        statuses = [one.status for one in passes]
        _require(statuses == ["completed"], f"run {run} should have one completed pass, and has {statuses}")
        executions = list(all_items(self.admin.passes.executions, passes[0].pass_id))
        _require([one.row for one in executions] == list(range(len(answers))), f"run {run} was not graded row by row")
        for one, answer in zip(executions, answers, strict=True):
            outcome = one.code or one.state
            paid = sum(call.outcome != "not_run" for call in one.calls)
            _require(outcome in ("scored", "outcome_unknown"), f"row {one.row} of run {run} ended as {outcome}")
            _require(paid == 1, f"row {one.row} of run {run} was charged for {paid} calls")
            _require(answer in self.calls or outcome != "scored", f"row {one.row} of run {run} was scored with no call")
            self._permitted.add(answer)
            yield outcome

    def _derived_rows(self) -> dict[str, Counter[str]]:
        team = self.admin.team.me().team
        rows = {}
        with psycopg.connect(self.database_url) as sql:
            for (table,) in sql.execute(_DERIVED).fetchall():
                query = _ROWS.format(Identifier("evalledger", table), Identifier(_TEAM_COLUMNS.get(table, "team")))
                rows[table] = Counter(row for (row,) in sql.execute(query, [team]))
        return rows

    def projections_equal_a_rebuild(self) -> None:
        self.admin.runs.page(limit=1)  # A read brings them up to date.
        before = self._derived_rows()
        _require(before.get("view_runs"), "no projection was found")
        self.admin.log.rebuild()
        for table, rows in self._derived_rows().items():
            differing = (rows - before[table]) + (before[table] - rows)
            _require(not differing, f"a rebuild changed {table}: {[row[:300] for row in sorted(differing)[:2]]}")
        rebuilt = {view.run_id: view for view in all_items(self.admin.runs.page, limit=1_000)}
        for run, view in self.observations.sealed_views.items():
            _require(rebuilt.get(run) == view, f"a reader was shown sealed run {run} otherwise than a rebuild has it")

    def audit_passes(self) -> None:
        own = {"EVALLEDGER_HOME": str(self.auditor), "EVALLEDGER_SERVER": self.url, "EVALLEDGER_TOKEN": self.token}
        done = subprocess.run(
            [*EVALLEDGER, "audit", "--json"],
            env=os.environ | own,
            capture_output=True,
            text=True,
            timeout=_AUDIT_SECONDS,
        )
        _require(done.returncode == 0, f"audit exited {done.returncode}: {done.stdout.strip() or done.stderr}")

    def violations(self) -> list[str]:
        """Runs all the checks concurrently, and returns a message for each that failed."""
        checks = [
            self.acknowledged_events_are_there_once,
            self.acknowledged_objects_are_readable,
            self.runs_have_the_verdicts_that_they_earned,
            self.no_checkpoint_contradicts_an_earlier_one,
            self.no_call_is_paid_for_twice,
            self.projections_equal_a_rebuild,
            self.audit_passes,
        ]
        pool = ThreadPoolExecutor(len(checks))
        running = {check.__name__: pool.submit(check) for check in checks}
        pool.shutdown(wait=False)
        violations = []
        for name, future in running.items():
            error = future.exception()
            if error:
                detail = error if isinstance(error, ViolationError) else repr(error)
                violations.append(f"{name.replace('_', ' ')}: {detail}")
        return violations
