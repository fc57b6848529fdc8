"""The five promises, each checked while nothing is being written. A check raises `ViolationError`."""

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
from evalledger_kernel.paging import every
from faults.notes import Notes, ViolationError
from faults.parts import EVALLEDGER
from faults.tool import FEE

_AUDIT_SECONDS = 300
_DERIVED = """
    SELECT tablename FROM pg_tables
    WHERE schemaname = 'evalledger' AND (starts_with(tablename, 'view_') OR tablename = 'streams')
"""
# When a stream was last heard from is not in the log.
_ROWS = SQL("SELECT (to_jsonb(found) - 'touched_at')::text FROM {} AS found WHERE team = %s")


def _hold(is_kept: object, otherwise: str) -> None:
    if not is_kept:
        raise ViolationError(otherwise)


def _roots(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Of the RFC 6962 trees of 1, 2, 3... lines. It shares no code with the ledger's tree."""
    peaks: list[bytes] = []
    for size, line in enumerate(lines, 1):
        peaks.append(hashlib.sha256(b"\0" + line).digest())
        while size % 2 == 0:
            peaks[-2:], size = [hashlib.sha256(b"\1" + peaks[-2] + peaks[-1]).digest()], size // 2
        root = peaks[-1]
        for peak in reversed(peaks[:-1]):
            root = hashlib.sha256(b"\1" + peak + root).digest()
        yield root


@dataclass
class Checks:
    """`calls` is the tool's own count, by answer. `auditor` is a home, in which `audit` remembers the log."""

    admin: Client
    url: str
    token: str
    database_url: str
    auditor: Path
    notes: Notes
    calls: Mapping[str, int]
    # By run, the outcomes of a pass that was found sound. It is closed, and `audit` holds its views to the log.
    outcomes: dict[str, Counter[str]] = field(default_factory=dict)
    _read_back: set[str] = field(default_factory=set)
    _permitted: set[str] = field(default_factory=set)

    def _log(self) -> list[bytes]:
        return [entry.line.encode() for entry in every(self.admin.log.entries)]

    def acknowledged_events_are_there_once(self) -> None:
        lines, notes = self._log(), self.notes
        _hold(notes.receipts, "no event was acknowledged")
        headers = (json.loads(b64decode(json.loads(line)["payload"])) for line in lines)
        for (stream, seq), times in Counter((one["stream"], one["seq"]) for one in headers).most_common(1):
            _hold(times == 1, f"event {seq} of {stream} is in the log {times} times")
        for line, receipt in notes.receipts:
            _hold(
                lines[receipt.position - 1 : receipt.position] == [line],
                f"event {receipt.seq} of {receipt.stream} is not at position {receipt.position}, as its receipt says",
            )
        due = notes.recorded | notes.graded
        odd = {view.run_id for view in every(self.admin.runs.page, limit=1_000) if view.sealed}.symmetric_difference(
            due
        )
        _hold(not odd, f"the sealed runs are not those that were acknowledged: {sorted(odd)}")
        for run in due.keys() - self._read_back:
            rows = sorted(every(self.admin.runs.rows, run, answers=True), key=lambda found: found.row.index)
            _hold([one.answer and one.answer.output for one in rows] == due[run], f"run {run} has lost an answer")
            self._read_back.add(run)

    def no_checkpoint_contradicts_an_earlier_one(self) -> None:
        """Each is the signed root of a prefix of one log, so all are consistent with each other."""
        keys, roots = self.admin.log.keys(), [b"", *_roots(self._log())]
        key = b64encode(b64decode(keys.verifier_key.split("+", 2)[2])[1:]).decode()
        _hold(self.notes.checkpoints, "no checkpoint was seen")
        for reader, seen in self.notes.checkpoints.items():
            for earlier, later in pairwise(seen):
                _hold(earlier.size <= later.size, f"{reader} saw the log shrink from {earlier.size} to {later.size}")
            for one in seen:
                _hold(one.is_signed_by(keys.origin, [key]), f"the checkpoint of {one.size} events is not signed")
                _hold(
                    roots[one.size : one.size + 1] == [one.root],
                    f"the log of {len(roots) - 1} events contradicts the checkpoint of {one.size} that {reader} saw",
                )

    def no_call_is_paid_for_twice(self) -> None:
        _hold(self.calls, "the tool was never called")
        for answer, times in self.calls.items():
            _hold(times == 1, f"the tool was called {times} times for the answer {answer!r}")
        for run in self.notes.graded.keys() - self.outcomes.keys():
            self.outcomes[run] = Counter(self._outcomes(run))
        unknown = self.calls.keys() - self._permitted
        _hold(not unknown, f"the tool was called with no permit, for {sorted(unknown)}")
        spent, due = Decimal(self.admin.grading.funds().spent_usd), FEE * len(self._permitted)
        _hold(spent == due, f"the ledger has spent ${spent} on calls that cost ${due}")

    def _outcomes(self, run: str) -> Iterator[str]:
        """An answer is scored, unless its call was lost with its worker."""
        passes, answers = self.admin.passes.page(run).items, self.notes.graded[run]
        statuses = [one.status for one in passes]
        _hold(statuses == ["completed"], f"run {run} should have one completed pass, and has {statuses}")
        executions = list(every(self.admin.passes.executions, passes[0].pass_id))
        _hold([one.row for one in executions] == list(range(len(answers))), f"run {run} was not graded row by row")
        for one, answer in zip(executions, answers, strict=True):
            outcome, paid = one.code or one.state, sum(call.outcome != "not_run" for call in one.calls)
            _hold(outcome in ("scored", "outcome_unknown"), f"row {one.row} of run {run} ended as {outcome}")
            _hold(paid == 1, f"row {one.row} of run {run} was charged for {paid} calls")
            _hold(answer in self.calls or outcome != "scored", f"row {one.row} of run {run} was scored with no call")
            self._permitted.add(answer)
            yield outcome

    def _derived_rows(self) -> dict[str, Counter[str]]:
        team = self.admin.team.me().team
        with psycopg.connect(self.database_url) as sql:
            return {
                table: Counter(row for (row,) in sql.execute(_ROWS.format(Identifier("evalledger", table)), [team]))
                for (table,) in sql.execute(_DERIVED).fetchall()
            }

    def projections_equal_a_rebuild(self) -> None:
        self.admin.runs.page(limit=1)  # A read brings them up to date.
        before = self._derived_rows()
        _hold(before.get("view_runs"), "no read model was found")
        self.admin.log.rebuild()
        for table, rows in self._derived_rows().items():
            odd = (rows - before[table]) + (before[table] - rows)
            _hold(not odd, f"a rebuild changed {table}: {[row[:300] for row in sorted(odd)[:2]]}")
        rebuilt = {view.run_id: view for view in every(self.admin.runs.page, limit=1_000)}
        for run, view in self.notes.sealed_views.items():
            _hold(rebuilt.get(run) == view, f"a reader was shown sealed run {run} otherwise than a rebuild has it")

    def audit_passes(self) -> None:
        own = {"EVALLEDGER_HOME": str(self.auditor), "EVALLEDGER_SERVER": self.url, "EVALLEDGER_TOKEN": self.token}
        done = subprocess.run(
            [*EVALLEDGER, "audit", "--json"],
            env=os.environ | own,
            capture_output=True,
            text=True,
            timeout=_AUDIT_SECONDS,
        )
        _hold(done.returncode == 0, f"audit exited {done.returncode}: {done.stdout.strip() or done.stderr}")

    def violations(self) -> list[str]:
        """Of all five, which run side by side."""
        checks = [
            self.acknowledged_events_are_there_once,
            self.no_checkpoint_contradicts_an_earlier_one,
            self.no_call_is_paid_for_twice,
            self.projections_equal_a_rebuild,
            self.audit_passes,
        ]
        pool = ThreadPoolExecutor(len(checks))
        running = {check.__name__: pool.submit(check) for check in checks}
        pool.shutdown(wait=False)
        return [
            f"{name.replace('_', ' ')}: {error if isinstance(error, ViolationError) else repr(error)}"
            for name, done in running.items()
            if (error := done.exception())
        ]
