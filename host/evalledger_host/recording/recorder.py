"""Signs the events of one run. Content always reaches the ledger before the events that name it."""

import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple, Protocol

from evalledger_host.files import HashedFile, spool_to_file
from evalledger_host.results.common.rows import salted_answer
from evalledger_host.results.run_results import RunResults
from evalledger_host.sandbox.failures import AttemptEnding, AttemptFailure
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.credentials import mask_credentials
from evalledger_kernel.events import lifecycle
from evalledger_kernel.events.envelope import MAX_LINE_BYTES, Event, EventAuthor, read_admitted
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.events.lifecycle import run_stream
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.replay import EventsOf, Replay
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.base import HostScope, Isolation, SubjectMode
from evalledger_schemas.errors import UnavailableError
from evalledger_schemas.events import (
    ArtifactCommitted,
    ArtifactKind,
    AttemptEnded,
    AttemptStarted,
    Body,
    MeasurementsProjected,
    StreamHead,
    WorkflowCompleted,
    WorkflowValidated,
)
from evalledger_schemas.operations.host import HostGradingApi
from evalledger_schemas.rows import Explanation

# What is left of a line after base64, the envelope and the event's header.
_CHUNK_BYTES = MAX_LINE_BYTES * 3 // 4 - 1_200
_FLUSH_BYTES = 2 << 20
_FLUSH_EVENTS = 500
# A document of this size is sent at once, so that the answers of one event are never all in memory.
_LARGE_DOCUMENT_BYTES = 64 << 10


class RecordStore(Protocol):
    """Where a recorder writes a run's content and events: a ledger, or a bundle on disk."""

    def put(self, owner: str, documents: Sequence[bytes]) -> None: ...

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None: ...

    def append(self, lines: Sequence[bytes]) -> None: ...


@dataclass(frozen=True)
class SigningHost:
    """The host that signs: its key, team, scope and clock, and where it reports its progress."""

    signer: Signer
    team: str
    scope: HostScope
    clock: Callable[[], str]
    progress: Callable[[str], None]


def new_run_id() -> str:
    return secrets.token_hex(16)


def new_salt() -> str:
    """Returns random text to put in a document, so that its content cannot be guessed from its digest."""
    return secrets.token_hex(16)


def events_of(ledger: HostGradingApi, held_stream: str, stream: str) -> Iterator[Event]:
    """Yields the events of `stream`, which the ledger gives to the holder of `held_stream`."""
    with spool_to_file(ledger.stream_events(held_stream, stream)) as lines:
        yield from (read_admitted(line.removesuffix(b"\n")) for line in lines)


class _Batch(NamedTuple):
    """Content, and the signed events that are sent after it."""

    documents: list[bytes]
    lines: list[bytes]


def _one_ahead(batches: Iterator[_Batch]) -> Generator[_Batch, None, None]:
    """Yields the batches, while another thread makes the next. Closing it waits for that thread."""
    with ThreadPoolExecutor(1) as maker:
        upcoming = maker.submit(next, batches, None)
        while batch := upcoming.result():
            upcoming = maker.submit(next, batches, None)
            yield batch


