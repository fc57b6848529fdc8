"""Reads a bundle's manifest. Its list of artifacts grows with the run, so that list is kept on disk."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from evalledger_host.results.common.json_stream import JsonStream, open_text
from evalledger_kernel.canonical import read_versioned
from evalledger_schemas.bundle import MANIFEST_FILE, Manifest, Presence
from evalledger_schemas.errors import BadInputError, RefusedError

_DIGEST = re.compile("sha256:[0-9a-f]{64}")
_PRESENCES = get_args(Presence)
_MAX_FIELDS = 100


class ManifestIndex:
    """A manifest's list of artifacts, in a temporary SQLite table. `manifest` has all its other fields."""

    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE listed (digest BLOB PRIMARY KEY, presence TEXT, named INTEGER) WITHOUT ROWID"
        )
        self._first_invalid: dict[str, Any] = {}
        try:
            with open_text(path, newline="") as text:
                self.manifest = read_versioned(Manifest, self._fields(JsonStream(text, MANIFEST_FILE)))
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
                self._database.executemany("REPLACE INTO listed VALUES (?, ?, 0)", self._entries(stream))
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
                yield bytes.fromhex(digest[7:]), presence
            else:
                self._first_invalid = self._first_invalid or {digest: presence}

    def mark_named(self, digests: Sequence[str]) -> dict[str, Presence]:
        """Notes that an event names these artifacts, and returns the presence of those that the manifest lists.

        It takes two statements because SQLite before 3.35 has no RETURNING.
        """
        keys = [bytes.fromhex(digest[7:]) for digest in digests]
        among = f"WHERE digest IN ({','.join('?' * len(keys))})"
        self._database.execute(f"UPDATE listed SET named = 1 {among}", keys)  # noqa: S608
        query = f"SELECT digest, presence FROM listed {among}"  # noqa: S608
        return {f"sha256:{digest.hex()}": presence for digest, presence in self._database.execute(query, keys)}

    def has(self, digest: str) -> bool:
        query = "SELECT 1 FROM listed WHERE digest = ?"
        return bool(_DIGEST.fullmatch(digest) and self._database.execute(query, [bytes.fromhex(digest[7:])]).fetchone())

    def _digests(self, query: str) -> Iterator[str]:
        return (f"sha256:{digest.hex()}" for (digest,) in self._database.execute(query))

    def present(self) -> Iterator[str]:
        return self._digests("SELECT digest FROM listed WHERE presence = 'present'")

    def first_unnamed(self) -> str | None:
        """Returns the digest of a listed artifact that no event has named, if there is one."""
        return next(self._digests("SELECT digest FROM listed WHERE NOT named LIMIT 1"), None)

    def counts(self) -> tuple[int, int]:
        """Returns how many artifacts are present, and how many are omitted or erased."""
        listed, present = self._database.execute("SELECT count(*), total(presence = 'present') FROM listed").fetchone()
        return int(present), listed - int(present)
