"""Stores encrypted content: small objects in PostgreSQL, and large ones in a blob store.

An upload is durable when it returns.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from cryptography.exceptions import InvalidTag

from evalledger_ingestion.content import loose_files
from evalledger_ingestion.content.binding import FILE_NAME, StorageBinding, new_file_name
from evalledger_ingestion.content.blob_store import BlobStore, FolderBlobStore
from evalledger_ingestion.content.cipher import ENCRYPTED_SEGMENT_BYTES, SEGMENT_BYTES, Cipher
from evalledger_ingestion.content.journal import ErasureJournal
from evalledger_ingestion.content.quota import Quota
from evalledger_ingestion.store.database import Database, Sql
from evalledger_kernel.canonical import digest
from evalledger_schemas.errors import BadInputError, RefusedError, UnavailableError, VerificationError

INLINE_BYTES = 64 << 10

_REMOVALS_AT_ONCE = 200


class _ContentRow(NamedTuple):
    """An object's row in the content table."""

    digest: str
    size: int
    wrapped_key: bytes | None
    ciphertext: bytes | None
    file: str | None
    expired: bool | None = None


class Lineage(NamedTuple):
    """The sources that a protected document is erased with, and the time from which its age counts."""

    keys: Sequence[str] = ()
    sourced_at: str | None = None


_NO_LINEAGE = Lineage()


class ContentLookup(NamedTuple):
    """The result of looking up one object.

    `segments` is checked against the digest before the last is given, and raises if the object is not `present`.
    """

    presence: Literal["present", "erased", "absent"]
    size: int
    segments: Iterator[bytes]
    expired: bool = False


def _postpone_sweep(sql: Sql, team: str, owner: str) -> None:
    """Restarts the owner's grace period, or waits for a sweep that is deleting its content. It seldom writes."""
    sql.execute(
        """
        UPDATE evalledger.unswept SET touched_at = now()
        WHERE team = %s AND owner = %s AND touched_at < now() - interval '1 minute'
        """,
        [team, owner],
        prepare=True,
    )


