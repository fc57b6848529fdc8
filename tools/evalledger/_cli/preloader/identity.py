"""Decides which callers a preloader may serve: those for which a fork of it is as good as a new process."""

import hashlib
import os
import socket
import struct
import sys

# The variables that take effect as Python starts or imports, and those that say whether a home has a preloader.
_START_VARIABLES = (
    "CI",
    "EVALLEDGER_HOME",
    "EVALLEDGER_PRELOAD_SECONDS",
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "OPENSSL_CONF",
    "PSYCOPG_IMPL",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHOME",
    "PYTHONNOUSERSITE",
    "PYTHONPATH",
    "PYTHONPYCACHEPREFIX",
    "PYTHONUSERBASE",
    "PYTHONUTF8",
    "PYTHONWARNINGS",
    "TZ",
    "XDG_DATA_HOME",
)
_STATUS_FIELDS = ("Uid", "Gid", "Groups", "Umask", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed_list")
_PEER_CREDENTIALS = struct.Struct("iII")


def start_variables() -> dict[str, str]:
    """Returns the only variables that a preloader is started with, so written that they mean the same in its folder."""
    variables = {name: os.environ[name] for name in _START_VARIABLES if name in os.environ}
    if variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, variables["PYTHONPATH"].split(os.pathsep)))
    return variables


def _lines(path: str) -> list[str]:
    with open(path, encoding="latin-1") as file:  # noqa: PTH123 - pathlib is slow to import
        return file.readlines()


def _restrictions(pid: int) -> list[object]:
    """Returns what a process may see and do: its user, capabilities, namespaces, root folder, limits and priority."""
    folder = f"/proc/{pid}"
    namespaces = sorted(entry.path for entry in os.scandir(f"{folder}/ns"))
    places = [os.stat(path) for path in (*namespaces, f"{folder}/root")]  # noqa: PTH116
    return [
        [line for line in _lines(f"{folder}/status") if line.startswith(_STATUS_FIELDS)],
        [(place.st_dev, place.st_ino) for place in places],
        _lines(f"{folder}/limits"),
        _lines(f"{folder}/cgroup"),
        os.getpriority(os.PRIO_PROCESS, pid),
    ]


def address() -> str:
    """Returns the address of the preloader for this installation, environment and user.

    It is in Linux's abstract namespace, so it is no file, and goes when its process does. Anyone can connect to such an
    address or take it first, which is why both sides call `is_like_this_process`.
    """
    search_path = sys.path if sys.flags.safe_path else sys.path[1:]  # Without the folder of the script.
    identity = (sys.executable, sys.version, __file__, search_path, start_variables(), _restrictions(os.getpid()))
    return f"\0evalledger-{hashlib.sha256(ascii(identity).encode()).hexdigest()}"


def is_like_this_process(connection: socket.socket) -> bool:
    """Says whether the process at the other end has this one's user and restrictions, by the kernel's account."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    pid, user, _ = _PEER_CREDENTIALS.unpack(credentials)
    try:
        return user == os.geteuid() and _restrictions(pid) == _restrictions(os.getpid())
    except OSError:
        return False
