"""Binds each team to one content key and one blob store, and refuses a process that has another.

The key is the one that decrypts what the team already has. A team that uses a bucket has a **marker**: a row that names
an empty object there. Any blob store that has the marker is the team's, so a bucket can be copied, renamed or moved
back to a folder.
"""

import re
import secrets
from contextlib import suppress

from evalledger_ingestion.content.blob_store import BlobStore, BlobStoreError, FolderBlobStore
from evalledger_ingestion.content.cipher import SEGMENT_BYTES, Cipher
from evalledger_ingestion.content.journal import folder_of
from evalledger_ingestion.store.database import Database, Sql, lock_until_commit
from evalledger_kernel.canonical import digest

# Whoever can write to the database must not choose a path.
FILE_NAME = re.compile(r"[0-9a-f]{2}/[0-9a-f]{32}")

_MARKER_OWNER = "store"
_MARKER_DIGEST = digest(b"")
# How many objects to try. More than one, so that a damaged row or a lost file does not shut the team out.
_SAMPLE = 64


def new_file_name() -> str:
    """Returns a random name for a file in the blob store."""
    return f"{secrets.token_hex(1)}/{secrets.token_hex(16)}"


class StorageBinding:
    """Checks that this process has a team's content key and blob store, and moves its files to a bucket."""

    def __init__(self, database: Database, cipher: Cipher, folder: FolderBlobStore, bucket: BlobStore | None) -> None:
        self._database = database
        self._cipher = cipher
        self._folder = folder
        self._bucket = bucket
        self.blobs: BlobStore = bucket or folder
        self._key_confirmed: set[str] = set()
        self._marker_confirmed: set[str] = set()

    def _decrypts(self, sql: Sql, team: str) -> bool:
        """Says whether this process's key decrypts the team's content. Any key suits a team with none."""
        sql.execute(
            """
            SELECT owner, digest, wrapped_key FROM evalledger.content
            WHERE team = %s AND wrapped_key IS NOT NULL ORDER BY owner, digest LIMIT %s
            """,
            [team, _SAMPLE],
        )
        rows = sql.fetchall()
        if any(self._cipher.can_unwrap(f"{team}/{row['owner']}/{row['digest']}", row["wrapped_key"]) for row in rows):
            self._key_confirmed.add(team)
        return team in self._key_confirmed or not rows

    def has_key(self, team: str) -> bool:
        """Says whether this process has the team's content key."""
        if team in self._key_confirmed:
            return True
        with self._database.autocommit() as sql:
            return self._decrypts(sql, team)

    def require_key(self, sql: Sql, team: str) -> None:
        """Raises unless this process has the team's content key.

        Call it in the transaction that stores an object, so that of two first writers one finds the other's.
        """
        if team not in self._key_confirmed:
            lock_until_commit(sql, f"content/{team}")
            if not self._decrypts(sql, team):
                raise BlobStoreError(
                    "content_key_mismatch",
                    f"team {team}'s content is encrypted with another key than this home's keys/content.key; "
                    "copy that file from the home that stored it, or from a backup",
                )

    def _marker(self, team: str) -> str | None:
        """Returns the file name of the team's marker, if it has one."""
        query = "SELECT file FROM evalledger.content WHERE team = %s AND owner = %s AND digest = %s"
        return next(iter(self._database.column(query, [team, _MARKER_OWNER, _MARKER_DIGEST])), None)

    def _wrong_store_error(self, team: str) -> BlobStoreError:
        found = "this process uses a different one" if self._bucket else "this process has none configured"
        return BlobStoreError(
            "content_store_mismatch",
            f"team {team}'s content is in a bucket, and {found}; "
            "set EVALLEDGER_CONTENT_URL and the AWS_ variables to the values that the ledger's other processes use",
        )

    def check_marker(self, team: str) -> bool:
        """Says whether the team has a marker, and raises if the marker is in another blob store."""
        if team not in self._marker_confirmed and (marker := self._marker(team)):
            if not self.blobs.has(marker):
                raise self._wrong_store_error(team)
            self._marker_confirmed.add(team)
        return team in self._marker_confirmed

    def has_key_and_store(self, team: str) -> bool:
        """Says whether this process has the team's key and blob store, and so may remove its files."""
        try:
            return self.has_key(team) and (self.check_marker(team) or not self._bucket)
        except BlobStoreError as error:
            if error.code != "content_store_mismatch":
                raise
            return False

    def require(self, team: str) -> None:
        """Raises unless this process may write the team's files. Call it before writing to the blob store.

        The first process with a bucket makes that bucket the team's.
        """
        if team not in self._key_confirmed:
            with self._database.transaction() as sql:
                self.require_key(sql, team)
        if not self.check_marker(team) and self._bucket:
            self._make_marker(team)
            self.check_marker(team)

    def _make_marker(self, team: str) -> None:
        """Makes this bucket the team's, unless the team has files and they are somewhere else."""
        query = """
            SELECT file FROM evalledger.content
            WHERE team = %s AND file IS NOT NULL AND wrapped_key IS NOT NULL LIMIT %s
        """
        files = self._database.column(query, [team, _SAMPLE])
        if files and not any(map(self.blobs.has, files)):
            raise BlobStoreError(
                "content_store_mismatch",
                f"team {team}'s files are in neither the bucket nor this home's content/; "
                "set EVALLEDGER_CONTENT_URL first in the home that has them, and run `evalledger doctor` there",
            )
        wrapped_key, encrypted = self._cipher.encrypt(f"{team}/{_MARKER_OWNER}/{_MARKER_DIGEST}", [b""])
        name = new_file_name()
        self.blobs.put(name, encrypted)
        with self._database.transaction() as sql:
            self.require_key(sql, team)
            is_first = sql.execute(
                """
                INSERT INTO evalledger.content (team, owner, digest, size, wrapped_key, file)
                VALUES (%s, %s, %s, 0, %s, %s) ON CONFLICT DO NOTHING
                """,
                [team, _MARKER_OWNER, _MARKER_DIGEST, wrapped_key, name],
            ).rowcount
        if not is_first:
            self.blobs.remove(name)

    def move_to_bucket(self, team: str, origin: str) -> None:
        """Moves the team's files and journal from the folder to the bucket. The next call finishes a broken move."""
        if not self._bucket or not self._folder.root.exists():
            return
        marker = self._marker(team)
        if marker and not (self._folder.has(marker) or self._bucket.has(marker)):
            raise self._wrong_store_error(team)
        names = [f"{folder_of(origin)}/{name}" for name in self._folder.names(folder_of(origin))]
        found = (str(path.relative_to(self._folder.root)) for path in self._folder.root.glob("??/*"))
        if files := list(filter(FILE_NAME.fullmatch, found)):
            query = "SELECT file FROM evalledger.content WHERE team = %s AND file IN (SELECT unnest(%b::text[]))"
            names += self._database.column(query, [team, files])
        for name in names:
            with suppress(FileNotFoundError):  # Another process of this home has moved it.
                self._bucket.put(name, self._folder.get(name, SEGMENT_BYTES))
                self._folder.remove(name)
