"""Measures and lists what a runner wrote. The host has more rights than the runner had, so it follows no link."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# What even an empty file costs, so that the size limit bounds their number too.
_BLOCK_BYTES = 4096


class UnsafeOutputError(Exception):
    """The runner's output has a link or a special file, or cannot be listed."""


def _entries(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    pending = [str(folder)]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as found:
            for entry in found:
                with suppress(FileNotFoundError):  # The runner may still be at work.
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
                    yield entry.path, status


def is_larger_than(folder: Path, limit: int) -> bool:
    """Says whether a folder holds more than `limit` bytes. One that cannot be measured counts as larger."""
    size = 0
    try:
        for _, status in _entries(folder):
            size += max(status.st_size, _BLOCK_BYTES)
            if size > limit:
                return True
    except OSError:
        return True
    return False


def output_files(folder: Path) -> list[str]:
    """Returns the names of the files that an ended runner left. Raises if any is a link or a special file."""
    try:
        entries = list(_entries(folder))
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
