"""Keeps the state of a log's replay in SQLite, so that an audit's memory does not grow with the log."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby

from evalledger._verify.event_table import EventTable
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.lifecycle import RunState, run_stream
from evalledger_kernel.events.work import WorkState, work_stream
from evalledger_kernel.facts import RunFacts, row_rank
from evalledger_kernel.grading.views import ExecutionFacts
from evalledger_kernel.history.team_history import History, read_state
from evalledger_schemas.base import Document
from evalledger_schemas.events import ArtifactCommitted, MeasurementsProjected, StreamHead
from evalledger_schemas.passes import CostAdjusted, ExecutionBody
from evalledger_schemas.releases import DecisionAuthority

_STREAMS_IN_MEMORY = 500


def fingerprint(document: Document) -> bytes:
    """Returns a hash of a document, by which the API's copy is compared with the log's."""
    return hashlib.sha256(document.__pydantic_serializer__.to_json(document)).digest()


class ReplayStore:
    """A replay's state on disk, with the streams that are in use loaded into its `History` and `facts`.

    If `is_compared`, it also keeps the fingerprints that the projections are checked against.
    """

    def __init__(self, database: sqlite3.Connection, history: History, is_compared: bool) -> None:
        self._database = database
        self._history = history
        self._is_compared = is_compared
        self._loaded: set[str] = set()
        self.facts: dict[str, RunFacts] = {}
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE streams (stream TEXT PRIMARY KEY, head TEXT, state TEXT, facts TEXT);
            CREATE TABLE openings (run TEXT PRIMARY KEY, position INTEGER, listed INTEGER);
            CREATE TABLE work (run TEXT, position INTEGER, stream TEXT UNIQUE, PRIMARY KEY (run, position));
            CREATE TABLE authorities (run TEXT, position INTEGER, authority TEXT, PRIMARY KEY (run, position));
            CREATE TABLE steps (
                work TEXT, row INTEGER, stage INTEGER, position INTEGER, line BLOB,
                PRIMARY KEY (work, row, stage, position)
            );
            CREATE TABLE parts (
                run TEXT, kind TEXT, row_rank INTEGER, native INTEGER, seq INTEGER, place INTEGER, fingerprint BLOB,
                PRIMARY KEY (run, kind, row_rank, native, seq, place)
            ) WITHOUT ROWID;
            """
        )
        self.lines = EventTable(database)

    def load(self, streams: Iterable[str]) -> None:
        """Loads these streams into memory, first flushing the others if there are too many."""
        if len(self._loaded) > _STREAMS_IN_MEMORY:
            self.flush()
        self.load_more(streams)

    def load_more(self, streams: Iterable[str]) -> None:
        """Loads these streams into memory, and keeps those that are already there."""
        for stream in set(streams) - self._loaded:
            self._loaded.add(stream)
            found = self._database.execute("SELECT head, state, facts FROM streams WHERE stream = ?", [stream])
            head, state, facts = found.fetchone() or (None, None, None)
            if head:
                self._history.heads[stream] = StreamHead.model_validate_json(head)
            if state and facts:
                run = stream.removeprefix(run_stream(""))
                self._history.runs[run] = RunState.model_validate_json(state)
                self.facts[run] = RunFacts.model_validate_json(facts)
            elif state:
                self._history.states[stream] = read_state(stream, state)

    def flush(self) -> None:
        """Writes every loaded stream's state to disk, and drops it from memory."""
        history = self._history
        for stream in self._loaded:
            run = stream.removeprefix(run_stream(""))
            state = history.runs.pop(run, None) or history.states.pop(stream, None)
            documents = (history.heads.pop(stream, None), state, self.facts.pop(run, None))
            texts = [document and document.model_dump_json() for document in documents]
            self._database.execute("REPLACE INTO streams VALUES (?, ?, ?, ?)", [stream, *texts])
        self._loaded.clear()

    def add_events(self, events: Sequence[Event], position: int) -> None:
        """Stores a run's events for later decisions to read, and what the projections should show of them."""
        event = events[-1]
        run = event.header.run
        seq = event.header.seq
        body = event.body
        self.lines.add(*events)
        work = work_stream(event.header.stream)
        if work and seq == 1:
            self._database.execute("INSERT OR IGNORE INTO work VALUES (?, ?, ?)", (run, position, work))
        if isinstance(body, ExecutionBody | CostAdjusted):
            self._database.execute(
                "INSERT INTO steps VALUES (?, ?, ?, ?, ?)", (work, body.row, body.stage, position, event.line)
            )
        if not self._is_compared:
            return
        parts = [
            (run, "row", row_rank(row), row.index, member.header.seq, place, fingerprint(row))
            for member in events
            if isinstance(member.body, MeasurementsProjected)
            for place, row in enumerate(member.body.rows)
        ]
        if isinstance(event.body, ArtifactCommitted):
            parts = [(run, "artifact", 0, 0, seq, 0, fingerprint(event.body))]
        self._database.executemany("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?)", parts)

    def add_authority(self, run: str, authority: DecisionAuthority) -> None:
        self._database.execute(
            "INSERT INTO authorities VALUES (?, ?, ?)", (run, authority.position, authority.model_dump_json())
        )

    def authorities(self, run: str) -> list[DecisionAuthority]:
        """Returns the authority of each of the run's decisions, oldest first."""
        found = self._database.execute("SELECT authority FROM authorities WHERE run = ? ORDER BY position", [run])
        return [DecisionAuthority.model_validate_json(text) for (text,) in found]

    def work_of(self, run: str) -> list[tuple[str, WorkState]]:
        """Returns the run's grading passes and later decisions, newest first. Call it after a flush."""
        query = "SELECT stream, state FROM work JOIN streams USING (stream) WHERE run = ? ORDER BY position DESC"
        found = ((stream, read_state(stream, state)) for stream, state in self._database.execute(query, [run]))
        return [(stream, state) for stream, state in found if isinstance(state, WorkState)]

    def executions(self, stream: str) -> Iterator[tuple[int, int, ExecutionFacts]]:
        """Yields the row, stage and replayed facts of each execution in a grading pass's stream."""
        query = "SELECT row, stage, line FROM steps WHERE work = ? ORDER BY row, stage, position"
        for (row, stage), steps in groupby(self._database.execute(query, [stream]), lambda step: step[:2]):
            yield row, stage, reduce(ExecutionFacts.after, (read_admitted(step[2]) for step in steps), ExecutionFacts())

    def fingerprints(self, run: str, kind: str) -> Iterator[bytes]:
        """Yields the fingerprints of the run's rows or artifacts, in the order in which the API lists them."""
        query = "SELECT fingerprint FROM parts WHERE run = ? AND kind = ? ORDER BY row_rank, native, seq, place"
        return (found for (found,) in self._database.execute(query, [run, kind]))

    def add_run(self, run: str, position: int) -> None:
        """Records the position of a run's first event."""
        self._database.execute("INSERT INTO openings VALUES (?, ?, 0)", [run, position])

    def mark_listed(self, run: str) -> int:
        """Notes that the API listed the run, and returns the position of its first event."""
        self._database.execute("UPDATE openings SET listed = 1 WHERE run = ?", [run])
        return int(self._database.execute("SELECT position FROM openings WHERE run = ?", [run]).fetchone()[0])

    def unlisted(self, up_to: int) -> str | None:
        """Returns a run that began at or before position `up_to` and that the API did not list, if there is one."""
        found = self._database.execute(
            "SELECT run FROM openings WHERE NOT listed AND position <= ?", [up_to]
        ).fetchone()
        return found[0] if found else None

    def runs(self) -> Iterator[RunFacts]:
        """Yields the facts of every run. Call it after a flush."""
        query = "SELECT facts FROM streams WHERE facts IS NOT NULL"
        return (RunFacts.model_validate_json(facts) for (facts,) in self._database.execute(query))

    def facts_of(self, run: str | None) -> RunFacts | None:
        """Returns a run's facts, or None if the log has no such run. Call it after a flush."""
        found = self._database.execute("SELECT facts FROM streams WHERE stream = ?", [run_stream(run or "")]).fetchone()
        return RunFacts.model_validate_json(found[0]) if found and found[0] else None
