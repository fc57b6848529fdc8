"""Stores encrypted content: small objects in PostgreSQL, and large ones in a blob store.

An upload is durable when it returns.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from cryptography.exceptions import InvalidTag

from evalledger_ingestion.content import loose_files, shared_texts
from evalledger_ingestion.content.binding import FILE_NAME, StorageBinding, new_file_name
from evalledger_ingestion.content.blob_store import BlobStore, FolderBlobStore
from evalledger_ingestion.content.cipher import ENCRYPTED_SEGMENT_BYTES, SEGMENT_BYTES, Cipher, in_segments
from evalledger_ingestion.content.journal import ErasureJournal
from evalledger_ingestion.content.quota import Quota
from evalledger_ingestion.content.shared_texts import TextPlace
from evalledger_ingestion.store.database import Database, Sql
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import texts_owner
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
    texts: list[str] | None = None
    text_offsets: list[int] | None = None
    texts_escaped: list[bool] | None = None
    expired: bool | None = None

    @property
    def places(self) -> Iterator[TextPlace]:
        return map(TextPlace, self.texts or (), self.text_offsets or (), self.texts_escaped or ())

    def with_places(self, places: Sequence[TextPlace]) -> "_ContentRow":
        return self._replace(
            texts=[place.digest for place in places] or None,
            text_offsets=[place.offset for place in places] or None,
            texts_escaped=[place.is_escaped for place in places] or None,
        )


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


def _checked(blocks: Iterable[bytes], name: str, size: int) -> Iterator[bytes]:
    """Yields the blocks, and raises after the last unless they had the digest `name` and this size."""
    hasher = hashlib.sha256()
    given = 0
    for block in blocks:
        hasher.update(block)
        given += len(block)
        yield block
    if f"sha256:{hasher.hexdigest()}" != name or given != size:
        raise RefusedError("malformed", f"the uploaded bytes do not have the digest {name}")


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
                blocks = (data[start : start + SEGMENT_BYTES] for start in range(0, len(data), SEGMENT_BYTES))
                self.put_blocks(team, owner, name, len(data), blocks, lineage)
            else:
                wrapped_key, (ciphertext,) = self._cipher.encrypt(f"{team}/{owner}/{name}", [data])
                small.append((name, len(data), wrapped_key, ciphertext, " ".join(lineage.keys), lineage.sourced_at))
        if not small:
            return
        with self._storing(team, owner) as sql:
            sql.execute(
                """
                INSERT INTO evalledger.content (team, owner, digest, size, wrapped_key, ciphertext, lineage, sourced_at)
                SELECT %s, %s, digest, size, key, ciphertext, string_to_array(nullif(lineage, ''), ' '), sourced_at
                FROM unnest(%b::text[], %b::bigint[], %b::bytea[], %b::bytea[], %b::text[], %b::text[])
                    AS given (digest, size, key, ciphertext, lineage, sourced_at)
                ON CONFLICT DO NOTHING
                """,
                [team, owner, *map(list, zip(*small, strict=True))],
            )
            if sql.rowcount:
                self.quota.check(sql, team, owner)

    def put_file(self, team: str, owner: str, name: str, source: BinaryIO) -> None:
        """Stores the rest of an open file, and refuses it unless it has the digest `name`."""
        start = source.tell()
        size = source.seek(0, os.SEEK_END) - start
        source.seek(start)
        self.put_blocks(team, owner, name, size, iter(partial(source.read, SEGMENT_BYTES), b""))

    def put_blocks(
        self, team: str, owner: str, name: str, size: int, blocks: Iterable[bytes], lineage: Lineage = _NO_LINEAGE
    ) -> None:
        """Stores an object in the blob store, and refuses it unless it has the digest `name` and this size.

        The long texts of a run's own content are stored apart, once for the run.
        """
        if self.sizes(team, owner, [name]):
            return
        self.binding.require(team)
        blocks = _checked(blocks, name, size)
        places: list[TextPlace] = []
        run = shared_texts.run_of(owner)
        if run:
            blocks = shared_texts.cut_texts(blocks, INLINE_BYTES + 1, partial(self._put_text, team, run), places)
        is_new = False
        try:
            is_new = self._put_in_file(team, owner, name, size, blocks, lineage, places)
        finally:
            if run and places and not is_new:  # The object may have been erased since the first look.
                with suppress(UnavailableError), self._database.transaction() as sql:
                    shared_texts.destroy_unused(sql, team, run, among=[place.digest for place in places])
                with suppress(UnavailableError):
                    self.remove_destroyed_files()

    def _put_text(self, team: str, run: str, text: bytes) -> str:
        """Stores a shared text unless the run has it, and returns its digest. Its object has been given the room."""
        name = digest(text)
        if not self.sizes(team, texts_owner(run), [name]):
            self._put_in_file(team, texts_owner(run), name, 0, [text], _NO_LINEAGE, [])
        return name

    def _put_in_file(
        self,
        team: str,
        owner: str,
        name: str,
        size: int,
        blocks: Iterable[bytes],
        lineage: Lineage,
        places: Sequence[TextPlace],
    ) -> bool:
        """Writes an object's file and then its row, and says whether it was new.

        `size` is what the object counts for. `places` is complete only once the blocks have been read.
        """
        wrapped_key, encrypted = self._cipher.encrypt(f"{team}/{owner}/{name}", in_segments(blocks))
        file = new_file_name()
        try:
            with self._database.autocommit() as sql:
                loose_files.register(sql, team, file, size)
                self.quota.check(sql, team, owner)
            self._blobs.put(file, encrypted)
            row = _ContentRow(name, size, wrapped_key, None, file).with_places(places)
            is_new = self._insert_file(team, owner, row, lineage)
        except BaseException:
            # An insert that raised may still have committed. The file is then no longer loose, and stays.
            with suppress(UnavailableError), self._database.autocommit() as sql:
                loose_files.discard(sql, team, file)
            raise
        if not is_new:
            loose_files.remove(self._database, self._blobs, team, file)
        return is_new

    def _insert_file(self, team: str, owner: str, row: _ContentRow, lineage: Lineage) -> bool:
        """Inserts the row of an object whose file has been written, and says whether it was new."""
        assert row.file
        with self._storing(team, owner) as sql:
            if row.texts and (run := shared_texts.run_of(owner)):
                shared_texts.require_readable(sql, team, run, row.texts)
            sql.execute(
                """
                INSERT INTO evalledger.content (
                    team, owner, digest, size, wrapped_key, file, texts,
                    text_offsets, texts_escaped, lineage, sourced_at
                ) VALUES (
                    %(team)s, %(owner)s, %(digest)s, %(size)s, %(wrapped_key)s, %(file)s, %(texts)s::text[],
                    %(text_offsets)s::bigint[], %(texts_escaped)s::boolean[], %(lineage)s::text[], %(sourced_at)s
                ) ON CONFLICT DO NOTHING
                """,
                row._asdict()
                | {
                    "team": team,
                    "owner": owner,
                    "lineage": list(lineage.keys) or None,
                    "sourced_at": lineage.sourced_at,
                },
            )
            is_new = sql.rowcount == 1
            if is_new:
                loose_files.mark_stored(sql, team, row.file)
        return is_new

    @contextmanager
    def _storing(self, team: str, owner: str) -> Iterator[Sql]:
        """Yields a transaction in which the owner may be given content."""
        with self._database.transaction() as sql:
            self.binding.require_key(sql, team)
            _postpone_sweep(sql, team, owner)
            yield sql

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
                SELECT digest, size, wrapped_key, ciphertext, file, texts, text_offsets, texts_escaped, expired
                FROM evalledger.content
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
            segments = self._cipher.decrypt(address, stored.wrapped_key, self._encrypted_segments(stored))
            if stored.texts:
                segments = shared_texts.restore_texts(segments, stored.places, partial(self._read_text, address))
            for segment in filter(None, segments):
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

    def _read_text(self, address: str, name: str) -> bytes:
        """Returns a shared text of the run's object at this address."""
        team, _, run = address.split("/")[:3]
        return self.read(team, texts_owner(run), name)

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
