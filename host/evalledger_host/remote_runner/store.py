"""Stores what a runner must remember across restarts: unexpired nonces, the attempts that it began, and results."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from evalledger_schemas import durable
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.remote import AttemptRequest

# A result holds content, unencrypted, so it is kept only as long as a host could still be asking for it.
RESULT_SECONDS = 3_600


class RunnerStore:
    """A runner's SQLite database and result files, for use by one thread.

    An attempt's row is never removed, so no attempt can be run twice. Each change is durable when it returns.
    """

    def __init__(self, folder: Path) -> None:
        self._results = folder / "results"
        durable.make_folder(self._results, mode=0o700)
        self._database = sqlite3.connect(folder / "memory.sqlite", isolation_level=None)
        self._database.executescript(
            """
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            CREATE TABLE IF NOT EXISTS nonces (nonce TEXT PRIMARY KEY, expires INTEGER);
            CREATE TABLE IF NOT EXISTS attempts (name TEXT PRIMARY KEY, key TEXT UNIQUE, workflow TEXT, result TEXT);
            """
        )

    def close(self) -> None:
        self._database.close()

    @staticmethod
    def name_of(request: AttemptRequest) -> str:
        return f"{request.team}.{request.run}.{request.attempt}"

    def result_file(self, request: AttemptRequest) -> Path:
        return self._results / self.name_of(request)

    def use_nonce(self, request: AttemptRequest) -> None:
        """Records a request's nonce, and refuses one that was seen before."""
        try:
            self._database.execute("INSERT INTO nonces VALUES (?, ?)", (request.nonce, request.expires))
        except sqlite3.IntegrityError:
            raise RefusedError("replayed", "this request was already received") from None

    def find(self, request: AttemptRequest) -> tuple[bool, str | None]:
        """Returns whether the attempt was begun, and its result's digest if it has finished."""
        asked = (self.name_of(request), request.idempotency_key, request.workflow)
        found = self._database.execute("SELECT * FROM attempts WHERE name = ? OR key = ?", asked[:2]).fetchall()
        if any(row[:3] != asked for row in found):
            raise RefusedError("conflict", "this attempt, or its idempotency key, was already used for something else")
        return bool(found), found[0][3] if found else None

    def begin(self, request: AttemptRequest) -> None:
        values = (self.name_of(request), request.idempotency_key, request.workflow)
        self._database.execute("INSERT INTO attempts VALUES (?, ?, ?, NULL)", values)

    def finish(self, request: AttemptRequest, result: str) -> None:
        self._database.execute("UPDATE attempts SET result = ? WHERE name = ?", (result, self.name_of(request)))

    def remove_expired(self, now: int) -> None:
        """Deletes expired nonces and old result files."""
        self._database.execute("DELETE FROM nonces WHERE expires < ?", [now])
        for path in self._results.iterdir():
            with suppress(FileNotFoundError):  # A result's draft, which has just been given its name.
                if path.stat().st_mtime < now - RESULT_SECONDS:
                    path.unlink()
