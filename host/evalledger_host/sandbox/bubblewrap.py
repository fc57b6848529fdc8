"""The sandbox: new namespaces of every kind, no capabilities, and a file system built up from nothing."""

import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import ClassVar

import psutil

from evalledger_host.sandbox.interpreter import interpreter
from evalledger_host.sandbox.process import Command, Places, ProcessTree, Runtime, Workspace, spawn
from evalledger_kernel.errors import UnavailableError
from evalledger_schemas.base import Isolation
from evalledger_schemas.workflow import Environment

_INSIDE = Places(Path("/suite"), Path("/out"), Path("/home/sandbox"), Path("/tmp"), Path("/runtime"), Path("/given"))
# What a workflow's mounts may not cover, nor lie inside.
RESERVED = (
    _INSIDE.suite, _INSIDE.out, _INSIDE.home, _INSIDE.runtime, _INSIDE.given, Path("/proc"), Path("/dev"), Path("/sys"),
)  # fmt: skip
_FIRST_PORT = 18_417
# Under root, a child keeps its capabilities unless it is also given another user.
_CONFINE = [
    "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL",
    "--hostname", "sandbox", "--die-with-parent", "--new-session", "--clearenv",
]  # fmt: skip
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs",
)  # fmt: skip
_ETC = {
    "passwd": f"sandbox:x:1000:1000::{_INSIDE.home}:/bin/sh\n",
    "group": "sandbox:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
# The kernel counts threads, where the workflow's limit counts processes.
_THREADS_PER_PROCESS = 32


def _system_mounts() -> list[str]:
    mounts = [word for path in _SYSTEM for word in ("--ro-bind-try", path, path)]
    return [*mounts, "--proc", "/proc", "--dev", "/dev"]


def _set_hard_limits(process: int, limits: Environment) -> None:
    """Behind the supervisor's own checks, for what could do harm between two of them."""
    if sys.platform == "linux":
        for kind, wanted in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_FSIZE, (limits.max_output_mb << 20) + 1),
            (resource.RLIMIT_NPROC, limits.max_processes * _THREADS_PER_PROCESS),
        ):
            ceiling = resource.getrlimit(kind)[1]
            allowed = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
            resource.prlimit(process, kind, (allowed, allowed))


class _SandboxTree(ProcessTree):
    """Bubblewrap starts the sandbox's init, which starts the runner and adopts every orphan."""

    init: psutil.Process | None = None

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self.init:
                return sorted(self.init.children(recursive=True), key=lambda member: member.create_time())
        return []

    def kill(self) -> None:
        """Init is not gone until the kernel has ended everything else in the sandbox."""
        with suppress(psutil.Error):
            if self.init:
                self.init.kill()
                while self.init.is_running() and self.init.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.002)
        self.process.kill()
        self.process.wait()


@dataclass(frozen=True)
class Bubblewrap:
    """`private` folders are covered even where they lie inside one that the runner must see."""

    isolation: ClassVar[Isolation] = "sandbox"
    program: str
    options: Sequence[str]
    private: Sequence[Path]

    def places(self, workspace: Workspace, runtime: Runtime) -> Places:
        return replace(_INSIDE, programs=runtime.programs)

    def ports(self, wanted: int, taken: Collection[int]) -> list[int]:
        """For the gateway, on the sandbox's own loopback."""
        return list(islice((port for port in count(_FIRST_PORT) if port not in taken), wanted))

    def _mounts(self, workspace: Workspace, runtime: Runtime, declared: Sequence[Path]) -> list[str | Path]:
        words: list[str | Path] = [*_system_mounts()]
        words += ["--bind", workspace.shared_memory, "/dev/shm", "--bind", workspace.temporary, _INSIDE.temporary]
        words += ["--bind", workspace.home, _INSIDE.home, "--bind", workspace.out, _INSIDE.out]
        words += ["--ro-bind", workspace.suite, _INSIDE.suite, "--ro-bind", runtime.folder, _INSIDE.runtime]
        words += ["--ro-bind", workspace.given, _INSIDE.given]
        for name, target in workspace.links.items():
            words += ["--symlink", target, _INSIDE.suite.parent / name]
        needs = [folder for folder in (*runtime.needs, *declared) if folder not in (Path("/"), Path("/usr"))]
        for folder in needs:
            words += ["--ro-bind", folder, folder]
        for name, text in _ETC.items():
            (workspace.system / name).write_text(text)
            words += ["--ro-bind", workspace.system / name, f"/etc/{name}"]
        for seen in (*needs, *map(Path, _SYSTEM)):
            for hidden in (folder.resolve() for folder in self.private if folder.is_dir()):
                if hidden.is_relative_to(seen.resolve()):
                    cover = seen / hidden.relative_to(seen.resolve())
                    words += ["--tmpfs", cover, "--remount-ro", cover]
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", _INSIDE.suite]

    @contextmanager
    def start(
        self, command: Command, workspace: Workspace, runtime: Runtime, limits: Environment
    ) -> Iterator[ProcessTree]:
        # Not through bubblewrap's own environment, where LD_PRELOAD would act outside the sandbox.
        variables = [word for pair in command.environment.items() for word in ("--setenv", *pair)]
        (report_in, report_out), (gate_in, gate_out) = os.pipe(), os.pipe()
        handshake = ["--info-fd", str(report_out), "--block-fd", str(gate_in)]
        words = [self.program, *self.options, *self._mounts(workspace, runtime, command.mounts), *variables, *handshake]
        ours, theirs = socket.socketpair()
        doorman = command.doors.doorman(interpreter(), theirs) if command.doors else []
        outer = replace(command, arguments=[*map(str, words), "--", *doorman, *command.arguments], environment={})
        with os.fdopen(report_in, "rb") as report, os.fdopen(gate_out, "wb") as gate, ours:
            try:
                tree = _SandboxTree(spawn(outer, workspace, [report_out, gate_in, *[theirs.fileno()] * bool(doorman)]))
            finally:
                os.close(report_out)
                os.close(gate_in)
                theirs.close()
            try:
                # If bubblewrap fails here, it says why in the log and the attempt has no result.
                with suppress(json.JSONDecodeError, ProcessLookupError, psutil.NoSuchProcess):
                    tree.init = psutil.Process(json.load(report)["child-pid"])
                    _set_hard_limits(tree.init.pid, limits)
                gate.close()
                if command.doors:
                    command.doors.take_over(ours)
                yield tree
            finally:
                tree.kill()


def find_bubblewrap(private: Sequence[Path] = ()) -> Bubblewrap:
    """Tries it out, because a container or a security module may forbid what it needs."""
    if (program := shutil.which("bwrap")) is None:
        raise UnavailableError("sandbox_unavailable", "bubblewrap is not installed; install it (Linux only)")
    # From version 0.8 it can also keep a suite from gaining capabilities in a user namespace of its own.
    for options in ([*_CONFINE, "--disable-userns"], _CONFINE):
        probe = [program, *options, *_system_mounts(), "--", "/bin/sh", "-c", ""]
        done = subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return Bubblewrap(program, options, private)
    cause = done.stderr.strip()
    raise UnavailableError("sandbox_unavailable", f"bubblewrap cannot start ({cause}); allow user namespaces")
