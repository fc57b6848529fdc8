"""Hands a command to the preloader, or starts one. It imports little, since that time is added to each command."""

import json
import os
import re
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evalledger._cli.preloader import identity

# A preloader that has only just started answers once it has loaded.
_GREETING_SECONDS = 10
# Paths such as the shell's `<(...)`, which mean something else in another process.
_OWN_PATH = re.compile(r"/dev/fd/|/dev/tty\b|/proc/")


def _receive_number(connection: socket.socket) -> int | None:
    message = connection.recv(32)
    return int(message) if message else None


def _can_run_elsewhere(arguments: Sequence[str]) -> bool:
    if "" in os.environ:  # A process can start with a variable that has no name, but cannot set one.
        return False
    has_streams = all((sys.stdin, sys.stdout, sys.stderr))
    return has_streams and not any(map(_OWN_PATH.search, [*arguments, *os.environ.values()]))


def _hand_over(connection: socket.socket, arguments: Sequence[str]) -> int | None:
    """Sends the command to the preloader, and returns the id of the process that runs it, or None if it declines."""
    connection.settimeout(_GREETING_SECONDS)
    connection.connect(identity.address())
    if not identity.is_like_this_process(connection) or (pid := _receive_number(connection)) is None:
        return None
    connection.settimeout(None)
    streams: list[Any] = [sys.stdin, sys.stdout, sys.stderr]
    request = {
        "arguments": list(arguments),
        "environment": dict(os.environ),
        "encodings": [(stream.encoding, stream.errors) for stream in streams],
    }
    folder = os.open(".", os.O_PATH)
    try:
        socket.send_fds(connection, [b"\n"], [0, 1, 2, folder])
    finally:
        os.close(folder)
    connection.sendall(json.dumps(request).encode() + b"\n")
    return pid


def _wait_for_exit_code(connection: socket.socket, pid: int) -> int:
    """Waits for the command to end, and passes on any signal that asks it to stop."""

    def pass_on(kind: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, kind)

    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, pass_on)
    with suppress(OSError):
        if (exit_code := _receive_number(connection)) is not None:
            return exit_code
    from evalledger_schemas.errors import UnavailableError

    raise UnavailableError("interrupted", "the process that ran this command was killed; try again")


def run_in_preloader(arguments: Sequence[str]) -> int | None:
    """Runs the command in a fork of the preloader, and returns its exit code. Returns None if it was not started."""
    if not _can_run_elsewhere(arguments):
        return None
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        if (pid := _hand_over(connection, arguments)) is not None:
            return _wait_for_exit_code(connection, pid)
    return None


def start_preloader() -> None:
    """Starts a preloader, if this home uses its embedded database. A failure only leaves the next command slower."""
    import subprocess

    from evalledger._home import Home
    from evalledger_schemas.errors import BadInputError

    with suppress(OSError, RuntimeError, BadInputError):
        home = Home.from_environment()
        if home.server or home.database_url or not home.preload_seconds or not home.postgres.is_dir():
            return
        identity.address()  # It raises where there is no /proc, and so no way to check a caller.
        subprocess.Popen(
            [sys.executable, "-P", "-m", "evalledger._cli.preloader.server", home.home, str(home.preload_seconds)],
            cwd="/",
            env=identity.start_variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
