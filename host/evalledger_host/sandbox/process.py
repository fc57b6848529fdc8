"""A runner's folders and process tree, and the way to start one with no sandbox."""

import os
import signal
import socket
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import psutil

from evalledger_host.sandbox.doors import Doors
from evalledger_schemas.base import Isolation
from evalledger_schemas.workflow import Environment


@dataclass(frozen=True)
class Runtime:
    """An installed framework. `needs` are the other folders that it runs from, such as its interpreter's.

    `programs` are among those, and go first on its path.
    """

    name: str
    folder: Path
    needs: Sequence[Path]
    packages: dict[str, str]
    programs: Sequence[Path] = ()


@dataclass(frozen=True)
class Command:
    """Its output goes to the log, unless `stdout` names a file. `mounts` are read-only."""

    arguments: list[str]
    environment: dict[str, str]
    mounts: Sequence[Path] = ()
    doors: Doors | None = None
    stdin: Path | None = None
    stdout: Path | None = None


@dataclass(frozen=True)
class Places:
    """The runner's folders, under the names by which it knows them."""

    suite: Path
    out: Path
    home: Path
    temporary: Path
    runtime: Path
    given: Path
    programs: Sequence[Path] = ()


class Workspace:
    """One sandbox's folders on the host. All that it can write to is under `writable`.

    `given` has what evalledger itself gives the runner, and `subject` the files of a subject that runs apart.
    """

    def __init__(self, folder: Path, suite: Path | None = None) -> None:
        self.folder = folder
        self.suite = suite or folder / "suite"
        self.subject = folder / "subject"
        self.given = folder / "given"
        self.plan = folder / "plan.json"
        self.system = folder / "etc"
        self.writable = folder / "writable"
        self.out = self.writable / "out"
        self.home = self.writable / "home"
        self.temporary = self.writable / "tmp"
        self.shared_memory = self.writable / "shm"
        self.log = self.writable / "log"
        self.links: dict[str, Path] = {}
        for made in (self.suite, self.given, self.system, self.out, self.home, self.temporary, self.shared_memory):
            made.mkdir(parents=True, exist_ok=True)

    def link_above_suite(self, name: str, target: Path) -> None:
        self.links[name] = target
        (self.folder / name).symlink_to(target)


class ProcessTree:
    """The process that we started, which is the runner, and whatever descends from it."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self._top = psutil.Process(process.pid)
        self._seen: set[psutil.Process] = set()

    def members(self) -> list[psutil.Process]:
        """The runner first. A process that has lost its parent is still ours, if it was seen in time."""
        with suppress(psutil.Error):
            self._seen.update(self._top.children(recursive=True))
        self._seen = {member for member in self._seen if member.is_running()}
        return [self._top, *self._seen]

    def interrupt(self) -> None:
        for runner in self.members()[:1]:
            with suppress(psutil.Error):
                runner.send_signal(signal.SIGINT)

    def kill(self) -> None:
        members = self.members()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        self.process.wait()


def spawn(command: Command, workspace: Workspace, keep: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    with ExitStack() as held:
        log = held.enter_context(workspace.log.open("ab"))
        return subprocess.Popen(
            command.arguments,
            env=command.environment,
            cwd=workspace.suite,
            stdin=held.enter_context(command.stdin.open("rb")) if command.stdin else subprocess.DEVNULL,
            stdout=held.enter_context(command.stdout.open("ab")) if command.stdout else log,
            stderr=log,
            pass_fds=keep,
            start_new_session=True,
        )


class Unconfined:
    """A clean environment, a copy of the suite and the same limits, but the user's own rights and network."""

    isolation: ClassVar[Isolation] = "none"

    def places(self, workspace: Workspace, runtime: Runtime) -> Places:
        folders = (workspace.suite, workspace.out, workspace.home, workspace.temporary)
        return Places(*folders, runtime.folder, workspace.given, runtime.programs)

    def ports(self, wanted: int, taken: Collection[int]) -> list[int]:
        """For the gateway, on the machine's own loopback."""
        with ExitStack() as held:
            return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(wanted)]

    @contextmanager
    def start(
        self, command: Command, workspace: Workspace, runtime: Runtime, limits: Environment
    ) -> Iterator[ProcessTree]:
        if command.doors:
            command.doors.serve([socket.create_server(address) for address in command.doors.addresses])
        tree = ProcessTree(spawn(command, workspace))
        try:
            yield tree
        finally:
            tree.kill()
