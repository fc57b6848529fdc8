"""Projects the state of each grading pass and each later decision, and finds and lists them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from evalledger_ingestion.store.database import Sql
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import WorkState, evolve, id_of, work_stream
from evalledger_kernel.history.team_history import read_state
from evalledger_schemas.errors import BadInputError

TABLE = """
    CREATE TABLE evalledger.view_work (
        team text NOT NULL,
        stream text COLLATE "C" NOT NULL,
        run text NOT NULL,
        opened_at bigint NOT NULL,
        state text NOT NULL,
        PRIMARY KEY (team, stream)
    );
    CREATE INDEX ON evalledger.view_work (team, run, opened_at);
"""


class WorkEntry(NamedTuple):
    """A grading pass or a later decision: its stream, the position of its first event, and its state."""

    stream: str
    opened_at: int
    state: WorkState

    @property
    def id(self) -> str:
        return id_of(self.stream)


def _read_entries(sql: Sql) -> list[WorkEntry]:
    found = ((row["stream"], row["opened_at"], read_state(row["stream"], row["state"])) for row in sql)
    return [WorkEntry(stream, opened_at, state) for stream, opened_at, state in found if isinstance(state, WorkState)]


def apply(sql: Sql, team: str, events: Sequence[tuple[int, Event]]) -> list[WorkEntry]:
    """Updates the grading passes and decisions that the events touch, and returns them."""
    own = [(stream, position, event) for position, event in events if (stream := work_stream(event.header.stream))]
    if not own:
        return []
    streams = list({stream for stream, _, _ in own})
    sql.execute("SELECT * FROM evalledger.view_work WHERE team = %s AND stream = ANY(%s)", [team, streams])
    touched = {one.stream: one for one in _read_entries(sql)}
    for stream, position, event in own:
        _, opened_at, before = touched.get(stream) or (stream, position, None)
        touched[stream] = WorkEntry(stream, opened_at, evolve(before, event))
    sql.executemany(
        """
        INSERT INTO evalledger.view_work VALUES (%s, %s, %s, %s, %s)
        ON CONFLICT (team, stream) DO UPDATE SET state = excluded.state
        """,
        [(team, one.stream, one.state.run, one.opened_at, one.state.model_dump_json()) for one in touched.values()],
    )
    return list(touched.values())


def of_run(
    sql: Sql, team: str, run: str, kind: str, before: int | None = None, limit: int | None = None
) -> list[WorkEntry]:
    """Lists a run's grading passes or its decisions, newest first. `kind` is how their streams' names start."""
    sql.execute(
        """
        SELECT * FROM evalledger.view_work WHERE team = %s AND run = %s AND starts_with(stream, %s) AND opened_at < %s
        ORDER BY opened_at DESC LIMIT %s
        """,
        [team, run, kind, 2**63 - 1 if before is None else before, limit],
    )
    return _read_entries(sql)


def find(sql: Sql, team: str, kind: str, reference: str) -> WorkEntry:
    """Finds a grading pass or a decision by its id, or a unique prefix of that."""
    found = []
    noun = kind.rstrip("/")
    wanted = reference.lower()
    if re.fullmatch("[0-9a-f]{1,32}", wanted):
        sql.execute(
            "SELECT * FROM evalledger.view_work WHERE team = %s AND stream >= %s AND stream < %s LIMIT 2",
            [team, kind + wanted, f"{kind}{wanted}g"],
        )
        found = _read_entries(sql)
    if not found:
        raise BadInputError(
            f"{noun}_not_found", f"no {noun} matches {reference!r}; `evalledger show RUN` lists those of a run"
        )
    if len(found) > 1:
        raise BadInputError(f"{noun}_ambiguous", f"more than one {noun} starts with {reference!r}; give more of the id")
    return found[0]
