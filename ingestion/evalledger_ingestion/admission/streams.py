"""Stores each stream's head and state, so that an append never has to read the stream itself."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from evalledger_ingestion.store import log
from evalledger_ingestion.store.database import Database, Sql, lock_until_commit
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import RUNS, RunState, run_stream
from evalledger_kernel.events.work import WorkState
from evalledger_kernel.history.team_history import History, read_state, streams_read_by
from evalledger_schemas.events import StreamHead

_REBUILD_EVENTS = 500


class StreamRow(NamedTuple):
    """A stream's last sequence number and hash, and the kernel's state after that event, as JSON.

    A requested run or grading pass has a state before its stream has an event; `seq` is then 0, and its host is blank.
    """

    seq: int
    hash: str
    state: str | None
    open_for_host: str | None = None
    requested_at: str | None = None


Snapshot = dict[str, StreamRow]


def load(sql: Sql, team: str, streams: Iterable[str]) -> Snapshot:
    """Reads the rows of those of the named streams that exist."""
    sql.execute(
        """
        SELECT found.* FROM unnest(%b::text[]) AS name, LATERAL (
            SELECT stream, seq, hash, state, open_for_host, requested_at FROM evalledger.streams
            WHERE team = %s AND stream = name LIMIT 1
        ) AS found
        """,
        [list(set(streams)), team],
        prepare=True,
    )
    return {row.pop("stream"): StreamRow(**row) for row in sql}


@lru_cache(maxsize=256)
def keyring_of(state: str) -> Keyring:
    """Parses the stored state of a team's keys, with a cache."""
    return Keyring.model_validate_json(state)


def history_of(team: str, snapshot: Snapshot) -> History:
    """Builds the kernel's `History` from stored rows."""
    history = History(team, Keyring())
    for stream, row in snapshot.items():
        if row.seq:
            history.heads[stream] = StreamHead(stream=stream, seq=row.seq, hash=row.hash)
        if row.state and stream == KEYS_STREAM:
            history.keys = keyring_of(row.state)
        elif row.state and stream.startswith(RUNS):
            history.runs[stream.removeprefix(RUNS)] = RunState.model_validate_json(row.state)
        elif row.state:
            history.states[stream] = read_state(stream, row.state)
    return history


def row_of(history: History, stream: str) -> StreamRow:
    head = history.heads.get(stream)
    seq, last = (head.seq, head.hash) if head else (0, "")
    if run := history.runs.get(stream.removeprefix(RUNS)):
        return StreamRow(seq, last, run.model_dump_json(), None if run.closed else run.host or "", run.requested_at)
    state = history.keys if stream == KEYS_STREAM else history.states.get(stream)
    if isinstance(state, WorkState) and state.requested:
        return StreamRow(
            seq, last, state.model_dump_json(), None if state.closed else state.host or "", state.started_at
        )
    return StreamRow(seq, last, state.model_dump_json() if state else None)


def changes(history: History, before: Snapshot) -> Snapshot:
    """Returns the rows in which the history differs from `before`."""
    keys = before.get(KEYS_STREAM)
    names = {*history.heads, *history.states, *map(run_stream, history.runs)}
    if keys and history.heads[KEYS_STREAM].seq == keys.seq:  # Serialising many keys costs more than the append.
        names.remove(KEYS_STREAM)
    rows = {name: row_of(history, name) for name in names}
    return {name: row for name, row in rows.items() if row != before.get(name)}


def _save(sql: Sql, team: str, history: History, before: Snapshot) -> None:
    changed = [(stream, *row) for stream, row in changes(history, before).items()]
    sql.execute(
        """
        INSERT INTO evalledger.streams
        SELECT %s, * FROM unnest(%b::text[], %b::bigint[], %b::text[], %b::text[], %b::text[], %b::text[])
        ON CONFLICT (team, stream) DO UPDATE
        SET seq = excluded.seq, hash = excluded.hash, state = excluded.state,
            open_for_host = excluded.open_for_host, touched_at = now()
        """,
        [team, *map(list, zip(*changed, strict=True))],
        prepare=True,
    )


def _replay(sql: Sql, team: str, draft: str, reached: int, size: int) -> int:
    """Applies the team's log, from `reached` to `size`, to the rows kept under the team name `draft`."""
    while reached < size:
        events = [event for _, event in log.events_after(sql, team, reached, min(_REBUILD_EVENTS, size - reached))]
        before = load(sql, draft, streams_read_by(events))
        history = history_of(team, before)
        if not reached:
            history.keys = Keyring.founded_by(events[0].line)
        for event in events:
            history.apply(event)
        _save(sql, draft, history, before)
        reached += len(events)
    return reached


def rebuild(database: Database, team: str) -> None:
    """Makes the team's rows again from its log.

    They are written under another team name, so appends wait only for the final swap.
    """
    draft = f"{team}/draft"
    with database.transaction() as sql:
        lock_until_commit(sql, f"streams/{draft}")
        sql.execute("DELETE FROM evalledger.streams WHERE team = %s", [draft])
        reached = _replay(sql, team, draft, 0, log.size(sql, team))
        _replay(sql, team, draft, reached, log.lock(sql, team))
        sql.execute("DELETE FROM evalledger.streams WHERE team = %s", [team])
        sql.execute("UPDATE evalledger.streams SET team = %s WHERE team = %s", [team, draft])
