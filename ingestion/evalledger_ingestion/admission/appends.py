"""Writes checked events to the log, together with the streams' new heads and states.

A team's appends that arrive during one commit share the next (group commit). The thread at the front of the queue
writes for those behind it, and then wakes the next. So a lone append waits for nobody. Appends that depend on each
other never share a commit. If a group fails, each of its appends is written alone, so that one that is stale or faulty
can neither starve the others nor give them its error.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import to_json

from evalledger_ingestion.admission.streams import StreamRow
from evalledger_ingestion.store.database import Database, Sql
from evalledger_ingestion.store.log import originator
from evalledger_kernel.events.envelope import Event
from evalledger_schemas.api import MAX_BATCH_EVENTS
from evalledger_schemas.errors import UnavailableError

Rows = Mapping[str, StreamRow | None]


class Append(NamedTuple):
    """Checked events, with what must still hold when they are written.

    `seen` has the streams as the events were checked against them, and `changed` as the events leave them. `assumed`
    has the owners and digests of content that the events name and that nobody has looked up yet.
    """

    seen: Rows
    changed: Rows
    events: Sequence[Event]
    assumed: Sequence[tuple[str, str]] = ()


def _as_json(rows: Rows) -> str:
    return to_json([{"stream": name, **(row._asdict() if row else {})} for name, row in rows.items()]).decode()


def insert(database: Database, sql: Sql, team: str, append: Append) -> int | None:
    """Writes the append and returns the log's size before it.

    If a stream has changed, or assumed content is missing, it writes nothing and returns None.
    """
    events = [
        (originator(team, event.header.stream), event.header.seq, event.header.type, event.line)
        for event in append.events
    ]
    reservation = {
        "team": team,
        "seen": _as_json(append.seen),
        "changed": _as_json(append.changed),
        "owners": " ".join([owner for owner, _ in append.assumed]),
        "digests": " ".join([digest for _, digest in append.assumed]),
    }
    return database.events.append(sql.connection, events, reservation)


@dataclass(eq=False)
class _Waiter:
    """A queued append and, once it is written, its result."""

    append: Append
    woken: threading.Event = field(default_factory=threading.Event)
    is_done: bool = False
    is_alone: bool = False
    size_before: int | None = None
    error: Exception | None = None


def _merge_group(waiters: Sequence[_Waiter]) -> tuple[list[_Waiter], Append]:
    """Merges the first waiter with the others that can share its commit.

    Those saw the same streams, and touch none that an earlier member of the group changes.
    """
    if waiters[0].is_alone:
        return [waiters[0]], waiters[0].append
    seen: dict[str, StreamRow | None] = {}
    changed: dict[str, StreamRow | None] = {}
    group: list[_Waiter] = []
    events: list[Event] = []
    assumed: list[tuple[str, str]] = []
    for waiter in waiters:
        own = waiter.append
        is_alike = not waiter.is_alone and all(seen.get(name, row) == row for name, row in own.seen.items())
        if is_alike and changed.keys().isdisjoint([*own.seen, *own.changed]) and len(events) < MAX_BATCH_EVENTS:
            seen |= own.seen
            changed |= own.changed
            events += own.events
            assumed += own.assumed
            group.append(waiter)
    return group, Append(seen, changed, events, assumed)


class GroupCommitter:
    """Queues each team's appends, and writes those that are waiting in one commit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._queues: dict[str, list[_Waiter]] = defaultdict(list)

    def insert(self, team: str, append: Append) -> int | None:
        """Commits the append, and returns the log's size before it, or None if it is stale."""
        own = _Waiter(append)
        with self._lock:
            queue = self._queues[team]
            queue.append(own)
            is_first = len(queue) == 1
        try:
            if not is_first:
                own.woken.wait()
            while not own.is_done:
                self._write(team, queue)
        finally:
            with self._lock:
                queue[:] = [one for one in queue if not (one is own or one.is_done)]
                if queue:  # It may already be writing, which does no harm.
                    queue[0].woken.set()
        if own.error:
            raise own.error
        return own.size_before

    def _write(self, team: str, queue: list[_Waiter]) -> None:
        """Writes one group from the front of the queue, and wakes its members."""
        with self._lock:
            group, append = _merge_group(queue)
        size_before = None
        failure = None
        try:
            with self._database.autocommit() as sql:  # One statement is its own transaction.
                size_before = insert(self._database, sql, team, append)
        except Exception as error:
            failure = error
        with self._lock:
            if size_before is None and len(group) > 1 and not isinstance(failure, UnavailableError):
                for waiter in group:
                    waiter.is_alone = True
                return
            for waiter in group:
                waiter.size_before = size_before
                waiter.error = failure
                waiter.is_done = True
                size_before = None if size_before is None else size_before + len(waiter.append.events)
                waiter.woken.set()
