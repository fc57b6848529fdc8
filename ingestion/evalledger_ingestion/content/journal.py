"""Keeps the journal of erasures: a copy, outside the database, of each event that destroyed content.

An entry is encrypted under the content key and bound to its name, so whoever can write to the blob store cannot order
an erasure. Names never clash, so two copies of a journal are joined by copying one over the other.
"""

from typing import Literal

from cryptography.exceptions import InvalidTag
from pydantic import ValidationError

from evalledger_ingestion.content.blob_store import BlobStore, BlobStoreError
from evalledger_ingestion.content.cipher import SEGMENT_BYTES, WRAPPED_KEY_BYTES, Cipher
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_schemas.base import Document


class JournalEntry(Document):
    """The signed events of one erasure.

    `traces` are those of an erased run, which a backup from before the run's end does not know.
    """

    format: Literal[1] = 1
    lines: list[str]
    traces: list[str]

    @property
    def events(self) -> list[Event]:
        return [read_admitted(line.encode()) for line in self.lines]


def folder_of(origin: str) -> str:
    """Returns the blob store's folder for the journal of the log with this origin."""
    return f"erasures/{origin.rpartition('/')[2]}"


class ErasureJournal:
    """Reads and writes the entries of one log's journal of erasures."""

    def __init__(self, blobs: BlobStore, cipher: Cipher, origin: str) -> None:
        self._blobs = blobs
        self._cipher = cipher
        self._folder = folder_of(origin)

    def names(self, start: str = "") -> set[str]:
        """Returns the names of the entries that begin with `start`."""
        return self._blobs.names(self._folder, start)

    def write(self, name: str, entry: JournalEntry) -> None:
        path = f"{self._folder}/{name}"
        wrapped_key, encrypted = self._cipher.encrypt(path, [entry.model_dump_json().encode()])
        self._blobs.put(path, [wrapped_key, *encrypted])

    def read(self, name: str) -> JournalEntry | None:
        """Returns the entry, or None if there is none. A damaged one raises."""
        path = f"{self._folder}/{name}"
        try:
            data = b"".join(self._blobs.get(path, SEGMENT_BYTES))
        except FileNotFoundError:
            return None
        try:
            (text,) = self._cipher.decrypt(path, data[:WRAPPED_KEY_BYTES], [data[WRAPPED_KEY_BYTES:]])
            return JournalEntry.model_validate_json(text)
        except (InvalidTag, ValidationError, ValueError):
            raise BlobStoreError(
                "journal_damaged",
                f"{path} in the content store cannot be read, and may be an erasure that this database lacks; "
                "put back a good copy, or remove it and repeat that erasure",
            ) from None

    def remove(self, name: str) -> None:
        self._blobs.remove(f"{self._folder}/{name}")
