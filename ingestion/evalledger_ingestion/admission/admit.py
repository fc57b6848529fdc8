"""Admits a batch whole or not at all.

Every check runs outside the log's lock, against a snapshot of the streams that the batch touches. Under the
lock the snapshot is only compared with the present; if another writer got there first, the checks run again.
Nothing is acknowledged before the commit is durable.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from evalledger_ingestion.admission import streams
from evalledger_ingestion.admission.recorder import Recorder
from evalledger_ingestion.content.store import ContentStore
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_kernel.content import definition_owner, named_content, run_owner
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import (
    MAX_BATCH_BYTES,
    MAX_BATCH_EVENTS,
    Event,
    authenticate,
    read_admitted,
)
from evalledger_kernel.events.history import History, run_stream
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.gate.replay import Replay
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import ArtifactCommitted, GateDecided, Receipt, WorkflowValidated

Place = tuple[str, int]


def _place(event: Event) -> Place:
    return event.header.stream, event.header.seq


@dataclass
class _Batch:
    """`fresh` has the events to append, in order; `known` the positions of those already in the log."""

    snapshot: streams.Snapshot
    history: History
    fresh: dict[Place, Event] = field(default_factory=dict)
    known: dict[Place, int] = field(default_factory=dict)


class Admission:
    def __init__(self, database: Database, content: ContentStore) -> None:
        self._database = database
        self._content = content
        self._recorder = Recorder(database)

    def history(self, team: str, names: Sequence[str] = ()) -> History:
        """The team's keys and the named streams, as they stand."""
        with self._database.transaction() as sql:
            return streams.history_of(team, streams.load(sql, team, [KEYS_STREAM, *names]))

    def append(self, team: str, lines: Sequence[bytes]) -> list[Receipt]:
        """One receipt for each line. A line that is already in the log gets its first receipt."""
        return self._admit(team, lines, self.history(team).keys)

    def open_log(self, team: str, first_line: bytes) -> list[Receipt]:
        """For the control plane alone: a log's first event vouches for its own key."""
        return self._admit(team, [first_line], Keyring.founded_by(first_line))

    def _admit(self, team: str, lines: Sequence[bytes], keys: Keyring) -> list[Receipt]:
        events = _authenticate(lines, keys)
        names = {KEYS_STREAM} | {event.header.stream for event in events}
        names |= {run_stream(event.header.run) for event in events if event.header.run}
        while True:
            with self._database.transaction() as sql:
                snapshot = streams.load(sql, team, names)
            batch = _Batch(snapshot, streams.history_of(team, snapshot))
            if KEYS_STREAM not in snapshot:
                batch.history.keys = keys
            for number, event in enumerate(events, 1):
                try:
                    self._check(batch, event)
                except RefusedError as error:
                    raise error.at(number) from None
            if not batch.fresh or self._commit(batch, names):
                return [Receipt(**dict(event.head), position=batch.known[_place(event)]) for event in events]

    def _check(self, batch: _Batch, event: Event) -> None:
        team, (stream, seq) = batch.history.team, _place(event)
        if (earlier := batch.fresh.get((stream, seq))) and earlier.line == event.line:
            return
        if stream in batch.snapshot and seq <= batch.snapshot[stream].seq:
            with self._database.transaction() as sql:
                entry = log.entry_at(sql, team, stream, seq)
            if entry.line == event.line:
                batch.known[stream, seq] = entry.position
                return
        batch.history.apply(event)
        self._check_content(event)
        if isinstance(event.body, WorkflowValidated):
            self._workflow_of(event).check_opening(event.body)
        elif isinstance(event.body, GateDecided):
            self._check_decision(batch, event)
        batch.fresh[stream, seq] = event

    def _check_content(self, event: Event) -> None:
        if not (digests := named_content(event.body)):
            return
        assert event.header.run
        sizes = self._content.sizes(event.header.team, run_owner(event.header.run), digests)
        if absent := [digest for digest in digests if digest not in sizes]:
            raise RefusedError("artifact_missing", f"{absent[0]} has not been uploaded for this run")
        if isinstance(body := event.body, ArtifactCommitted) and sizes[body.digest] != body.size:
            raise RefusedError("artifact_missing", f"{body.digest} was uploaded with another size")

    def _workflow_of(self, event: Event) -> PinnedWorkflow:
        team, workflow = event.header.team, event.header.workflow
        assert workflow
        if not self._content.sizes(team, definition_owner(workflow), [workflow]):
            raise RefusedError("artifact_missing", f"workflow version {workflow} has not been uploaded")
        return PinnedWorkflow.read(self._content.read(team, definition_owner(workflow), workflow))

    def _check_decision(self, batch: _Batch, decided: Event) -> None:
        stream = decided.header.stream
        replay = Replay(self._workflow_of(decided))
        stored = batch.snapshot[stream].seq if stream in batch.snapshot else 0
        for line in islice(log.stream_lines(self._database, decided.header.team, stream), stored):
            replay.follow(read_admitted(line))
        for event in (*batch.fresh.values(), decided):
            if event.header.stream == stream:
                replay.follow(event)

    def _commit(self, batch: _Batch, names: set[str]) -> bool:
        team = batch.history.team
        with self._database.transaction() as sql:
            size = self._recorder.lock_log(sql, team)
            if streams.load(sql, team, names) != batch.snapshot:
                return False
            streams.save(sql, batch.history, batch.snapshot)
            self._recorder.insert(sql, team, size, list(batch.fresh.values()))
        batch.known |= {place: position for position, place in enumerate(batch.fresh, size + 1)}
        return True


def _authenticate(lines: Sequence[bytes], keys: Keyring) -> list[Event]:
    room = MAX_BATCH_BYTES
    for number, line in enumerate(lines, 1):
        if (room := room - len(line) - 1) < 0 or number > MAX_BATCH_EVENTS:
            raise RefusedError(
                "too_large",
                f"a batch may have {MAX_BATCH_EVENTS:,} events and {MAX_BATCH_BYTES:,} bytes",
                number,
            )
    events = []
    for number, line in enumerate(lines, 1):
        try:
            events.append(authenticate(line, keys.find))
        except RefusedError as error:
            raise error.at(number) from None
    return events
