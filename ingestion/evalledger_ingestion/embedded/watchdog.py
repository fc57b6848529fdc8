"""Stops the embedded server once its last user has gone, however that user ended.

The kernel drops a dead process's file locks, so three of them tell the truth even after `kill -9`:

- `users.lock` is shared by every command that uses the server. Whoever gets it alone may stop the server.
- `server.lock` is inherited by the server and all its children: while it is held, one of them lives.
- `keeper.lock` is inherited by the one watchdog process, which waits for `users.lock`.

This file is also the watchdog's script, and so imports only the standard library.
"""

import fcntl
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

SOCKET_PREFIX = "evalledger-pg-"
# Every command waits for one start and one stop.
POLL_SECONDS = 0.002


def try_lock(file: BinaryIO) -> bool:
    """Takes an exclusive lock on the file if nobody holds one, and says whether it did."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def server_status(folder: Path) -> list[str]:
    """Returns the lines of `postmaster.pid`: the process id is the first, and the state the eighth."""
    try:
        return (folder / "data" / "postmaster.pid").read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return []


def remove_stale_files(folder: Path) -> None:
    """Removes a stopped server's process id file and socket. The caller holds `server.lock`.

    A stale process id may be a zombie's, which would prevent the next start.
    """
    (folder / "data" / "postmaster.pid").unlink(missing_ok=True)
    link = folder / "socket"
    if link.is_symlink():
        if (sockets := link.readlink()).name.startswith(SOCKET_PREFIX):
            shutil.rmtree(sockets, ignore_errors=True)
        link.unlink()


def stop_server(folder: Path, server_lock: BinaryIO) -> None:
    """Stops the server, and waits until it has gone. The caller holds `users.lock` exclusively."""
    asked = False
    while not try_lock(server_lock):
        if not asked and (status := server_status(folder)):
            asked = True
            with suppress(ProcessLookupError):
                os.kill(int(status[0]), signal.SIGINT)  # A fast shutdown: roll back, checkpoint, exit.
        time.sleep(POLL_SECONDS)
    remove_stale_files(folder)


def watch(folder: Path, watchdog_lock: int) -> None:
    """Waits until the server has no users, and then stops it."""
    with (folder / "users.lock").open("ab") as users, (folder / "server.lock").open("ab") as server_lock:
        fcntl.flock(users, fcntl.LOCK_EX)
        stop_server(folder, server_lock)
        # Before `users.lock` is let go, or the next user would count on a watchdog that is leaving.
        os.close(watchdog_lock)


if __name__ == "__main__":
    watch(Path(sys.argv[1]), int(sys.argv[2]))
