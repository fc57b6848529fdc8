"""Stores verified events on disk, for the decisions and reports that read them again."""

import sqlite3
from collections.abc import Iterator

from evalledger_kernel.events.envelope import Event, read_admitted


class EventTable:
    """A SQLite table of events whose signatures have been checked."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE lines (stream TEXT, seq INTEGER, line BLOB, PRIMARY KEY (stream, seq))")

    def add(self, *events: Event) -> None:
        rows = [(event.header.stream, event.header.seq, event.line) for event in events]
        self._database.executemany("INSERT INTO lines VALUES (?, ?, ?)", rows)

    def streams(self) -> list[str]:
        """Returns the names of the streams, in the order of their first events."""
        return [name for (name,) in self._database.execute("SELECT stream FROM lines WHERE seq = 1 ORDER BY rowid")]

    def last(self, stream: str) -> Event | None:
        """Returns a stream's last event, if it has any."""
        query = "SELECT line FROM lines WHERE stream = ? ORDER BY seq DESC LIMIT 1"
        return next((read_admitted(line) for (line,) in self._database.execute(query, [stream])), None)

    def events(self, stream: str) -> Iterator[Event]:
        """Returns a stream's events in order."""
        rows = self._database.execute("SELECT line FROM lines WHERE stream = ? ORDER BY seq", [stream])
        return (read_admitted(line) for (line,) in rows)
