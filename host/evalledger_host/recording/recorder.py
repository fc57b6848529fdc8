"""Signs one run's stream. Content always reaches the ledger before the events that name it."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evalledger_host.files import HashedFile
from evalledger_host.ledger import Ledger
from evalledger_host.results.collect import Results
from evalledger_host.results.measure import salted
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.events.envelope import MAX_LINE_BYTES, Author
from evalledger_kernel.events.history import run_stream
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.gate.replay import Replay
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.base import HostScope
from evalledger_schemas.events import (
    ArtifactCommitted,
    ArtifactKind,
    Body,
    MeasurementsProjected,
    WorkflowCompleted,
)
from evalledger_schemas.rows import Row

# What is left of a line after base64, the envelope and the event's header.
_CHUNK_BYTES = MAX_LINE_BYTES * 3 // 4 - 1_200
_FLUSH_BYTES = 2 << 20
_FLUSH_EVENTS = 500


@dataclass(frozen=True)
class Host:
    """Who signs, and where a person is told what is going on."""

    signer: Signer
    team: str
    scope: HostScope
    clock: Callable[[], str]
    progress: Callable[[str], None]


def new_run_id() -> str:
    return secrets.token_hex(16)


def new_salt() -> str:
    return secrets.token_hex(16)


class Recorder:
    def __init__(self, host: Host, ledger: Ledger, run: str, workflow: PinnedWorkflow) -> None:
        self.host = host
        self._ledger = ledger
        self._workflow = workflow
        self._owner = run_owner(run)
        self._author = Author(host.signer, host.team, run_stream(run), run, workflow.digest)
        self._replay = Replay(workflow)
        self._lines: list[bytes] = []
        self._documents: list[bytes] = []
        self._pending_bytes = 0

    def open(self, name: str, subject_name: str | None = None, import_key: str | None = None) -> None:
        self._ledger.put(definition_owner(self._workflow.digest), [self._workflow.data])
        self.record(self._workflow.opening(name, subject_name, import_key))

    def record(self, body: Body) -> None:
        event = self._author.sign(body, self._replay.head, self.host.clock())
        self._replay.follow(event)
        self._lines.append(event.line)
        self._pending_bytes += len(event.line)
        if self._pending_bytes >= _FLUSH_BYTES or len(self._lines) >= _FLUSH_EVENTS:
            self.flush()

    def flush(self) -> None:
        self._upload()
        self._ledger.append(self._lines)
        self._lines, self._pending_bytes = [], 0

    def _upload(self) -> None:
        self._ledger.put(self._owner, self._documents)
        self._documents = []

    def _keep(self, document: bytes) -> str:
        self._documents.append(document)
        self._pending_bytes += len(document)
        if len(document) >= _FLUSH_BYTES // 32:
            self._upload()
        return digest(document)

    def commit_document(self, attempt: int, kind: ArtifactKind, document: bytes) -> None:
        self.record(ArtifactCommitted(attempt=attempt, kind=kind, digest=self._keep(document), size=len(document)))

    def commit_file(self, attempt: int, kind: ArtifactKind, file: HashedFile) -> None:
        with file.path.open("rb") as source:
            self._ledger.put_file(self._owner, file.digest, source)
        self.record(ArtifactCommitted(attempt=attempt, kind=kind, digest=file.digest, size=file.size))

    def accept(self, attempt: int, results: Results) -> None:
        self.record(results.accepted(attempt))
        done = 0
        for rows in self._chunks(results):
            self.record(MeasurementsProjected(rows=rows))
            if (done + len(rows)) // 20_000 > done // 20_000:
                self.host.progress(f"Signed {done + len(rows):,} of {results.rows.size:,} rows")
            done += len(rows)

    def _chunks(self, results: Results) -> Iterator[list[Row]]:
        rows: list[Row] = []
        size = 0
        for draft, answer in results.rows:
            row = draft.model_copy(update={"answer": self._keep(salted(answer, new_salt()))})
            length = len(row.model_dump_json().encode()) + 1
            if size + length > _CHUNK_BYTES:
                yield rows
                rows, size = [], 0
            rows.append(row)
            size += length
        if rows:
            yield rows

    def decide_and_seal(self) -> RunFacts:
        self.record(self._replay.decision())
        self.record(WorkflowCompleted())
        self.flush()
        assert self._replay.facts
        return self._replay.facts
