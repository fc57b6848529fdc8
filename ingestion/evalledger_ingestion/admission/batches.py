"""Checks a batch of signed events, and appends all of it to the log or none of it.

Every check runs outside the log's lock, against a snapshot of the streams that the batch touches. Under the lock the
snapshot is only compared with the present; if another writer got there first, the checks run again. Nothing is
acknowledged before the commit is durable.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from threading import Lock

from evalledger_ingestion.admission import appends, streams
from evalledger_ingestion.admission.appends import Append
from evalledger_ingestion.content import destruction
from evalledger_ingestion.content.store import ContentStore
from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database
from evalledger_ingestion.store.retries import retry_while_none
from evalledger_kernel.commands.uploads import check_content, check_evidence
from evalledger_kernel.content import (
    definition_owner,
    evidence_owner,
    named_content,
    named_evidence,
    run_owner,
)
from evalledger_kernel.events.clocks import check_not_postdated
from evalledger_kernel.events.envelope import Event, authenticate, read_admitted
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring, check_active
from evalledger_kernel.events.work import PassState
from evalledger_kernel.gate.quarantine import check_not_backdated
from evalledger_kernel.history.team_history import History, streams_read_by
from evalledger_kernel.replay import check_decision, check_new_decision
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import MAX_BATCH_BYTES, MAX_BATCH_EVENTS
from evalledger_schemas.base import time_text
from evalledger_schemas.control import RunRequested
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import (
    GateDecided,
    Receipt,
    WorkflowValidated,
)
from evalledger_schemas.passes import DecisionRequested, PassPlanned

# A stream's name, and a sequence number in it.
EventKey = tuple[str, int]

_INSERT_EVENTS = 250


def _now() -> str:
    return time_text(datetime.now(UTC))


def _key(event: Event) -> EventKey:
    return event.header.stream, event.header.seq


def _content_by_owner(events: Sequence[Event]) -> dict[str, set[str]]:
    """Returns the digests of the content that the events name, by owner."""
    named: dict[str, set[str]] = defaultdict(set)
    for event in events:
        run = event.header.run or ""
        named[run_owner(run)].update(named_content(event.body))
        named[evidence_owner(run)].update(named_evidence(event.body))
    return named


@dataclass
class _Batch:
    """The working state of one attempt to admit a batch.

    `fresh` has the events to append, in order, and `known` the positions of those already in the log.
    """

    snapshot: streams.Snapshot
    history: History
    sizes: Mapping[str, Mapping[str, int]]
    sender: str | None
    fresh: dict[EventKey, Event] = field(default_factory=dict)
    known: dict[EventKey, int] = field(default_factory=dict)


class Admission:
    """Authenticates events, checks them against their streams' rules, and commits them."""

    def __init__(self, database: Database, content: ContentStore, clock: Callable[[], str] = _now) -> None:
        self.clock = clock
        self.database = database
        self.content = content
        self._turns: dict[str, Lock] = {}

    def snapshot(self, team: str, names: Iterable[str]) -> streams.Snapshot:
        """Reads the stored heads and states of the named streams."""
        with self.database.autocommit() as sql:
            return streams.load(sql, team, names)

    def history(self, team: str, names: Iterable[str] = ()) -> History:
        """Returns the present state of the team's keys and of the named streams."""
        return streams.history_of(team, self.snapshot(team, [KEYS_STREAM, *names]))

    def append(self, team: str, lines: Sequence[bytes], sender: str | None = None) -> list[Receipt]:
        """Admits signed lines as one batch, and returns a receipt for each. A line already in the log gets its first.

        With `sender`, only that key's events are taken.
        """
        keys = self.history(team).keys
        _check_sender(team, keys, sender)
        return self._admit(team, _authenticate(lines, keys), sender)

    def open_log(self, team: str, first_line: bytes) -> list[Receipt]:
        """Starts a team's log with an event that is signed by the key that it introduces.

        Only the control plane may call this.
        """
        founding = Keyring.founded_by(first_line)
        return self._admit(team, _authenticate([first_line], founding), None, founding)

    def _admit(
        self, team: str, events: Sequence[Event], sender: str | None, founding: Keyring | None = None
    ) -> list[Receipt]:
        names = streams_read_by(events)
        named = _content_by_owner(events)
        sizes = {owner: self.content.sizes(team, owner, list(own)) if own else {} for owner, own in named.items()}

        def attempt() -> list[Receipt] | None:
            snapshot = self.snapshot(team, names)
            batch = _Batch(snapshot, streams.history_of(team, snapshot), sizes, sender)
            if founding and KEYS_STREAM not in snapshot:
                batch.history.keys = founding
            return self._check_and_commit(batch, names, events)

        return retry_while_none(attempt)

    def _check_and_commit(self, batch: _Batch, names: set[str], events: Sequence[Event]) -> list[Receipt] | None:
        """Checks the events and commits the new ones. Returns None if the batch's snapshot turns out to be stale."""
        _check_sender(batch.history.team, batch.history.keys, batch.sender)
        for number, event in enumerate(events, 1):
            try:
                self._check(batch, event)
            except RefusedError as error:
                raise error.at(number) from None
        if batch.fresh:
            size = self.commit(batch.history, names, batch.snapshot, batch.fresh.values())
            if size is None:
                return None
            batch.known |= {key: position for position, key in enumerate(batch.fresh, size + 1)}
        return [
            Receipt(stream=event.header.stream, seq=event.header.seq, hash=event.hash, position=position)
            for event, position in ((event, batch.known[_key(event)]) for event in events)
        ]

    def position_of(self, team: str, snapshot: streams.Snapshot, event: Event) -> int | None:
        """Returns the event's position if the log already has exactly these bytes."""
        stream, seq = _key(event)
        if stream not in snapshot or seq > snapshot[stream].seq:
            return None
        with self.database.autocommit() as sql:
            entry = log.entry_at(sql, team, stream, seq)
        return entry.position if entry.line == event.line else None

    def _check(self, batch: _Batch, event: Event) -> None:
        """Checks one event and adds it to the batch, as new or as already in the log."""
        key = _key(event)
        if (earlier := batch.fresh.get(key)) and earlier.line == event.line:
            return
        if position := self.position_of(batch.history.team, batch.snapshot, event):
            batch.known[key] = position
            return
        if batch.sender not in (None, event.header.signer):
            raise RefusedError("wrong_host", f"the event is signed by {event.header.signer}, not by its sender")
        batch.history.apply(event)
        check_not_postdated(event, self.clock())
        run = event.header.run or ""
        check_content(event.body, batch.sizes[run_owner(run)])
        check_evidence(event.body, batch.sizes[evidence_owner(run)])
        match event.body:
            case (WorkflowValidated() as opening) | RunRequested(opening=opening):
                self._workflow_of(event).check_opening(opening)
            case PassPlanned():
                state = batch.history.state(event.header.stream, PassState)
                if not (state and state.requested):
                    self._workflow_of(event).check_plan(event.body)
            case DecisionRequested(policy=policy):
                self._definition(event, policy)
            case GateDecided():
                check_new_decision(event.body)
                check_not_backdated(event.body.quarantine, self.clock())
                policy_of = partial(self._definition, event)
                events_of = partial(self._events_of, batch)
                check_decision(batch.history, event, self._workflow_of(event), policy_of, events_of)
        batch.fresh[key] = event

    def _definition(self, event: Event, name: str | None) -> bytes:
        """Reads the uploaded workflow version or policy with the digest `name`."""
        assert name
        team = event.header.team
        if not self.content.sizes(team, definition_owner(name), [name]):
            raise RefusedError("artifact_missing", f"the workflow version or policy {name} has not been uploaded")
        return self.content.read(team, definition_owner(name), name)

    def _workflow_of(self, event: Event) -> PinnedWorkflow:
        return PinnedWorkflow.read(self._definition(event, event.header.workflow))

    def _events_of(self, batch: _Batch, stream: str) -> Iterator[Event]:
        """Yields a stream's stored events up to the snapshot, and then the batch's new ones.

        A stream that the batch does not touch is a closed grading pass, which cannot grow, so all of it is read.
        """
        lines = log.stream_lines(self.database, batch.history.team, stream)
        fresh = [event for event in batch.fresh.values() if event.header.stream == stream]
        stored = 0 if fresh else None
        if stream in batch.snapshot:
            stored = batch.snapshot[stream].seq
        yield from map(read_admitted, islice(lines, stored))
        yield from fresh

    def commit(
        self, history: History, names: set[str], snapshot: streams.Snapshot, checked: Iterable[Event]
    ) -> int | None:
        """Writes checked events, and returns the log's size before them.

        It returns None, and writes nothing, if the snapshot that they were checked against is stale.
        """
        team = history.team
        events = iter(checked)
        seen = {name: snapshot.get(name) for name in names}
        part = list(islice(events, _INSERT_EVENTS))
        append = Append(seen, streams.changes(history, snapshot), part)
        if len(part) < _INSERT_EVENTS and not any(map(_is_control, part)):
            return self._write_in_one_statement(team, append)
        return self._write_in_transaction(team, append, events)

    def _write_in_one_statement(self, team: str, append: Append) -> int | None:
        """Writes a short batch, which holds the log's lock for no round trip.

        A team's batches take turns, so that those behind a long write cannot use up the connections of other teams.
        """
        with self._turns.setdefault(team, Lock()), self.database.autocommit() as sql:
            return appends.insert(self.database, sql, team, append)

    def _write_in_transaction(self, team: str, append: Append, more: Iterator[Event]) -> int | None:
        """Writes a long batch in parts, or one with control events, together with the erasures that it orders."""
        with self.database.transaction() as sql:
            size_before = appends.insert(self.database, sql, team, append)
            if size_before is None:
                return None
            part = append.events
            while part:
                for event in filter(_is_control, part):
                    destruction.apply_erasure(sql, event)
                part = list(islice(more, _INSERT_EVENTS))
                if part:
                    appends.insert(self.database, sql, team, Append({}, {}, part))
        return size_before


def _authenticate(lines: Sequence[bytes], keys: Keyring) -> list[Event]:
    """Parses the lines and checks their signatures. It refuses at the first bad line."""
    _check_size(lines)
    events: list[Event] = []
    for number, line in enumerate(lines, 1):
        try:
            events.append(authenticate(line, keys.find))
        except RefusedError as error:
            raise error.at(number) from None
    return events


def _check_sender(team: str, keys: Keyring, sender: str | None) -> None:
    if sender is not None:
        check_active(sender, keys.enrolled(sender, team).status)


def _is_control(event: Event) -> bool:
    return event.header.stream.startswith("control/")


def _check_size(lines: Sequence[bytes]) -> None:
    room = MAX_BATCH_BYTES
    for number, line in enumerate(lines, 1):
        room -= len(line) + 1
        if room < 0 or number > MAX_BATCH_EVENTS:
            raise RefusedError(
                "too_large",
                f"a batch may have {MAX_BATCH_EVENTS:,} events and {MAX_BATCH_BYTES:,} bytes",
                number,
            )
