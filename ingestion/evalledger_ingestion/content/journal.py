"""The journal of erasures: a copy, outside the database, of each event that destroyed content.

An entry is sealed under the content key and bound to its name, so whoever can write to the shelf cannot order an
erasure. Names never clash, so two copies of a journal are joined by copying one over the other.
"""

from typing import Literal

from cryptography.exceptions import InvalidTag
from pydantic import ValidationError

from evalledger_ingestion.content.cipher import SEGMENT_BYTES, WRAPPED_KEY_BYTES, Cipher
from evalledger_ingestion.content.shelf import Shelf, StoreError
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_schemas.base import Document


class Entry(Document):
    """`traces` are those of an erased run, which a backup from before its end does not know."""

    format: Literal[1] = 1
    lines: list[str]
    traces: list[str]

    @property
    def events(self) -> list[Event]:
        return [read_admitted(line.encode()) for line in self.lines]


def folder_of(origin: str) -> str:
    return f"erasures/{origin.rpartition('/')[2]}"


class Journal:
    """Of one log."""

    def __init__(self, shelf: Shelf, cipher: Cipher, origin: str) -> None:
        self._shelf, self._cipher, self._folder = shelf, cipher, folder_of(origin)

    def names(self, start: str = "") -> set[str]:
        return self._shelf.names(self._folder, start)

    def write(self, name: str, entry: Entry) -> None:
        wrapped_key, sealed = self._cipher.seal(path := f"{self._folder}/{name}", [entry.model_dump_json().encode()])
        self._shelf.put(path, [wrapped_key, *sealed])

    def read(self, name: str) -> Entry | None:
        try:
            data = b"".join(self._shelf.get(path := f"{self._folder}/{name}", SEGMENT_BYTES))
        except FileNotFoundError:
            return None
        try:
            (text,) = self._cipher.unseal(path, data[:WRAPPED_KEY_BYTES], [data[WRAPPED_KEY_BYTES:]])
            return Entry.model_validate_json(text)
        except (InvalidTag, ValidationError, ValueError):
            raise StoreError(
                "journal_damaged",
                f"{path} in the content store cannot be read, and may be an erasure that this database lacks; "
                "put back a good copy, or remove it and repeat that erasure",
            ) from None

    def remove(self, name: str) -> None:
        self._shelf.remove(f"{self._folder}/{name}")
