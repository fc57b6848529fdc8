"""Tracks which runs this home's commands are making, by file locks that are dropped when a command dies.

A lease in the database outlasts a cut connection and a failover, so it cannot show that its holder has just died. These
locks do show it, to the next command on the same home.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evalledger_host.scratch import lock_folder


class RunningCommands:
    """Keeps an empty, locked folder for each run, named for the run and its lease."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def mark(self, run: str, lease: str) -> Iterator[None]:
        """Marks the run as being made by this command, until the block ends."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker = self._folder / f"{run}.{lease}"
        with ExitStack() as held:
            with lock_folder(self._folder):
                marker.mkdir()
                held.enter_context(lock_folder(marker))
            yield
            # After an error it stays, so that the next command gives up the lease if this one could not.
            marker.rmdir()

    def clear_dead(self, release: Callable[[str, str], None]) -> list[str]:
        """Calls `release` with the run and lease of each command that has died. Returns the runs of the others."""
        live: list[str] = []
        if not self._folder.is_dir():
            return live
        with lock_folder(self._folder):
            for marker in self._folder.glob("*.*"):
                run, _, lease = marker.name.partition(".")
                try:
                    with suppress(FileNotFoundError), lock_folder(marker, wait=False):
                        release(run, lease)
                        marker.rmdir()
                except BlockingIOError:
                    live.append(run)
        return live
