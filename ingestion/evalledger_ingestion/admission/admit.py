"""Admits a batch whole or not at all.

Every check runs outside the log's lock, against a snapshot of the streams that the batch touches. Under the
lock the snapshot is only compared with the present; if another writer got there first, the checks run again.
Nothing is acknowledged before the commit is durable.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from threading import Lock

from evalledger_ingestion.admission import streams
from evalledger_ingestion.admission.recorder import Recorder
from evalledger_ingestion.content import destruction
from evalledger_ingestion.content.store import ContentStore
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_kernel.content import (
    definition_owner,
    evidence_owner,
    named_content,
    named_evidence,
    run_owner,
)
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import (
    MAX_BATCH_BYTES,
    MAX_BATCH_EVENTS,
    Event,
    check_signature,
    read_admitted,
)
from evalledger_kernel.events.history import History, streams_read_by
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.work import PassState
from evalledger_kernel.gate.replay import check_decision
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.control import RunRequested
from evalledger_schemas.events import ArtifactCommitted, GateDecided, Receipt, WorkflowValidated
from evalledger_schemas.passes import DecisionRequested, PassPlanned

Place = tuple[str, int]

_INSERT_EVENTS = 200


def _place(event: Event) -> Place:
    return event.header.stream, event.header.seq


def check_content(event: Event, sizes: Mapping[str, int]) -> None:
    """`sizes` is of the content that the event's run has."""
    if absent := [digest for digest in named_content(event.body) if digest not in sizes]:
        raise RefusedError("artifact_missing", f"{absent[0]} has not been uploaded for this run")
    if isinstance(body := event.body, ArtifactCommitted) and sizes[body.digest] != body.size:
        raise RefusedError("artifact_missing", f"{body.digest} was uploaded with another size")


@dataclass
class _Batch:
    """`fresh` has the events to append, in order; `known` the positions of those already in the log."""

    snapshot: streams.Snapshot
    history: History
    sizes: Mapping[str, Mapping[str, int]]
    sender: str | None
    fresh: dict[Place, Event] = field(default_factory=dict)
    known: dict[Place, int] = field(default_factory=dict)


