"""Tracks the blob store's files that belong to no object, so that none is left there for good.

A file is listed before it is written, and leaves the list in the transaction that stores its object. Only listed files
are removed. One that this database has never heard of may belong to another ledger, or to a later backup.
"""

from collections.abc import Sequence

from evalledger_ingestion.content.binding import FILE_NAME
from evalledger_ingestion.content.blob_store import BlobStore, BlobStoreError, FolderBlobStore
from evalledger_ingestion.store.database import Database, Sql


def register(sql: Sql, team: str, file: str, size: int) -> None:
    """Lists a file that is about to be written."""
    sql.execute("INSERT INTO evalledger.loose_files VALUES (%s, %s, %s, false)", [team, file, size])


def mark_stored(sql: Sql, team: str, file: str) -> None:
    """Takes a file off the list because an object has it. It raises if a sweep has already discarded the file."""
    sql.execute("DELETE FROM evalledger.loose_files WHERE team = %s AND file = %s AND NOT discarded", [team, file])
    if not sql.rowcount:
        raise BlobStoreError("storage_unavailable", "the upload took too long and was discarded; send it again")


def discard(sql: Sql, team: str, file: str) -> None:
    """Marks the file for removal, unless an object already has it."""
    sql.execute("UPDATE evalledger.loose_files SET discarded = true WHERE team = %s AND file = %s", [team, file])


def delete_objects(sql: Sql, team: str, owner: str, digests: Sequence[str], *, erased: bool) -> None:
    """Deletes the rows of those that are readable, or else of those that are `erased`, and discards their files."""
    sql.execute(
        """
        WITH deleted AS (
            DELETE FROM evalledger.content
            WHERE team = %s AND owner = %s AND digest = ANY(%b::text[]) AND (wrapped_key IS NULL) = %s
            RETURNING team, file, size
        )
        INSERT INTO evalledger.loose_files SELECT *, true FROM deleted WHERE file IS NOT NULL ON CONFLICT DO NOTHING
        """,
        [team, owner, list(digests), erased],
    )


def discard_stale(database: Database, team: str, grace_seconds: float) -> list[str]:
    """Discards the files whose writers have been silent for that long, and returns all that are discarded."""
    statement = """
        UPDATE evalledger.loose_files SET discarded = true
        WHERE team = %s AND (discarded OR started_at < now() - make_interval(secs => %s)) RETURNING file
    """
    return database.column(statement, [team, grace_seconds])


def remove(database: Database, blobs: BlobStore, team: str, file: str) -> None:
    """Removes a discarded file, and whatever a killed writer left of it."""
    if FILE_NAME.fullmatch(file):
        blobs.remove(file)
        if isinstance(blobs, FolderBlobStore):
            blobs.remove_drafts(file)
    database.execute("DELETE FROM evalledger.loose_files WHERE team = %s AND file = %s", [team, file])
