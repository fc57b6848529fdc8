"""Makes temporary working folders, and removes those that a killed command left behind."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def lock_folder(folder: Path, wait: bool = True) -> Iterator[None]:
    """Holds an exclusive file lock on a folder. Without `wait`, it raises BlockingIOError if another process has it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def remove_folder(folder: Path) -> None:
    """Removes a folder, even if a suite left it unreadable, or nested deeper than `shutil.rmtree` can follow."""
    path = os.pathsep.join([os.defpath, *os.get_exec_path()])
    for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
        subprocess.run([*command, folder], env={"PATH": path}, capture_output=True)


def remove_abandoned_folders(parent: Path) -> None:
    """Removes each folder under `parent` that no running command has locked."""
    if parent.is_dir():
        with lock_folder(parent):
            for folder in parent.iterdir():
                with suppress(BlockingIOError, FileNotFoundError), lock_folder(folder, wait=False):
                    remove_folder(folder)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Makes a folder under `parent`, which is locked during the `with` block and removed after it."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    remove_abandoned_folders(parent)
    with ExitStack() as held:
        with lock_folder(parent):
            folder = Path(tempfile.mkdtemp(dir=parent))
            held.enter_context(lock_folder(folder))
        held.callback(remove_folder, folder)
        yield folder