class Admission:
    def __init__(self, database: Database, content: ContentStore) -> None:
        self.database = database
        self.content = content
        self._recorder = Recorder(database)
        # Each signature check lets go of the interpreter. Threads that take turns by batch do not fight over it.
        self._authenticating = Lock()

    def snapshot(self, team: str, names: Iterable[str]) -> streams.Snapshot:
        with self.database.reading() as sql:
            return streams.load(sql, team, names)

    def history(self, team: str, names: Iterable[str] = ()) -> History:
        """The team's keys and the named streams, as they stand."""
        return streams.history_of(team, self.snapshot(team, [KEYS_STREAM, *names]))

    def append(
        self, team: str, lines: Sequence[bytes], keys: Keyring | None = None, sender: str | None = None
    ) -> list[Receipt]:
        """One receipt for each line. A line that is already in the log gets its first receipt.

        `keys` saves reading the team's again. They only check signatures: what a key may do is judged afresh.
        With `sender`, only that key's events are taken.
        """
        return self._admit(team, lines, keys or self.history(team).keys, sender)

    def open_log(self, team: str, first_line: bytes) -> list[Receipt]:
        """For the control plane alone: a log's first event vouches for its own key."""
        return self._admit(team, [first_line], Keyring.founded_by(first_line), None)

    def _admit(self, team: str, lines: Sequence[bytes], keys: Keyring, sender: str | None) -> list[Receipt]:
        with self._authenticating:
            events = _authenticate(lines, keys)
        names, sizes = streams_read_by(events), self._sizes(team, events)
        while True:
            snapshot = self.snapshot(team, names)
            batch = _Batch(snapshot, streams.history_of(team, snapshot), sizes, sender)
            if KEYS_STREAM not in snapshot:
                batch.history.keys = keys
            for number, event in enumerate(events, 1):
                try:
                    self._check(batch, event)
                except RefusedError as error:
                    raise error.at(number) from None
            if batch.fresh:
                if (size := self.commit(batch.history, names, snapshot, batch.fresh.values())) is None:
                    continue
                batch.known |= {place: position for position, place in enumerate(batch.fresh, size + 1)}
            return [
                Receipt(stream=event.header.stream, seq=event.header.seq, hash=event.hash, position=position)
                for event, position in ((event, batch.known[_place(event)]) for event in events)
            ]

    def _sizes(self, team: str, events: Sequence[Event]) -> dict[str, dict[str, int]]:
        """By owner."""
        named: dict[str, set[str]] = defaultdict(set)
        for event in events:
            named[run_owner(run := event.header.run or "")].update(named_content(event.body))
            named[evidence_owner(run)].update(named_evidence(event.body))
        return {owner: self.content.sizes(team, owner, list(names)) if names else {} for owner, names in named.items()}

    def position_of(self, team: str, snapshot: streams.Snapshot, event: Event) -> int | None:
        """Where exactly these bytes already stand."""
        stream, seq = _place(event)
        if stream not in snapshot or seq > snapshot[stream].seq:
            return None
        with self.database.reading() as sql:
            entry = log.entry_at(sql, team, stream, seq)
        return entry.position if entry.line == event.line else None

    def _check(self, batch: _Batch, event: Event) -> None:
        place = _place(event)
        if (earlier := batch.fresh.get(place)) and earlier.line == event.line:
            return
        if position := self.position_of(batch.history.team, batch.snapshot, event):
            batch.known[place] = position
            return
        if batch.sender not in (None, event.header.signer):
            raise RefusedError("wrong_host", f"the event is signed by {event.header.signer}, not by its sender")
        batch.history.apply(event)
        check_content(event, batch.sizes[run_owner(run := event.header.run or "")])
        if absent := [name for name in named_evidence(event.body) if name not in batch.sizes[evidence_owner(run)]]:
            raise RefusedError("artifact_missing", f"{absent[0]} has not been uploaded as this run's evidence")
        match event.body:
            case (WorkflowValidated() as opening) | RunRequested(opening=opening):
                self._workflow_of(event).check_opening(opening)
            case PassPlanned() if not (state := batch.history.state(place[0], PassState)) or not state.requested:
                self._workflow_of(event).check_plan(event.body)
            case DecisionRequested(policy=policy):
                self._definition(event, policy)
            case GateDecided():
                policy_of, events_of = partial(self._definition, event), partial(self._events_of, batch)
                check_decision(batch.history, event, self._workflow_of(event), policy_of, events_of)
        batch.fresh[place] = event

    def _definition(self, event: Event, name: str | None) -> bytes:
        assert name
        if not self.content.sizes(team := event.header.team, definition_owner(name), [name]):
            raise RefusedError("artifact_missing", f"the workflow version or policy {name} has not been uploaded")
        return self.content.read(team, definition_owner(name), name)

    def _workflow_of(self, event: Event) -> PinnedWorkflow:
        return PinnedWorkflow.read(self._definition(event, event.header.workflow))

    def _events_of(self, batch: _Batch, stream: str) -> Iterator[Event]:
        """A stream that the batch does not touch is a closed pass, which cannot grow."""
        lines = log.stream_lines(self.database, batch.history.team, stream)
        fresh = [event for event in batch.fresh.values() if event.header.stream == stream]
        stored = batch.snapshot[stream].seq if stream in batch.snapshot else 0 if fresh else None
        yield from map(read_admitted, islice(lines, stored))
        yield from fresh

    def commit(
        self, history: History, names: set[str], snapshot: streams.Snapshot, checked: Iterable[Event]
    ) -> int | None:
        """Gives the log's size before these events, or None if the snapshot that they were checked against is old."""
        team, events = history.team, iter(checked)
        with self.database.transaction() as sql:
            before = size = log.lock(sql, team)
            if streams.load(sql, team, names) != snapshot:
                return None
            streams.save(sql, team, history, snapshot)
            while part := list(islice(events, _INSERT_EVENTS)):
                self._recorder.insert(sql, team, size, part)
                size += len(part)
                for event in part:
                    if event.header.stream.startswith("control/"):
                        destruction.ordered_by(sql, event)
        return before


def _authenticate(lines: Sequence[bytes], keys: Keyring) -> list[Event]:
    """All the signatures and then all the reading, which is quicker than by turns. Refuses at the first bad line."""
    room = MAX_BATCH_BYTES
    for number, line in enumerate(lines, 1):
        if (room := room - len(line) - 1) < 0 or number > MAX_BATCH_EVENTS:
            raise RefusedError(
                "too_large",
                f"a batch may have {MAX_BATCH_EVENTS:,} events and {MAX_BATCH_BYTES:,} bytes",
                number,
            )
    readers, refusal = [], None
    try:
        for line in lines:
            readers.append(check_signature(line, keys.find))
    except RefusedError as error:
        refusal = error
    events: list[Event] = []
    try:
        for read in readers:
            events.append(read())
    except RefusedError as error:
        refusal = error
    if refusal:
        raise refusal.at(len(events) + 1)
    return events
