"""Erases spans, traces, answers and suites' files, on request or when they expire, and lists who has read them."""

from contextlib import suppress

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.ledger import Ledger
from evalledger_api.operations.proposals import ProposalsHandler
from evalledger_api.operations.runs import RunsHandler, row_count
from evalledger_api.operations.traces import TracesHandler, trace_not_found
from evalledger_ingestion.content.quota import used_bytes
from evalledger_ingestion.control import erasure, references, suites, sweeper
from evalledger_ingestion.control import runs as control
from evalledger_ingestion.evidence.store import retention_cutoff
from evalledger_kernel.content import answer_key, reason_key, span_key, traces_to_erase
from evalledger_kernel.events.grading_settings import SETTINGS
from evalledger_kernel.paging import page_of
from evalledger_projections import artifacts, links, reads, runs, scores, spans
from evalledger_schemas.api import Page
from evalledger_schemas.errors import BadInputError, run_open
from evalledger_schemas.operations.traces import RetentionApi
from evalledger_schemas.retention import Erased, ErasedFiles, LoggedRead, Retention, Storage

_KEYS_AT_ONCE = 200
# How many runs and definitions are swept at a time. A command sweeps few, since someone is waiting for it.
_SWEPT_BY_A_SERVER = 1_000
_SWEPT_BY_A_COMMAND = 10


def sweep(ledger: Ledger, team: str) -> None:
    """Does a server's periodic upkeep: mends the erasure journal and the log after an outage, then expires content."""
    try:
        ledger.reconcile_storage(team)
    finally:  # Keys expire on time, even while the blob store is away.
        expire(ledger, team, _SWEPT_BY_A_SERVER)


def expire(ledger: Ledger, team: str, most_swept: int = _SWEPT_BY_A_COMMAND) -> None:
    """Erases what has expired, and sweeps what no event names."""
    writer = ledger.writer(team)
    retention = writer.history([SETTINGS]).settings.retention
    if retention.evidence:
        erasure.expire(writer, retention_cutoff(ledger.clock(), retention.evidence))
    if retention.runs:
        ledger.projector.catch_up(team)
        with ledger.database.autocommit() as sql:
            expired = runs.unerased_before(sql, team, retention_cutoff(ledger.clock(), retention.runs))
        for run in expired:
            with suppress(BadInputError):  # It is being graded, and goes the next time.
                control.erase(writer, run)
    if seconds := retention.suites or retention.runs:
        suites.expire(writer, retention_cutoff(ledger.clock(), seconds))
    sweeper.sweep(writer, most_swept)


class RetentionHandler(Handler):
    group = RetentionApi

    def get(self) -> Retention:
        return self._writer.history([SETTINGS]).settings.retention

    def set(self, retention: Retention) -> Retention:
        """Erases what has already expired first, so that a longer time brings nothing back."""
        expire(self._ledger, self._team)
        self._caller.note_write(erasure.set_retention(self._writer, retention))
        return self.get()

    def storage(self) -> Storage:
        return Storage(used_bytes=self._query(used_bytes), limit_bytes=self._content.quota.limit)

    def erase_suite(self, workflow: str) -> ErasedFiles:
        erased = suites.erase_version(self._writer, self._workflow(workflow).digest)
        self._caller.position = erased.position
        return erased

    def erase_file(self, digest: str) -> ErasedFiles:
        erased = suites.erase_file(self._writer, digest)
        self._caller.position = erased.position
        return erased

    def reads(self, *, limit: int, cursor: str | None) -> Page[LoggedRead]:
        self._catch_up()
        found = self._query(reads.newest, int(cursor) if cursor else None, limit + 1)
        return page_of([(str(read.position), read) for read in found], limit)

    def _erase(self, keys: list[str], run: str | None = None, digests: list[str] | None = None) -> Erased:
        """Erases by lineage keys, in batches. The first batch also destroys a run's `digests`."""
        written = []
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            batch = keys[start : start + _KEYS_AT_ONCE]
            files = digests if digests and start == 0 else ()
            written.append(self._caller.note_write(erasure.erase(self._writer, batch, run, files)))
        return Erased(keys=keys, position=written[-1].position, repeated=not any(one.changed for one in written))

    def erase_trace(self, trace: str) -> Erased:
        has_spans = self._query(spans.of_trace, trace, ("", ""), 1)
        if not has_spans and not self._query(scores.of_target, trace, "", 1):
            raise trace_not_found(trace)
        return self._erase([trace])

    def erase_span(self, trace: str, span: str) -> Erased:
        TracesHandler(self._caller).find_span(trace, span)
        return self._erase([span_key(trace, span)])

    def erase_reason(self, proposal: str) -> Erased:
        reasons = references.reasons_of(self._writer, ProposalsHandler(self._caller).get(proposal).id)
        if not reasons:
            return Erased(keys=[], position=self._writer.size(), repeated=True)
        return self._erase(sorted(map(reason_key, reasons)))

    def erase_answer(self, run: str, row: int) -> Erased:
        """Erases an answer, the native files and logs that hold it, and every trace that may be its own or quote it."""
        view = self._run(run)
        run = view.run_id
        if not view.closed:
            raise run_open(run)
        answer = RunsHandler(self._caller).answer(run, row)
        with self._database.autocommit() as sql:
            files = [
                one.digest for _, one in artifacts.of_run(sql, self._team, run, 0, 2**31) if one.kind != "packages"
            ]
            linked = links.of_rows(sql, self._team, run, range(row_count(view)))
            traces = sorted(traces_to_erase(row, linked, spans.generation_traces(sql, self._team, run)))
        return self._erase([answer_key(run, row), *traces], run, [answer.row.answer, *dict.fromkeys(files)])
