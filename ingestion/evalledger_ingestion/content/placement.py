"""Holds every process of a team to one content key and one shelf, so that the store is never split.

The key is the one that opens what the team already has. A team that uses a bucket has a **mark**: a row that names
an empty object there. Any shelf that has the mark is the team's, so a bucket can be copied, renamed or brought home.
"""

import re
import secrets
from contextlib import suppress

from evalledger_ingestion.content.cipher import SEGMENT_BYTES, Cipher
from evalledger_ingestion.content.journal import folder_of
from evalledger_ingestion.content.shelf import Folder, Shelf, StoreError
from evalledger_ingestion.store.database import Database, Sql, lock_until_commit
from evalledger_kernel.canonical import digest

# Whoever can write to the database must not choose a path.
FILE_NAME = re.compile(r"[0-9a-f]{2}/[0-9a-f]{32}")

_MARK_OWNER, _MARK_DIGEST = "store", digest(b"")
# More than one, so that a damaged row or a lost file does not shut the team out.
_SAMPLE = 64


def new_file_name() -> str:
    return f"{secrets.token_hex(1)}/{secrets.token_hex(16)}"


class Placement:
    def __init__(self, database: Database, cipher: Cipher, folder: Folder, bucket: Shelf | None) -> None:
        self._database, self._cipher, self._folder, self._bucket = database, cipher, folder, bucket
        self.shelf: Shelf = bucket or folder
        self._opened: set[str] = set()
        self._marked: set[str] = set()

    def _opens(self, sql: Sql, team: str) -> bool:
        sql.execute(
            """
            SELECT owner, digest, wrapped_key FROM evalledger.content
            WHERE team = %s AND wrapped_key IS NOT NULL ORDER BY owner, digest LIMIT %s
            """,
            [team, _SAMPLE],
        )
        rows = sql.fetchall()
        if any(self._cipher.opens(f"{team}/{row['owner']}/{row['digest']}", row["wrapped_key"]) for row in rows):
            self._opened.add(team)
        return team in self._opened or not rows

    def has_key(self, team: str) -> bool:
        if team in self._opened:
            return True
        with self._database.reading() as sql:
            return self._opens(sql, team)

    def require_key(self, sql: Sql, team: str) -> None:
        """In the transaction that stores an object, so that of two first writers one finds the other's."""
        if team not in self._opened:
            lock_until_commit(sql, f"content/{team}")
            if not self._opens(sql, team):
                raise StoreError(
                    "content_key_mismatch",
                    f"team {team}'s content is under another key than this home's keys/content.key; copy that file "
                    "from the home that stored it, or from a backup",
                )

    def _mark(self, team: str) -> str | None:
        with self._database.reading() as sql:
            query = "SELECT file FROM evalledger.content WHERE team = %s AND owner = %s AND digest = %s"
            row = sql.execute(query, [team, _MARK_OWNER, _MARK_DIGEST]).fetchone()
        return row["file"] if row else None

    def _elsewhere(self, team: str) -> StoreError:
        found = "this is another one" if self._bucket else "this process has none"
        return StoreError(
            "content_store_mismatch",
            f"team {team}'s content is in a bucket, and {found}; "
            "set EVALLEDGER_CONTENT_URL and the AWS_ variables as the ledger's other processes have them",
        )

    def is_marked(self, team: str) -> bool:
        """Raises if the mark is on another shelf."""
        if team not in self._marked and (mark := self._mark(team)):
            if not self.shelf.has(mark):
                raise self._elsewhere(team)
            self._marked.add(team)
        return team in self._marked

    def is_here(self, team: str) -> bool:
        """Whether the team's objects are this process's to remove."""
        try:
            return self.has_key(team) and (self.is_marked(team) or not self._bucket)
        except StoreError as error:
            if error.code != "content_store_mismatch":
                raise
            return False

    def require(self, team: str) -> None:
        """Before anything goes on the shelf. The first process with a bucket makes it the team's."""
        if team not in self._opened:
            with self._database.transaction() as sql:
                self.require_key(sql, team)
        if not self.is_marked(team) and self._bucket:
            self._make_mark(team)
            self.is_marked(team)

    def _make_mark(self, team: str) -> None:
        with self._database.reading() as sql:
            sql.execute(
                """
                SELECT file FROM evalledger.content
                WHERE team = %s AND file IS NOT NULL AND wrapped_key IS NOT NULL LIMIT %s
                """,
                [team, _SAMPLE],
            )
            files = [row["file"] for row in sql]
        if files and not any(map(self.shelf.has, files)):
            raise StoreError(
                "content_store_mismatch",
                f"team {team}'s files are in neither the bucket nor this home's content/; "
                "set EVALLEDGER_CONTENT_URL first in the home that has them, and run `evalledger doctor` there",
            )
        wrapped_key, sealed = self._cipher.seal(f"{team}/{_MARK_OWNER}/{_MARK_DIGEST}", [b""])
        self.shelf.put(name := new_file_name(), sealed)
        with self._database.transaction() as sql:
            self.require_key(sql, team)
            is_first = sql.execute(
                """
                INSERT INTO evalledger.content (team, owner, digest, size, wrapped_key, file)
                VALUES (%s, %s, %s, 0, %s, %s) ON CONFLICT DO NOTHING
                """,
                [team, _MARK_OWNER, _MARK_DIGEST, wrapped_key, name],
            ).rowcount
        if not is_first:
            self.shelf.remove(name)

    def move_in(self, team: str, origin: str) -> None:
        """Moves the team's files and journal from the folder to the bucket. The next call finishes a broken one."""
        if not self._bucket or not self._folder.root.exists():
            return
        if (mark := self._mark(team)) and not (self._folder.has(mark) or self._bucket.has(mark)):
            raise self._elsewhere(team)
        names = [f"{folder_of(origin)}/{name}" for name in self._folder.names(folder_of(origin))]
        found = (str(path.relative_to(self._folder.root)) for path in self._folder.root.glob("??/*"))
        if files := list(filter(FILE_NAME.fullmatch, found)):
            with self._database.reading() as sql:
                query = "SELECT file FROM evalledger.content WHERE team = %s AND file IN (SELECT unnest(%b::text[]))"
                names += [row["file"] for row in sql.execute(query, [team, files])]
        for name in names:
            with suppress(FileNotFoundError):  # Another process of this home has moved it.
                self._bucket.put(name, self._folder.get(name, SEGMENT_BYTES))
                self._folder.remove(name)
