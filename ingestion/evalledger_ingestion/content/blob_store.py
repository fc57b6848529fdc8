"""Defines the blob store, which keeps encrypted files outside the database, and implements it in a folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from evalledger_schemas import durable
from evalledger_schemas.errors import UnavailableError


class BlobStoreError(UnavailableError):
    """This process cannot use the blob store. That says nothing of any object, so it is never recorded as a loss."""


class BlobStore(Protocol):
    """Stores bytes under names that are relative paths.

    The folder and the bucket lay them out alike, so a copy of one serves as the other.
    """

    def put(self, name: str, blocks: Iterable[bytes]) -> None:
        """Stores the blocks under `name`, durably. If `blocks` raises, nothing has changed."""

    def get(self, name: str, size: int) -> Iterator[bytes]:
        """Yields the blob in blocks of exactly `size`, but for the last.

        Raises `FileNotFoundError` if there is none.
        """

    def has(self, name: str) -> bool: ...

    def names(self, folder: str, start: str = "") -> set[str]:
        """Returns the last parts of the names directly in `folder` that begin with `start`."""

    def remove(self, name: str) -> None:
        """Removes the blob durably, if it is there."""


class FolderBlobStore:
    """The blob store in a local folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._lasting_folders: set[Path] = set()

    def put(self, name: str, blocks: Iterable[bytes]) -> None:
        path = self.root / name
        if path.parent not in self._lasting_folders or not path.parent.is_dir():
            durable.make_folder(path.parent)
            self._lasting_folders.add(path.parent)
        durable.write_file(path, blocks)

    def get(self, name: str, size: int) -> Iterator[bytes]:
        with (self.root / name).open("rb") as file:
            yield from iter(partial(file.read, size), b"")

    def has(self, name: str) -> bool:
        return (self.root / name).is_file()

    def names(self, folder: str, start: str = "") -> set[str]:
        path = self.root / folder
        with suppress(FileNotFoundError), os.scandir(path) as found:
            return {one.name for one in found if one.name.startswith(start) and one.name[0] != "." and one.is_file()}
        # A disk that is not mounted must not pass for an empty one.
        if broken := [one for one in (path, *path.parents) if one.is_symlink() and not one.exists()]:
            raise BlobStoreError("storage_unavailable", f"{broken[0]} is a link to a folder that is not there")
        return set()

    def remove(self, name: str) -> None:
        durable.remove_file(self.root / name)

    def remove_drafts(self, name: str) -> None:
        """Removes the temporary files of a process that was killed while it wrote this blob."""
        durable.remove_drafts(self.root / name)
