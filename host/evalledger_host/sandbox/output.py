"""What a runner wrote. The host reads it with more rights than the runner had, so it follows nothing."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# What even an empty file costs, so that the size limit bounds their number too.
_BLOCK_BYTES = 4096


class UnsafeOutputError(Exception):
    pass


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
    """A folder that cannot be measured could hide any amount."""
    try:
        for _, status in _entries(folder):
            if (limit := limit - max(status.st_size, _BLOCK_BYTES)) < 0:
                return True
    except OSError:
        return True
    return False


def output_files(folder: Path) -> list[str]:
    """Once the runner has ended. One link or special file refuses the whole output."""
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