class ContentStore:
    """Stores and reads objects by team, owner and digest.

    With a `bucket`, the folder holds only what is still to be moved there.
    """

    def __init__(
        self, database: Database, folder: Path, key: bytes, bucket: BlobStore | None = None, limit: int | None = None
    ) -> None:
        self._database = database
        self.quota = Quota(limit)
        self._cipher = Cipher(key)
        self.binding = StorageBinding(database, self._cipher, FolderBlobStore(folder), bucket)
        self._blobs = self.binding.blobs

    def journal(self, team: str, origin: str) -> ErasureJournal:
        """Returns the journal of erasures of the team's log, which has this origin."""
        self.binding.check_marker(team)  # The wrong blob store's journal would look empty.
        return ErasureJournal(self._blobs, self._cipher, origin)

    def require_room(self, team: str, owner: str = "", size: int = 1) -> None:
        """Raises unless the team can store that many more bytes for this owner."""
        if size and self.quota.limit is not None:
            with self._database.autocommit() as sql:
                self.quota.check(sql, team, owner, size)

    def put(self, team: str, owner: str, documents: Sequence[bytes], lineages: Sequence[Lineage] = ()) -> None:
        """Stores documents under their digests. `lineages`, if given, has one for each."""
        small = []
        for data, lineage in zip(documents, lineages or [_NO_LINEAGE] * len(documents), strict=True):
            name = digest(data)
            if len(data) > INLINE_BYTES:
                segments = (data[start : start + SEGMENT_BYTES] for start in range(0, len(data), SEGMENT_BYTES))
                self.put_segments(team, owner, name, len(data), segments, lineage)
            else:
                wrapped_key, (ciphertext,) = self._cipher.encrypt(f"{team}/{owner}/{name}", [data])
                small.append((_ContentRow(name, len(data), wrapped_key, ciphertext, None), lineage))
        if small:
            self._insert(team, owner, small)

    def put_file(self, team: str, owner: str, name: str, source: BinaryIO) -> None:
        """Stores the rest of an open file, and refuses it unless it has the digest `name`."""
        start = source.tell()
        size = source.seek(0, os.SEEK_END) - start
        source.seek(start)
        self.put_segments(team, owner, name, size, iter(partial(source.read, SEGMENT_BYTES), b""))

    def put_segments(
        self, team: str, owner: str, name: str, size: int, segments: Iterable[bytes], lineage: Lineage = _NO_LINEAGE
    ) -> None:
        """Stores an object in the blob store, and refuses it unless it has the digest `name` and this size.

        Each segment but the last has `SEGMENT_BYTES`.
        """
        if self.sizes(team, owner, [name]):
            return
        self.binding.require(team)
        hasher = hashlib.sha256()
        written = 0

        def verified_segments() -> Iterator[bytes]:
            nonlocal written
            for segment in segments:
                hasher.update(segment)
                written += len(segment)
                yield segment
            if f"sha256:{hasher.hexdigest()}" != name or written != size:
                raise RefusedError("malformed", f"the uploaded bytes do not have the digest {name}")

        wrapped_key, encrypted = self._cipher.encrypt(f"{team}/{owner}/{name}", verified_segments())
        file = new_file_name()
        try:
            with self._database.autocommit() as sql:
                loose_files.register(sql, team, file, size)
                self.quota.check(sql, team, owner)
            self._blobs.put(file, encrypted)
            is_new = self._insert(team, owner, [(_ContentRow(name, size, wrapped_key, None, file), lineage)], file)
        except BaseException:
            # An insert that raised may still have committed. The file is then no longer loose, and stays.
            with suppress(UnavailableError), self._database.autocommit() as sql:
                loose_files.discard(sql, team, file)
            raise
        if not is_new:
            loose_files.remove(self._database, self._blobs, team, file)

    def _insert(
        self, team: str, owner: str, objects: Sequence[tuple[_ContentRow, Lineage]], file: str | None = None
    ) -> int:
        """Inserts the objects' rows, and returns how many were new.

        A `file` was checked against the quota before it was written; small objects are checked here.
        """
        rows = ((*stored[:-1], " ".join(lineage.keys) or None, lineage.sourced_at) for stored, lineage in objects)
        with self._database.transaction() as sql:
            self.binding.require_key(sql, team)
            _postpone_sweep(sql, team, owner)
            inserted = sql.execute(
                """
                INSERT INTO evalledger.content
                SELECT %s, %s, digest, size, key, ciphertext, file, string_to_array(lineage, ' '), sourced_at
                FROM unnest(%b::text[], %b::bigint[], %b::bytea[], %b::bytea[], %b::text[], %b::text[], %b::text[])
                    AS given (digest, size, key, ciphertext, file, lineage, sourced_at)
                ON CONFLICT DO NOTHING
                """,
                [team, owner, *map(list, zip(*rows, strict=True))],
            ).rowcount
            if inserted and file:
                loose_files.mark_stored(sql, team, file)
            elif inserted:
                self.quota.check(sql, team, owner)
        return inserted

    def sizes(self, team: str, owner: str, names: Sequence[str]) -> dict[str, int]:
        """Returns the sizes of those of the named objects that were ever uploaded. None of them is swept for a day."""
        with self._database.autocommit() as sql:
            _postpone_sweep(sql, team, owner)
            sql.execute(
                """
                SELECT name, (
                    SELECT size FROM evalledger.content WHERE team = %s AND owner = %s AND digest = name
                ) AS size FROM unnest(%b::text[]) AS name
                """,
                [team, owner, list(names)],
                prepare=True,
            )
            return {row["name"]: row["size"] for row in sql if row["size"] is not None}

    def read(self, team: str, owner: str, name: str) -> bytes:
        """Returns an object's bytes. It raises if the object is absent, erased or altered."""
        return b"".join(self.find(team, owner, [name])[0].segments)

    def find(self, team: str, owner: str, names: Sequence[str]) -> list[ContentLookup]:
        """Looks up the named objects, in order. Nothing is decrypted until their segments are read."""
        query = """
            SELECT found.* FROM unnest(%b::text[]) AS name, LATERAL (
                SELECT digest, size, wrapped_key, ciphertext, file, expired FROM evalledger.content
                WHERE team = %s AND owner = %s AND digest = name LIMIT 1
            ) AS found
        """
        found = {row["digest"]: _ContentRow(**row) for row in self._database.rows(query, [list(names), team, owner])}
        return [self._lookup(f"{team}/{owner}/{name}", found.get(name)) for name in names]

    def _lookup(self, address: str, stored: _ContentRow | None) -> ContentLookup:
        segments = self._segments(address, stored)
        if stored is None:
            return ContentLookup("absent", 0, segments)
        return ContentLookup("present" if stored.wrapped_key else "erased", stored.size, segments, bool(stored.expired))

    def _segments(self, address: str, stored: _ContentRow | None) -> Iterator[bytes]:
        """Yields an object's decrypted segments, and checks its digest before the last."""
        if stored is None:
            raise UnavailableError("content_unavailable", f"{address} is not in the content store")
        if stored.wrapped_key is None:
            raise BadInputError("content_erased", "this content of the run was erased")
        hasher = hashlib.sha256()
        held = None  # Each segment is held back until the next, so the last is given only after the check.
        try:
            for segment in self._cipher.decrypt(address, stored.wrapped_key, self._encrypted_segments(stored)):
                hasher.update(segment)
                if held is not None:
                    yield held
                held = segment
        except FileNotFoundError:
            self.binding.check_marker(address.partition("/")[0])  # Raises if this is the wrong blob store.
            raise UnavailableError("content_unavailable", f"the file of {address} is gone") from None
        except InvalidTag:
            raise VerificationError(
                "content_altered", f"{address} was altered, or was stored with another home's content key"
            ) from None
        if f"sha256:{hasher.hexdigest()}" != stored.digest:
            raise VerificationError("content_altered", f"{address} no longer has its digest")
        yield held or b""

    def remove_destroyed_files(self) -> None:
        """Removes the files whose keys are gone. What a crash or an outage interrupts, the next call finishes."""
        query = "SELECT DISTINCT team FROM evalledger.content WHERE wrapped_key IS NULL AND file IS NOT NULL"
        for team in filter(self.binding.has_key_and_store, self._database.column(query)):
            while self._unlink_some(team):
                pass

    def _unlink_some(self, team: str) -> bool:
        """Removes one batch of the team's destroyed files, and says whether there may be more.

        No connection is held while waiting for the blob store.
        """
        query = """
            SELECT owner, digest, file FROM evalledger.content
            WHERE team = %s AND wrapped_key IS NULL AND file IS NOT NULL LIMIT %s
        """
        rows = self._database.rows(query, [team, _REMOVALS_AT_ONCE])
        found = sorted((row["owner"], row["digest"], row["file"]) for row in rows)
        for *_, file in found:
            if FILE_NAME.fullmatch(file):
                self._blobs.remove(file)
        with self._database.transaction() as sql:
            sql.executemany(
                "UPDATE evalledger.content SET file = NULL WHERE (team, owner, digest, file) = (%s, %s, %s, %s)",
                [(team, *one) for one in found],
            )
        return len(found) == _REMOVALS_AT_ONCE

    def _encrypted_segments(self, stored: _ContentRow) -> Iterator[bytes]:
        """Yields an object's encrypted segments, from its row or its file."""
        if stored.file is None:
            yield stored.ciphertext or b""
        else:
            yield from self._blobs.get(stored.file, ENCRYPTED_SEGMENT_BYTES)
