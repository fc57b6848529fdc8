"""A runner's folders and process tree, and the way to start one with no sandbox."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import psutil

from evalledger_schemas.base import Isolation
from evalledger_schemas.workflow import Environment


@dataclass(frozen=True)
class Runtime:
    """An installed framework. `needs` are the other folders that it runs from, such as its interpreter's."""

    name: str
    folder: Path
    needs: Sequence[Path]
    packages: dict[str, str]


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    environment: dict[str, str]


@dataclass(frozen=True)
class Places:
    """The runner's folders, under the names by which it knows them."""

    suite: Path
    out: Path
    home: Path
    temporary: Path
    runtime: Path


class Workspace:
    """One attempt's folders on the host. All that the runner can write to is under `writable`."""

    def __init__(self, folder: Path) -> None:
        self.suite = folder / "suite"
        self.system = folder / "etc"
        self.writable = folder / "writable"
        self.out = self.writable / "out"
        self.home = self.writable / "home"
        self.temporary = self.writable / "tmp"
        self.shared_memory = self.writable / "shm"
        self.log = self.writable / "log"
        for made in (self.suite, self.system, self.out, self.home, self.temporary, self.shared_memory):
            made.mkdir(parents=True)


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


def spawn(
    arguments: Sequence[str | Path],
    environment: dict[str, str],
    workspace: Workspace,
    keep: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    with workspace.log.open("ab") as log:
        return subprocess.Popen(
            arguments,
            env=environment,
            cwd=workspace.suite,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=keep,
            start_new_session=True,
        )


class Unconfined:
    """A clean environment, a copy of the suite and the same limits, but the user's own rights and network."""

    isolation: ClassVar[Isolation] = "none"

    def places(self, workspace: Workspace, runtime: Path) -> Places:
        return Places(workspace.suite, workspace.out, workspace.home, workspace.temporary, runtime)

    @contextmanager
    def start(
        self, command: Command, workspace: Workspace, runtime: Runtime, limits: Environment
    ) -> Iterator[ProcessTree]:
        tree = ProcessTree(spawn(command.arguments, command.environment, workspace))
        try:
            yield tree
        finally:
            tree.kill()
