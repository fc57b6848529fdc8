"""Keeps the state of a log's replay in SQLite, so that an audit's memory does not grow with the log."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence

from evalledger._verify.event_table import EventTable
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.lifecycle import RUNS, RunState, run_stream
from evalledger_kernel.events.work import WorkState, work_stream
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.history.team_history import History, read_state
from evalledger_schemas.events import StreamHead
from evalledger_schemas.releases import DecisionAuthority

_STREAMS_IN_MEMORY = 500


def _restore(history: History, stream: str, head: str | None, state: str | None) -> None:
    """Puts a stream's stored head and state into a history."""
    if head:
        history.heads[stream] = StreamHead.model_validate_json(head)
    if state and stream.startswith(RUNS):
        history.runs[stream.removeprefix(RUNS)] = RunState.model_validate_json(state)
    elif state:
        history.states[stream] = read_state(stream, state)


class ReplayStore:
    """A replay's state on disk, with the streams that are in use loaded into its `History` and `facts`."""

    def __init__(self, database: sqlite3.Connection, history: History) -> None:
        self._database = database
        self._history = history
        self._loaded: set[str] = set()
        self.facts: dict[str, RunFacts] = {}
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE streams (stream TEXT PRIMARY KEY, head TEXT, state TEXT, facts TEXT);
            CREATE TABLE openings (run TEXT PRIMARY KEY, position INTEGER, listed INTEGER);
            CREATE TABLE work (run TEXT, position INTEGER, stream TEXT UNIQUE, PRIMARY KEY (run, position));
            CREATE TABLE authorities (run TEXT, position INTEGER, authority TEXT, PRIMARY KEY (run, position));
            CREATE TABLE definitions (digest TEXT PRIMARY KEY, document BLOB);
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
            _restore(self._history, stream, head, state)
            if facts:
                self.facts[stream.removeprefix(RUNS)] = RunFacts.model_validate_json(facts)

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

    def definition(self, digest: str, fetch: Callable[[str], bytes]) -> bytes:
        """Returns the bytes of a workflow version or a policy, which it fetches only the first time."""
        found = self._database.execute("SELECT document FROM definitions WHERE digest = ?", [digest]).fetchone()
        if found:
            return bytes(found[0])
        document = fetch(digest)
        self._database.execute("INSERT INTO definitions VALUES (?, ?)", (digest, document))
        return document

    def add_events(self, events: Sequence[Event], position: int) -> None:
        """Stores a run's events for later decisions to read, and where a grading pass or a later decision began."""
        header = events[-1].header
        self.lines.add(*events)
        if header.seq == 1 and (work := work_stream(header.stream)):
            self._database.execute("INSERT OR IGNORE INTO work VALUES (?, ?, ?)", (header.run, position, work))

    def add_authority(self, run: str, authority: DecisionAuthority) -> None:
        self._database.execute(
            "INSERT INTO authorities VALUES (?, ?, ?)", (run, authority.position, authority.model_dump_json())
        )

    def authorities(self, run: str) -> list[DecisionAuthority]:
        """Returns the authority of each of the run's decisions, oldest first."""
        found = self._database.execute("SELECT authority FROM authorities WHERE run = ? ORDER BY position", [run])
        return [DecisionAuthority.model_validate_json(text) for (text,) in found]

    def streams(self) -> Iterator[tuple[str, History]]:
        """Yields the name of every stream, with a history of just that stream and the keys, after a flush."""
        query = "SELECT stream, head, state FROM streams WHERE head IS NOT NULL OR state IS NOT NULL"
        for stream, head, state in self._database.execute(query):
            history = History(self._history.team, self._history.keys)
            _restore(history, stream, head, state)
            yield stream, history

    def work(self) -> Iterator[tuple[str, int, WorkState]]:
        """Yields the stream, first position and state of every grading pass and later decision, after a flush."""
        query = "SELECT stream, position, state FROM work JOIN streams USING (stream)"
        for stream, position, text in self._database.execute(query):
            state = read_state(stream, text)
            assert isinstance(state, WorkState)
            yield stream, position, state

    def run_of_work(self, stream: str) -> str | None:
        """Returns the run that a grading pass or a later decision is of, if it has begun."""
        found = self._database.execute("SELECT run FROM work WHERE stream = ?", [stream]).fetchone()
        return found[0] if found else None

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

    def runs(self) -> Iterator[tuple[int, RunFacts]]:
        """Yields the first position and the facts of every run. Call it after a flush."""
        query = "SELECT position, facts FROM openings JOIN streams ON stream = ? || run"
        found = self._database.execute(query, [RUNS])
        return ((position, RunFacts.model_validate_json(facts)) for position, facts in found)

    def facts_of(self, run: str | None) -> RunFacts | None:
        """Returns a run's facts, or None if the log has no such run. Call it after a flush."""
        found = self._database.execute("SELECT facts FROM streams WHERE stream = ?", [run_stream(run or "")]).fetchone()
        return RunFacts.model_validate_json(found[0]) if found and found[0] else None
