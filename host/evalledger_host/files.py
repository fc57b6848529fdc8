"""Hashes, reads and writes files, with limits on size and with errors that a user can act on."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, cast

from evalledger_schemas import durable
from evalledger_schemas.errors import BadInputError

_TAIL_BYTES = 4_000


@dataclass(frozen=True)
class HashedFile:
    """A file with its digest and size. `name` is what a message calls it."""

    path: Path
    name: str
    digest: str
    size: int

    def starts_with(self, opening: bytes) -> bool:
        with self.path.open("rb") as source:
            return source.read(len(opening)) == opening


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Returns an iterator over the rest of a file, in blocks of 1 MiB."""
    return iter(partial(file.read, 1 << 20), b"")


@contextmanager
def spool_to_file(blocks: Iterable[bytes]) -> Iterator[BinaryIO]:
    """Writes blocks to a temporary file with no name, so that they can be read more than once."""
    with tempfile.TemporaryFile() as file:
        file.writelines(blocks)
        file.seek(0)
        yield cast(BinaryIO, file)


def hash_file(path: Path, name: str, limit: int, copy_to: Path | None = None) -> HashedFile:
    """Hashes a file of at most `limit` bytes.

    With `copy_to`, it returns a copy that has exactly the hashed bytes, whatever happens to the original.
    """
    too_large = BadInputError("too_large", f"{name} is past the limit of {limit:,} bytes")
    hasher = hashlib.sha256()
    size = 0
    with open_input(path, name) as source, copy_to.open("xb") if copy_to else nullcontext() as copy:
        if os.fstat(source.fileno()).st_size > limit:
            raise too_large
        for block in blocks_of(source):
            size += len(block)
            if size > limit:
                raise too_large
            hasher.update(block)
            if copy:
                copy.write(block)
    return HashedFile(copy_to or path, name, f"sha256:{hasher.hexdigest()}", size)


def open_input(path: Path, name: str | None = None) -> BinaryIO:
    """Opens a file that the user named. A failure is raised as bad input, and not as an outage."""
    try:
        return path.open("rb")
    except OSError as error:
        raise BadInputError("unreadable_file", f"cannot read {name or path}: {error.strerror}") from None


def read_input(path: Path, limit: int) -> bytes:
    """Returns the content of a file that the user named, which may have at most `limit` bytes."""
    with open_input(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise BadInputError("too_large", f"{path} is past the limit of {limit:,} bytes")
    return data


def tail_of(log: Path) -> list[str]:
    """Returns the last lines of a log that are not blank."""
    with log.open("rb") as file:
        file.seek(-min(log.stat().st_size, _TAIL_BYTES), os.SEEK_END)
        return [line.rstrip() for line in file.read().decode(errors="replace").splitlines() if line.strip()][-15:]


def write_private(path: Path, data: bytes, replace: bool = False) -> None:
    """Writes a file atomically and durably, with mode 0600. Without `replace`, an existing file is kept."""
    durable.make_folder(path.parent, mode=0o700)
    durable.write_file(path, [data], mode=0o600, replace=replace)
