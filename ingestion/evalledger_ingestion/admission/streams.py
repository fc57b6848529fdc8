"""Each stream's head and state, kept so that an append never reads the stream itself."""

from collections.abc import Iterable
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.history import History
from evalledger_kernel.events.keyring import KEYS_STREAM, Keyring
from evalledger_kernel.events.lifecycle import RunState
from evalledger_schemas.events import StreamHead

_RUN = "run/"


class StreamRow(NamedTuple):
    seq: int
    hash: str
    state: str | None
    open_for_host: str | None


Snapshot = dict[str, StreamRow]


def load(sql: Sql, team: str, streams: Iterable[str]) -> Snapshot:
    sql.execute(
        """
        SELECT stream, seq, hash, state, open_for_host FROM evalledger.streams
        WHERE team = %s AND stream = ANY(%s)
        """,
        [team, list(streams)],
    )
    return {row.pop("stream"): StreamRow(**row) for row in sql}


def open_runs(sql: Sql, team: str, host: str) -> list[str]:
    sql.execute("SELECT stream FROM evalledger.streams WHERE team = %s AND open_for_host = %s", [team, host])
    return [row["stream"].removeprefix(_RUN) for row in sql]


def history_of(team: str, snapshot: Snapshot) -> History:
    history = History(team, Keyring())
    for stream, row in snapshot.items():
        history.heads[stream] = StreamHead(stream=stream, seq=row.seq, hash=row.hash)
        if row.state and stream == KEYS_STREAM:
            history.keys = Keyring.model_validate_json(row.state)
        elif row.state:
            history.runs[stream.removeprefix(_RUN)] = RunState.model_validate_json(row.state)
    return history


def _row(history: History, head: StreamHead) -> StreamRow:
    if head.stream == KEYS_STREAM:
        return StreamRow(head.seq, head.hash, history.keys.model_dump_json(), None)
    if run := history.runs.get(head.stream.removeprefix(_RUN)):
        return StreamRow(head.seq, head.hash, run.model_dump_json(), None if run.closed else run.host)
    return StreamRow(head.seq, head.hash, None, None)


def save(sql: Sql, history: History, before: Snapshot) -> None:
    rows = {stream: _row(history, head) for stream, head in history.heads.items()}
    sql.executemany(
        """
        INSERT INTO evalledger.streams VALUES (%s, %s, %s, %s, %s, %s)
        ON CONFLICT (team, stream) DO UPDATE
        SET seq = excluded.seq, hash = excluded.hash, state = excluded.state, open_for_host = excluded.open_for_host
        """,
        [(history.team, stream, *row) for stream, row in rows.items() if row != before.get(stream)],
    )
