"""Measures and lists what a runner wrote. The host has more rights than the runner had, so it follows no link."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# What even an empty file costs, so that the size limit bounds their number too.
_BLOCK_BYTES = 4096


class UnsafeOutputError(Exception):
    """The runner's output has a link or a special file, or cannot be listed."""


def entries_of(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the path and status of everything below a folder."""
    pending = [str(folder)]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as found:
            for entry in found:
                with suppress(FileNotFoundError):  # The runner may still be at work.
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
                    yield entry.path, status


def size_on_disk(status: os.stat_result) -> int:
    return max(status.st_size, _BLOCK_BYTES)


def written_bytes(folder: Path, limit: int, sizes_before: Mapping[str, int]) -> int:
    """Returns how many bytes a folder's entries have gained over `sizes_before`, by path.

    It stops counting once past `limit`. A folder that cannot be measured counts as past it.
    """
    size = 0
    try:
        for path, status in entries_of(folder):
            size += max(size_on_disk(status) - sizes_before.get(path, 0), 0)
            if size > limit:
                break
    except OSError:
        return limit + 1
    return size


def output_files(folder: Path) -> list[str]:
    """Returns the names of the files that an ended runner left. Raises if any is a link or a special file."""
    try:
        entries = list(entries_of(folder))
    except OSError as error:
        raise UnsafeOutputError(f"the runner left output that cannot be listed: {error.strerror}") from None
    names = []
    for path, status in entries:
        name = os.path.relpath(path, folder)
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            names.append(name)
        elif not stat.S_ISDIR(status.st_mode):
            raise UnsafeOutputError(f"the runner left a link or special file in its output: {name}")
    return sorted(names)
