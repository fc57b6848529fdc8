"""Writes files so that they outlast a loss of power.

A file's bytes last once the file is synced, and a name lasts once its folder is. Until then a disk may keep any part of
a change, in any order. So bytes are synced before they get their name, and the name before the caller is told.

It is in this package because both the host and the ledger need it, and the kernel may do no I/O.
"""

import errno
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def sync(path: Path) -> None:
    """Makes a file's bytes last, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some shared and read-only file systems have no way to sync a folder.
        if error.errno not in (errno.EINVAL, errno.EROFS) or not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    """Makes everything in a folder last, but not the folder's own name."""
    for path in folder.iterdir():
        if path.is_dir():
            sync_tree(path)
        else:
            sync(path)
    sync(folder)


def sync_name(path: Path) -> None:
    """Makes the name of a file or folder last, and the name of each folder above it on the same file system.

    A folder that is already there may be just as new: another process can have made it, and not synced it.
    """
    path = path.resolve()
    device = path.parent.stat().st_dev
    for folder in path.parents:
        if folder.stat().st_dev != device:
            break
        with suppress(PermissionError):  # A folder that this user may not read is not one that evalledger made.
            sync(folder)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Makes a folder and those above it, unless they are there, and makes their names last."""
    folder.mkdir(mode=mode, parents=True, exist_ok=True)
    sync_name(folder)


def write_file(path: Path, blocks: Iterable[bytes], mode: int = 0o666, replace: bool = True) -> None:
    """Writes a file in an existing folder, whole or not at all. Without `replace`, an existing file is kept."""
    draft = path.with_name(f"{_draft_prefix(path)}{secrets.token_hex(8)}")
    file = os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")
    try:
        with file:
            file.writelines(blocks)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def remove_file(path: Path) -> None:
    """Removes a file for good, if it is there."""
    path.unlink(missing_ok=True)
    # Even if it was not there, since a process that removed it may have been killed before it synced.
    with suppress(FileNotFoundError):
        sync(path.parent)


def remove_drafts(path: Path) -> None:
    """Removes what is left of each `write_file` of this path that was cut short."""
    for draft in path.parent.glob(f"{_draft_prefix(path)}*"):
        remove_file(draft)


def _draft_prefix(path: Path) -> str:
    return f".draft-{path.name[:50]}-"  # Shortened, so that the longest name still leaves room for the rest.
