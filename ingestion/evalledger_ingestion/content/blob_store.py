"""Defines the blob store, which keeps encrypted files outside the database, and implements it in a folder."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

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
        """Removes the blob, if it is there."""


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FolderBlobStore:
    """The blob store in a local folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, name: str, blocks: Iterable[bytes]) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".draft-{path.name}-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                file.writelines(blocks)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        for folder in path.parents[: name.count("/") + 2]:
            _sync(folder)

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
        (self.root / name).unlink(missing_ok=True)

    def remove_drafts(self, name: str) -> None:
        """Removes the temporary files of a process that was killed while it wrote this blob."""
        path = self.root / name
        for draft in path.parent.glob(f".draft-{path.name}-*"):
            draft.unlink(missing_ok=True)