class Recorder:
    """Signs a run's events, checks each against the run's lifecycle, and sends them in batches.

    Without a `live` ledger no calls are captured, and the decision reads only what `read_baseline` is given.
    """

    def __init__(
        self,
        host: SigningHost,
        ledger: RecordStore,
        run: str,
        workflow: PinnedWorkflow,
        live: HostGradingApi | None = None,
    ) -> None:
        self.host = host
        self.live = live
        self._ledger = ledger
        self.workflow = workflow
        self._owner = run_owner(run)
        self._author = EventAuthor(host.signer, host.team, run_stream(run), run, workflow.digest)
        self._read = partial(events_of, live, self._author.stream) if live else lambda stream: iter(())
        self._replay = Replay(workflow, events_of=self._read)
        self.state = lifecycle.RunState(host=host.signer.key_id, workflow=workflow.digest)
        self._lines: list[bytes] = []
        self._documents: list[bytes] = []
        self._pending_bytes = 0

    @property
    def facts(self) -> RunFacts:
        assert self._replay.facts
        return self._replay.facts

    @property
    def result_digests(self) -> list[str]:
        """The digests of the last attempt's result files."""
        return self._replay.results

    def resume(self, blocks: Iterable[bytes]) -> None:
        """Replays the lines that the log already has, so that recording continues after them."""
        with spool_to_file(blocks) as lines:
            for line in lines:
                self._follow(read_admitted(line.removesuffix(b"\n")))

    def follow_pass(self, events: Iterable[Event]) -> None:
        """Takes in the events of the grading pass that the workflow pins, which the run's decision reads."""
        self._replay.of(events)

    def _follow(self, event: Event) -> None:
        self.state = lifecycle.evolve(self.state, event.body)
        self._replay.follow(event)

    def open(self, opening: WorkflowValidated) -> None:
        """Stores the workflow version, and records the run's first event."""
        self._ledger.put(definition_owner(self.workflow.digest), [self.workflow.data])
        self.record(opening)

    def record(self, body: Body) -> None:
        """Signs an event and queues it. It is durable only after `flush`."""
        self._queue_event(self._author.sign(body, self._replay.head, self.host.clock()))
        if self._is_batch_full:
            self.flush()

    def flush(self) -> None:
        """Sends the queued content, and then the queued events."""
        self._send(_Batch(self._documents, self._lines))
        self._take_batch()

    def _send(self, batch: _Batch) -> None:
        self._ledger.put(self._owner, batch.documents)
        if batch.lines:
            self._ledger.append(batch.lines)

    @property
    def _is_batch_full(self) -> bool:
        return self._pending_bytes >= _FLUSH_BYTES or len(self._lines) >= _FLUSH_EVENTS

    def _take_batch(self) -> _Batch:
        """Empties the queue, and returns what it held."""
        batch = _Batch(self._documents, self._lines)
        self._documents, self._lines, self._pending_bytes = [], [], 0
        return batch

    def _take_documents(self) -> _Batch:
        """Takes only the content from the queue."""
        batch = _Batch(self._documents, [])
        self._documents = []
        return batch

    def _queue_event(self, event: Event) -> None:
        self._follow(event)
        self._lines.append(event.line)
        self._pending_bytes += len(event.line)

    def _queue_document(self, document: bytes) -> str:
        """Queues a document to be stored, and returns its digest."""
        self._documents.append(document)
        self._pending_bytes += len(document)
        return digest(document)

    def start_attempt(self, version: str | None, isolation: Isolation, subject_mode: SubjectMode | None) -> None:
        self.record(
            AttemptStarted(
                status="started",
                attempt=self.state.attempt + 1,
                framework_version=version,
                isolation=isolation,
                subject_mode=subject_mode,
                host_scope=self.host.scope,
            )
        )

    def end_attempt(
        self, failure: AttemptFailure | None, ending: AttemptEnding | None = None, advice: str | None = None
    ) -> None:
        """Records the attempt's end. `failure` is None if it succeeded, and there may then be `advice` on its rows.

        That, or a failure's explanation, is stored as content, and is never part of a signed event.
        """
        if explanation := failure.explanation if failure else advice:
            text = mask_credentials(explanation.encode(errors="replace").decode())
            self.commit_document(
                "log", Explanation(format=1, salt=new_salt(), explanation=text).model_dump_json().encode()
            )
        self.record(
            AttemptEnded(
                status=failure.status if failure else "succeeded",
                attempt=self.state.attempt,
                cause=failure.cause if failure else None,
                exit_code=ending.exit_code if ending else None,
                duration_ms=ending.duration_ms if ending else None,
            )
        )

    def commit_document(self, kind: ArtifactKind, document: bytes) -> None:
        """Stores a document, and records it as an artifact of the attempt."""
        name = self._queue_document(document)
        if len(document) >= _LARGE_DOCUMENT_BYTES:
            self._send(self._take_documents())
        self.record(ArtifactCommitted(attempt=self.state.attempt, kind=kind, digest=name, size=len(document)))

    def commit_file(self, kind: ArtifactKind, file: HashedFile, uploaded: bool = False) -> None:
        """Stores a file, unless it is already `uploaded`, and records it as an artifact of the attempt."""
        if not uploaded:
            with file.path.open("rb") as source:
                self._ledger.put_file(self._owner, file.digest, source)
        self.record(ArtifactCommitted(attempt=self.state.attempt, kind=kind, digest=file.digest, size=file.size))

    def record_rows(self, results: RunResults) -> None:
        """Records the rows that are not yet in the stream. A reader gives the same files' rows in the same order.

        Each batch is signed while the one before it is being stored. So if storing fails, this recorder is ahead of the
        log, and only a new one can resume the run.
        """
        accepted = results.acceptance_event(self.state.attempt)
        if self.facts.accepted is None:
            self.record(accepted)
        elif self.facts.accepted != accepted:
            raise UnavailableError("reader_version", "another version of the reader began recording these rows")
        for remark in results.remarks:
            self.host.progress(remark)
        with closing(_one_ahead(self._sign_rows(results))) as batches:
            for batch in batches:
                self._send(batch)

    def _sign_rows(self, results: RunResults) -> Iterator[_Batch]:
        """Queues the remaining rows, as many to an event as fit, and yields each batch that is due to be sent."""
        rows: list[bytes] = []
        size = 0
        for sorted_row in islice(results.rows.sorted_rows(), self.facts.rows, None):
            answer = salted_answer(sorted_row.unsalted_answer, new_salt())
            row = sorted_row.json(self._queue_document(answer))
            if len(answer) >= _LARGE_DOCUMENT_BYTES:
                yield self._take_documents()
            if size + len(row) + 1 > _CHUNK_BYTES:
                self._queue_rows(rows, results.rows.size)
                rows, size = [], 0
                if self._is_batch_full:
                    yield self._take_batch()
            rows.append(row)
            size += len(row) + 1
        if rows:
            self._queue_rows(rows, results.rows.size)
        if self._is_batch_full:
            yield self._take_batch()

    def _queue_rows(self, rows: list[bytes], total: int) -> None:
        """Signs the canonical JSON of some rows as one event, and queues it."""
        before = self.facts.rows
        data = b'{"rows":[%b]}' % b",".join(rows)
        self._queue_event(self._author.sign_encoded(MeasurementsProjected, data, self._replay.head, self.host.clock()))
        if self.facts.rows // 20_000 > before // 20_000:
            self.host.progress(f"Signed {self.facts.rows:,} of {total:,} rows")

    def read_baseline(self, heads: Sequence[StreamHead], events_of: EventsOf) -> None:
        """Reads a baseline that no ledger supplies, for the decision that follows."""
        self._replay.read_other_inputs(heads, events_of)

    def decide_and_seal(self, baseline: str | None = None) -> RunFacts:
        """Records the gate's decision, unless the log has it, and then the seal. Returns the run's facts."""
        if self.state.phase != "decided":
            if self.live and self._replay.reads_baseline_or_labels:
                self.flush()
                self._replay.read_other_inputs(self.live.inputs(self._author.stream, baseline), self._read)
            self.record(self._replay.decision(time=self.host.clock()))
        self.record(WorkflowCompleted())
        self.flush()
        return self.facts
