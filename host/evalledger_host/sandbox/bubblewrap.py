"""Starts a command in a bubblewrap sandbox: new namespaces, no capabilities, and only the folders that it needs."""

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

from evalledger_host.sandbox.process import Command, ProcessTree, RunnerPaths, Workspace, entrypoint_arguments, spawn
from evalledger_host.sandbox.runtime import Runtime, interpreter, interpreter_folders
from evalledger_host.variables import inheritable_variables
from evalledger_schemas.base import Isolation
from evalledger_schemas.errors import UnavailableError
from evalledger_schemas.workflow import Environment

INSIDE = RunnerPaths(
    Path("/suite"), Path("/out"), Path("/home/sandbox"), Path("/tmp"), Path("/runtime"), Path("/given")
)
# What a workflow's mounts may not cover, nor lie inside.
RESERVED_PATHS = (
    INSIDE.suite,
    INSIDE.out,
    INSIDE.home,
    INSIDE.runtime,
    INSIDE.support,
    Path("/proc"),
    Path("/dev"),
    Path("/sys"),
)
_FIRST_PORT = 18_417
# Under root, a child keeps its capabilities unless it is also given another user.
_ISOLATION_OPTIONS = [
    "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL",
    "--hostname", "sandbox", "--die-with-parent", "--new-session", "--clearenv",
]  # fmt: skip
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs",
)  # fmt: skip
_SYSTEM_MOUNTS = [word for path in _SYSTEM for word in ("--ro-bind-try", path, path)]
_SYSTEM_MOUNTS += ["--proc", "/proc", "--dev", "/dev"]
_ETC = {
    "passwd": f"sandbox:x:1000:1000::{INSIDE.home}:/bin/sh\n",
    "group": "sandbox:x:1000:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
# The kernel counts threads, where the workflow's limit counts processes.
_THREADS_PER_PROCESS = 32
_APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = (
    "AppArmor restricts user namespaces here (kernel.apparmor_restrict_unprivileged_userns is 1, as on Ubuntu 24.04). "
    "Load Ubuntu's profile for bwrap with `sudo apt install apparmor-profiles && sudo install -m 644 "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`. On a throwaway CI machine, run "
    "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
)


def _set_hard_limits(process: int, limits: Environment) -> None:
    """Sets the kernel's limits on a process, for what could do harm between two of the supervisor's checks."""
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
    """The processes of a sandbox. Bubblewrap starts an init, which starts the runner and adopts every orphan."""

    init: psutil.Process | None = None

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self.init:
                return sorted(self.init.children(recursive=True), key=lambda member: member.create_time())
        return []

    def kill(self) -> None:
        """Kills the sandbox's init, and waits. It is not gone until the kernel has ended all the other processes."""
        with suppress(psutil.Error):
            if self.init:
                self.init.kill()
                while self.init.is_running() and self.init.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.002)
        self.process.kill()
        self.process.wait()


@dataclass(frozen=True)
class Bubblewrap:
    """Starts commands in a sandbox. `private` paths are hidden even inside a folder that the runner must see."""

    isolation: ClassVar[Isolation] = "sandbox"
    program: str
    options: Sequence[str]
    private: Sequence[Path]

    def runner_paths(self, workspace: Workspace, runtime: Runtime) -> RunnerPaths:
        """Returns the paths at which the command finds its folders."""
        return replace(INSIDE, program_folders=runtime.program_folders)

    def ports(self, wanted: int, taken: Collection[int]) -> list[int]:
        """Returns `wanted` ports for the gateway, on the sandbox's own loopback."""
        return list(islice((port for port in count(_FIRST_PORT) if port not in taken), wanted))

    def _mounts(self, workspace: Workspace, runtime: Runtime, extra_mounts: Sequence[Path]) -> list[str | Path]:
        """Returns bubblewrap's arguments for the sandbox's file system."""
        arguments: list[str | Path] = [*_SYSTEM_MOUNTS]
        arguments += ["--bind", workspace.shared_memory, "/dev/shm", "--bind", workspace.temporary, INSIDE.temporary]
        arguments += ["--bind", workspace.home, INSIDE.home, "--bind", workspace.out, INSIDE.out]
        arguments += ["--bind", workspace.layer.folder, INSIDE.suite, "--ro-bind", runtime.folder, INSIDE.runtime]
        arguments += ["--ro-bind", workspace.support, INSIDE.support]
        for name, target in workspace.links.items():
            arguments += ["--symlink", target, INSIDE.suite.parent / name]
        wanted_folders = dict.fromkeys([*interpreter_folders(), *runtime.required_folders, *extra_mounts])
        required_folders = [folder for folder in wanted_folders if folder not in (Path("/"), Path("/usr"))]
        for folder in required_folders:
            arguments += ["--ro-bind", folder, folder]
        for name, text in _ETC.items():
            (workspace.system / name).write_text(text)
            arguments += ["--ro-bind", workspace.system / name, f"/etc/{name}"]
        for seen in (*required_folders, *map(Path, _SYSTEM)):
            for hidden in (folder.resolve() for folder in self.private if folder.exists()):
                if hidden.is_relative_to(seen.resolve()):
                    cover = seen / hidden.relative_to(seen.resolve())
                    if hidden.is_dir():
                        arguments += ["--tmpfs", cover, "--remount-ro", cover]
                    else:
                        arguments += ["--ro-bind", os.devnull, cover]
        return [*arguments, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", INSIDE.suite]

    @contextmanager
    def start(
        self, command: Command, workspace: Workspace, runtime: Runtime, limits: Environment
    ) -> Iterator[ProcessTree]:
        """Starts the command, and kills all its processes when the `with` block ends."""
        # Not through bubblewrap's own environment, where LD_PRELOAD would act outside the sandbox.
        variables = [word for pair in command.environment.items() for word in ("--setenv", *pair)]
        # Bubblewrap reports its init's id on one pipe, and waits on the other until the limits are set.
        report_in, report_out = os.pipe()
        release_in, release_out = os.pipe()
        host_socket, sandbox_socket = socket.socketpair()
        inherited = [report_in, report_out, release_in, sandbox_socket.fileno()]
        arguments = [self.program, *self.options, *self._mounts(workspace, runtime, command.mounts), *variables]
        # It holds the reading end too. A report to a host that has died would end it, and strand the init for ever.
        arguments += ["--sync-fd", str(report_in)]
        arguments += ["--info-fd", str(report_out), "--block-fd", str(release_in), "--"]
        arguments += entrypoint_arguments(interpreter(), sandbox_socket, command.forwarded_ports)
        outer = replace(command, arguments=[*map(str, arguments), *command.arguments], environment={})
        with (
            os.fdopen(report_in, "rb") as report,
            os.fdopen(release_out, "wb") as release,
            host_socket,
            workspace.layer.in_use(),
        ):
            try:
                tree = _SandboxTree(spawn(outer, workspace, inherited), workspace.layer)
            finally:
                os.close(report_out)
                os.close(release_in)
                sandbox_socket.close()
            try:
                # If bubblewrap fails here, it says why in the log and the attempt has no result.
                with suppress(json.JSONDecodeError, ProcessLookupError, psutil.NoSuchProcess):
                    tree.init = psutil.Process(json.load(report)["child-pid"])
                    _set_hard_limits(tree.init.pid, limits)
                release.close()
                if command.forwarded_ports:
                    command.forwarded_ports.receive_listeners(host_socket)
                yield tree
            finally:
                tree.kill()


def _is_restricted_by_apparmor(cause: str) -> bool:
    """Says whether AppArmor's restriction is on, and bubblewrap's complaint is of the kind that it leads to."""
    with suppress(OSError):
        is_denial = "Permission denied" in cause or "not permitted" in cause or "No permissions" in cause
        return is_denial and _APPARMOR_SETTING.read_text().strip() == "1"
    return False


def find_bubblewrap(private: Sequence[Path] = ()) -> Bubblewrap:
    """Returns a bubblewrap that works, or raises. It is tried out, since a container may forbid what it needs."""
    if (program := shutil.which("bwrap")) is None:
        raise UnavailableError("sandbox_unavailable", "bubblewrap is not installed; install it (Linux only)")
    # From version 0.8 it can also keep a suite from gaining capabilities in a user namespace of its own.
    for options in ([*_ISOLATION_OPTIONS, "--disable-userns"], _ISOLATION_OPTIONS):
        probe = [program, *options, *_SYSTEM_MOUNTS, "--", "/bin/sh", "-c", ""]
        done = subprocess.run(
            probe,
            env=inheritable_variables(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode == 0:
            return Bubblewrap(program, options, private)
    cause = done.stderr.strip()
    remedy = _APPARMOR_REMEDY if _is_restricted_by_apparmor(cause) else "allow user namespaces"
    raise UnavailableError("sandbox_unavailable", f"bubblewrap cannot start ({cause}); {remedy}")
