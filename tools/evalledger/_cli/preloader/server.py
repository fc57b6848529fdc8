"""The preloader's own process, which is given the home and the number of seconds for which it may be idle."""

import gc
import json
import os
import select
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

from evalledger._cli.preloader import identity
from evalledger._cli.preloader.loading import LoadedCode

_HOME_POLL_SECONDS = 0.1


def _end_with_caller(connection: socket.socket) -> None:
    """Waits until the caller's end of the connection closes, and then ends this process.

    SIGIO would need no thread, but the kernel may send one for the request after the request has been read.
    """
    with suppress(OSError):
        connection.recv(1)
    os._exit(0)


def _take_callers_place(connection: socket.socket) -> list[str]:
    """Takes on the caller's standard streams, working folder and environment, and returns its arguments."""
    *streams, folder = socket.recv_fds(connection, 1, 4)[1]
    with connection.makefile("rb") as reader:
        request = json.loads(reader.readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # Python's own streams remember what kind of file they were opened on.
    sys.stdin, sys.stdout, sys.stderr = (
        os.fdopen(number, "w" if number else "r", encoding=encoding, errors=errors, closefd=False)
        for number, (encoding, errors) in enumerate(request["encodings"])
    )
    sys.stderr.reconfigure(line_buffering=True)
    os.fchdir(folder)
    os.close(folder)
    os.environ.clear()
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    return list(request["arguments"])


def _run_for_caller(connection: socket.socket) -> None:
    """Runs the caller's command in this process, which is a new fork, and sends its exit code."""
    from evalledger._cli.invocation import run_command

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection.sendall(b"%d" % os.getpid())
    arguments = _take_callers_place(connection)
    Thread(target=_end_with_caller, args=[connection], daemon=True).start()
    exit_code = run_command(arguments)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # The command has already said so, if it could not write.
            stream.close()
    connection.sendall(b"%d" % exit_code)


def serve(home: Path, idle_seconds: int) -> None:
    """Forks for each caller, until none has come for `idle_seconds`, the home has gone or the code has changed."""
    gc.set_threshold(50_000)
    # The signals that the first caller blocked or ignored must still reach the commands of later callers.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that the kernel reaps the forks.
    with socket.socket(socket.AF_UNIX) as listener:
        # Before loading, so that a second preloader ends here and an early caller waits for this one.
        listener.bind(identity.address())
        listener.listen()
        code = LoadedCode()
        last_used = time.monotonic()
        while home.is_dir() and time.monotonic() - last_used < idle_seconds:
            if not select.select([listener], [], [], _HOME_POLL_SECONDS)[0]:
                continue
            with listener.accept()[0] as connection:
                if not identity.is_like_this_process(connection):
                    continue
                if not code.is_current():
                    return
                if os.fork() == 0:
                    try:
                        listener.close()
                        _run_for_caller(connection)
                    finally:
                        os._exit(0)
            last_used = time.monotonic()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
