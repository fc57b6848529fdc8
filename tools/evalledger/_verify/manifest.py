"""Reads a bundle's manifest. Its list of artifacts grows with the run, so that list is kept on disk."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from evalledger_host.results.common.json_stream import JsonStream, open_text
from evalledger_kernel.bundle_files import Extent
from evalledger_kernel.canonical import read_versioned
from evalledger_schemas.bundle import BUNDLE_FORMAT, MANIFEST_FILE, Manifest, Presence
from evalledger_schemas.errors import BadInputError, RefusedError

_DIGEST = re.compile("sha256:[0-9a-f]{64}")
_PRESENCES = get_args(Presence)
_MAX_FIELDS = 100


class Listed(NamedTuple):
    """What is known of an artifact. `line` is its place in `answers.jsonl`, if that has it."""

    presence: Presence
    line: Extent | None


def _key(digest: str) -> bytes:
    return bytes.fromhex(digest.removeprefix("sha256:"))


def _listed(presence: Presence, start: int | None, size: int) -> Listed:
    return Listed(presence, None if start is None else Extent(start, size))


class ManifestIndex:
    """A manifest's list of artifacts, in a temporary SQLite table. `manifest` has all its other fields."""

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE listed (digest BLOB PRIMARY KEY, presence TEXT, named INTEGER, start INTEGER, size INTEGER) "
            "WITHOUT ROWID"
        )
        self._first_invalid: dict[str, Any] = {}
        try:
            with open_text(path, newline="") as text:
                self.manifest = read_versioned(Manifest, self._fields(JsonStream(text, MANIFEST_FILE)), BUNDLE_FORMAT)
        except BadInputError as error:
            self.close()
            raise RefusedError("malformed", f"{MANIFEST_FILE} is not JSON: {error.message}") from None
        except RefusedError as error:
            self.close()
            raise RefusedError(error.code, f"{MANIFEST_FILE}: {error.message}") from None

    def close(self) -> None:
        self._database.close()

    def _fields(self, stream: JsonStream) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name in stream.members():
            if name == "artifacts" and stream.peek() == "{":
                self._database.execute("DELETE FROM listed")
                self._database.executemany("REPLACE INTO listed VALUES (?, ?, 0, NULL, NULL)", self._entries(stream))
                fields[name] = self._first_invalid
            elif len(fields) < _MAX_FIELDS or name == "format":
                fields[name] = stream.value()
        stream.end()
        return fields

    def _entries(self, stream: JsonStream) -> Iterator[tuple[bytes, str]]:
        """Yields each valid digest and presence. The first invalid entry is kept, for the model to report."""
        for digest in stream.members():
            presence = stream.value()
            if presence in _PRESENCES and _DIGEST.fullmatch(digest):
                yield _key(digest), presence
            else:
                self._first_invalid = self._first_invalid or {digest: presence}

    def place_answer(self, digest: str, line: Extent) -> bool:
        """Notes an answer's line, and says whether the answer is marked present and had no line yet."""
        statement = "UPDATE listed SET start = ?, size = ? WHERE digest = ? AND presence = 'present' AND start IS NULL"
        return self._database.execute(statement, [*line, _key(digest)]).rowcount == 1

    def mark_named(self, digests: Sequence[str]) -> dict[str, Listed]:
        """Notes that an event names these artifacts, and returns those that the manifest lists.

        It takes two statements because SQLite before 3.35 has no RETURNING.
        """
        keys = list(map(_key, digests))
        among = f"WHERE digest IN ({','.join('?' * len(keys))})"
        self._database.execute(f"UPDATE listed SET named = 1 {among}", keys)  # noqa: S608
        query = f"SELECT digest, presence, start, size FROM listed {among}"  # noqa: S608
        return {f"sha256:{key.hex()}": _listed(*rest) for key, *rest in self._database.execute(query, keys)}

    def find(self, digest: str) -> Listed | None:
        """Returns the artifact with this digest, which may be any text, if the manifest lists it."""
        if not _DIGEST.fullmatch(digest):
            return None
        query = "SELECT presence, start, size FROM listed WHERE digest = ?"
        return next((_listed(*row) for row in self._database.execute(query, [_key(digest)])), None)

    def entries(self) -> Iterator[tuple[str, Presence]]:
        rows = self._database.execute("SELECT digest, presence FROM listed")
        return ((f"sha256:{key.hex()}", presence) for key, presence in rows)

    def _digests(self, query: str) -> Iterator[str]:
        return (f"sha256:{key.hex()}" for (key,) in self._database.execute(query))

    def present_as_files(self) -> Iterator[str]:
        """Yields the digests of the artifacts that are marked present, and have no line in `answers.jsonl`."""
        return self._digests("SELECT digest FROM listed WHERE presence = 'present' AND start IS NULL")

    def first_unnamed(self) -> str | None:
        """Returns the digest of a listed artifact that no event has named, if there is one."""
        return next(self._digests("SELECT digest FROM listed WHERE NOT named LIMIT 1"), None)

    def counts(self) -> tuple[int, int]:
        """Returns how many artifacts are present, and how many are omitted or erased."""
        listed, present = self._database.execute("SELECT count(*), total(presence = 'present') FROM listed").fetchone()
        return int(present), listed - int(present)
