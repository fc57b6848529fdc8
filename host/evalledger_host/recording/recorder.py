"""Signs the events of one run. Content always reaches the ledger before the events that name it."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import BinaryIO, Protocol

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
from evalledger_schemas.rows import Explanation, Row

# What is left of a line after base64, the envelope and the event's header.
_CHUNK_BYTES = MAX_LINE_BYTES * 3 // 4 - 1_200
_FLUSH_BYTES = 2 << 20
_FLUSH_EVENTS = 500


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
        event = self._author.sign(body, self._replay.head, self.host.clock())
        self._follow(event)
        self._lines.append(event.line)
        self._pending_bytes += len(event.line)
        if self._pending_bytes >= _FLUSH_BYTES or len(self._lines) >= _FLUSH_EVENTS:
            self.flush()

    def flush(self) -> None:
        """Sends the queued content, and then the queued events."""
        self._upload()
        if self._lines:
            self._ledger.append(self._lines)
        self._lines = []
        self._pending_bytes = 0

    def _upload(self) -> None:
        self._ledger.put(self._owner, self._documents)
        self._documents = []

    def _queue_document(self, document: bytes) -> str:
        """Queues a document to be stored, and returns its digest."""
        self._documents.append(document)
        self._pending_bytes += len(document)
        if len(document) >= _FLUSH_BYTES // 32:
            self._upload()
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
        self.record(ArtifactCommitted(attempt=self.state.attempt, kind=kind, digest=name, size=len(document)))

    def commit_file(self, kind: ArtifactKind, file: HashedFile, uploaded: bool = False) -> None:
        """Stores a file, unless it is already `uploaded`, and records it as an artifact of the attempt."""
        if not uploaded:
            with file.path.open("rb") as source:
                self._ledger.put_file(self._owner, file.digest, source)
        self.record(ArtifactCommitted(attempt=self.state.attempt, kind=kind, digest=file.digest, size=file.size))

    def record_rows(self, results: RunResults) -> None:
        """Records the rows that are not yet in the stream. A reader gives the same files' rows in the same order."""
        accepted = results.acceptance_event(self.state.attempt)
        done = self.facts.rows
        if self.facts.accepted is None:
            self.record(accepted)
        elif self.facts.accepted != accepted:
            raise UnavailableError("reader_version", "another version of the reader began recording these rows")
        for remark in results.remarks:
            self.host.progress(remark)
        for rows in self._chunks(results, done):
            self.record(MeasurementsProjected(rows=rows))
            if (done + len(rows)) // 20_000 > done // 20_000:
                self.host.progress(f"Signed {done + len(rows):,} of {results.rows.size:,} rows")
            done += len(rows)

    def _chunks(self, results: RunResults, done: int) -> Iterator[list[Row]]:
        """Yields the rows after the first `done`, in groups that each fit one event, and queues their answers."""
        rows: list[Row] = []
        size = 0
        for draft, answer in islice(results.rows, done, None):
            row = draft.model_copy(update={"answer": self._queue_document(salted_answer(answer, new_salt()))})
            length = len(row.model_dump_json().encode()) + 1
            if size + length > _CHUNK_BYTES:
                yield rows
                rows = []
                size = 0
            rows.append(row)
            size += length
        if rows:
            yield rows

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
