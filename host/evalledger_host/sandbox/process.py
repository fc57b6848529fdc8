"""The folders, command, ports and processes of a runner, and the way to start one with no sandbox."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import psutil

from evalledger_host.sandbox.layer import Layer
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import script_text
from evalledger_schemas.base import Isolation
from evalledger_schemas.workflow import Environment

Address = tuple[str, int]

_HANDOVER_SECONDS = 30


@dataclass(frozen=True)
class ForwardedPorts:
    """The addresses at which a sandbox reaches the gateway, through listening sockets that it passes out to the host.

    `serve` is given a listening socket for each address, in order, and owns them from then on.
    """

    addresses: Sequence[Address]
    serve: Callable[[list[socket.socket]], None]

    def receive_listeners(self, channel: socket.socket) -> None:
        """Receives the entrypoint's listening sockets, and hands them to `serve`.

        If the entrypoint fails, it says why in the log and the command never starts.
        """
        listeners: list[socket.socket] = []
        channel.settimeout(_HANDOVER_SECONDS)
        with suppress(OSError):
            for _ in self.addresses:
                listeners += [socket.socket(fileno=descriptor) for descriptor in socket.recv_fds(channel, 1, 1)[1]]
        if len(listeners) == len(self.addresses):
            self.serve(listeners)
        else:
            for listener in listeners:
                listener.close()


def entrypoint_arguments(python: Path, channel: socket.socket, ports: ForwardedPorts | None) -> list[str]:
    """Returns the arguments that go before a command in a sandbox, to open any ports and see that the host is alive."""
    addresses = [f"{name}:{port}" for name, port in (ports.addresses if ports else ())]
    entrypoint = [str(python), "-I", "-S", "-c", script_text("sandbox_entrypoint.py")]
    return [*entrypoint, str(channel.fileno()), *addresses, "--"]


@dataclass(frozen=True)
class Command:
    """A program to start. Its output goes to the log, unless `stdout` names a file. `mounts` are read-only."""

    arguments: list[str]
    environment: dict[str, str]
    mounts: Sequence[Path] = ()
    forwarded_ports: ForwardedPorts | None = None
    stdin: Path | None = None
    stdout: Path | None = None


@dataclass(frozen=True)
class RunnerPaths:
    """The runner's folders, at the paths where the runner itself sees them."""

    suite: Path
    out: Path
    home: Path
    temporary: Path
    runtime: Path
    support: Path
    program_folders: Sequence[Path] = ()


class Workspace:
    """One sandbox's folders on the host. All that it can write to is in `layer` or under `writable`.

    `suite` has the pinned files, which the command never sees: it runs in `layer`, a throwaway copy of them.
    `support` has evalledger's own scripts for the runner, and `subject` the files of a subject that runs apart.
    """

    def __init__(self, folder: Path, suite: Path | None = None, layer: Layer | None = None) -> None:
        self.folder = folder
        self.suite = suite or folder / "suite"
        self.layer = layer or Layer(self.suite, folder / "layer")
        self.subject = folder / "subject"
        self.support = folder / "given"
        self.plan = folder / "plan.json"
        self.system = folder / "etc"
        self.writable = folder / "writable"
        self.out = self.writable / "out"
        self.home = self.writable / "home"
        self.temporary = self.writable / "tmp"
        self.shared_memory = self.writable / "shm"
        self.log = self.writable / "log"
        self.links: dict[str, Path] = {}
        writable_folders = (self.out, self.home, self.temporary, self.shared_memory)
        for subfolder in (self.suite, self.support, self.system, *writable_folders):
            subfolder.mkdir(parents=True, exist_ok=True)

    def link_above_suite(self, name: str, target: Path) -> None:
        """Makes a link in the suite's parent folder, both on the host and in the sandbox."""
        self.links[name] = target
        (self.folder / name).symlink_to(target)


class ProcessTree:
    """The process that we started, which is the runner, and whatever descends from it. They run in `layer`."""

    def __init__(self, process: subprocess.Popen[bytes], layer: Layer) -> None:
        self.process = process
        self.layer = layer
        self._top = psutil.Process(process.pid)
        self._seen: set[psutil.Process] = set()

    def members(self) -> list[psutil.Process]:
        """Returns the live processes, the runner first. An orphan is included if it was seen in time."""
        with suppress(psutil.Error):
            self._seen.update(self._top.children(recursive=True))
        self._seen = {member for member in self._seen if member.is_running()}
        return [self._top, *self._seen]

    def interrupt(self) -> None:
        """Sends SIGINT to the runner alone, so that it can save what it has."""
        for runner in self.members()[:1]:
            with suppress(psutil.Error):
                runner.send_signal(signal.SIGINT)

    def kill(self) -> None:
        """Kills every process, and waits for the runner."""
        members = self.members()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        self.process.wait()


def spawn(command: Command, workspace: Workspace, inherited: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """Starts a command in a new session, in the workspace's layer. It keeps the `inherited` file descriptors."""
    with ExitStack() as held:
        log = held.enter_context(workspace.log.open("ab"))
        return subprocess.Popen(
            command.arguments,
            env=command.environment,
            cwd=workspace.layer.folder,
            stdin=held.enter_context(command.stdin.open("rb")) if command.stdin else subprocess.DEVNULL,
            stdout=held.enter_context(command.stdout.open("ab")) if command.stdout else log,
            stderr=log,
            pass_fds=inherited,
            start_new_session=True,
        )


class NoSandbox:
    """Starts commands with no sandbox, through the same methods as `Bubblewrap`.

    They get a clean environment, a copy of the suite and the same limits, but the user's own rights and network.
    """

    isolation: ClassVar[Isolation] = "none"

    def runner_paths(self, workspace: Workspace, runtime: Runtime) -> RunnerPaths:
        folders = (workspace.layer.folder, workspace.out, workspace.home, workspace.temporary)
        return RunnerPaths(*folders, runtime.folder, workspace.support, runtime.program_folders)

    def ports(self, wanted: int, taken: Collection[int]) -> list[int]:
        """Returns `wanted` free ports for the gateway, on the machine's own loopback."""
        with ExitStack() as held:
            return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(wanted)]

    @contextmanager
    def start(
        self, command: Command, workspace: Workspace, runtime: Runtime, limits: Environment
    ) -> Iterator[ProcessTree]:
        """Starts the command, and kills all its processes when the `with` block ends."""
        if command.forwarded_ports:
            command.forwarded_ports.serve(
                [socket.create_server(address) for address in command.forwarded_ports.addresses]
            )
        with workspace.layer.in_use():
            tree = ProcessTree(spawn(command, workspace), workspace.layer)
            try:
                yield tree
            finally:
                tree.kill()
