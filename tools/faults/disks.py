"""A small file system that can really be filled."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

from faults.namespaces import mount

_TOP_UP_SECONDS = 0.005


class Disk:
    """A tmpfs of a fixed size, mounted at `folder`."""

    def __init__(self, folder: Path, megabytes: int) -> None:
        self.folder = folder
        mount(folder, megabytes)

    def _top_up(self, descriptor: int) -> None:
        while free := shutil.disk_usage(self.folder).free:
            try:
                os.posix_fallocate(descriptor, os.fstat(descriptor).st_size, (free + 1) // 2)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    @contextmanager
    def full(self) -> Iterator[None]:
        """Keeps the disk full inside the block. Space that is freed meanwhile is taken too."""
        ballast = self.folder / "ballast"
        stop = Event()
        with ballast.open("wb") as file:

            def keep_full() -> None:
                while not stop.wait(_TOP_UP_SECONDS):
                    self._top_up(file.fileno())

            self._top_up(file.fileno())
            thread = Thread(target=keep_full, daemon=True)
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()
                ballast.unlink()
