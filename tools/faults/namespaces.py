"""Runs the harness in its own process, mount and network namespaces, so that all it starts ends with it."""

import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from threading import Thread

OPTIONS = ("--map-root-user", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")

_UNSHARE = ["unshare", "--user", *OPTIONS]
# A namespace's first process inherits the children of whatever is killed, and a shell reaps them.
_REAPER = ["sh", "-c", '"$@"; exit $?', "sh"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def run_isolated(command: Sequence[str]) -> int:
    """Runs a command in new namespaces, and returns its exit code.

    A scratch folder is added to its arguments, and is kept if the command fails.
    """
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"], timeout=60).returncode:
        print("This needs the program unshare, and user namespaces.", file=sys.stderr)
        return 2
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, lambda number, _: sys.exit(128 + number))
    folder = tempfile.mkdtemp(prefix="evalledger-faults-")
    status = 0
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("EVALLEDGER_", "PG", "AWS_"))
    }
    variables |= {"no_proxy": "*", "TMPDIR": folder, "AWS_EC2_METADATA_DISABLED": "true"}
    variables |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
    try:
        words = [*_UNSHARE, *_REAPER, *command, folder]
        with subprocess.Popen(words, stdin=subprocess.PIPE, env=variables, start_new_session=True) as inside:
            status = inside.wait()
    finally:
        if not status:
            shutil.rmtree(folder)
    return status


def set_up_namespaces() -> None:
    """Sets up the namespaces from inside, and makes this process exit when the one that started it does."""

    def end_with_input() -> None:
        os.read(0, 1)
        os._exit(1)

    Thread(target=end_with_input, daemon=True).start()
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    mount(Path("/dev/shm"), 64)  # A killed PostgreSQL leaves files there.


def mount(folder: Path, megabytes: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    options = f"size={megabytes}m,mode=700"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True, timeout=60)
