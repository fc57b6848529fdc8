"""The throwaway copy of a suite's files, in which a command runs and may write.

The host never reads what is in it, so the pinned files are what every later attempt and reading sees. It is a copy, and
no overlay, because bubblewrap 0.8 has none and a machine without a sandbox can mount nothing.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalledger_host.sandbox.output import entries_of, size_on_disk, written_bytes
from evalledger_host.scratch import remove_folder


def _copy_writable(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    Path(target).chmod(Path(source).stat().st_mode | 0o200)


class Layer:
    """A writable copy, in `folder`, of the files in `pinned`."""

    def __init__(self, pinned: Path, folder: Path) -> None:
        self.pinned = pinned
        self.folder = folder
        self._copied_sizes: dict[str, int] = {}
        self._copied_state: dict[str, tuple[int, int, int]] = {}

    def _state(self) -> dict[str, tuple[int, int, int]]:
        """Returns what tells a changed file or folder: no command can set back the time of a change."""
        entries = [(str(self.folder), self.folder.lstat()), *entries_of(self.folder)]
        return {path: (status.st_ino, status.st_ctime_ns, status.st_size) for path, status in entries}

    def _is_untouched(self) -> bool:
        try:
            return self._state() == self._copied_state
        except OSError:
            return False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Provides the copy for one command, and then throws away whatever the command changed.

        A copy that is untouched is kept for the next command, since a subject is started once for each question.
        """
        if not self.folder.exists():
            shutil.copytree(self.pinned, self.folder, symlinks=True, copy_function=_copy_writable)
            self._copied_sizes = {path: size_on_disk(status) for path, status in entries_of(self.folder)}
            self._copied_state = self._state()
        try:
            yield
        finally:
            if not self._is_untouched():
                remove_folder(self.folder)

    def written_bytes(self, limit: int) -> int:
        """Returns how much the command has added to the copy, counting no further than just past `limit`."""
        return written_bytes(self.folder, limit, self._copied_sizes)
