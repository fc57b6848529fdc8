"""What an install needs besides the workflow's settings, and how it runs a program."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.variables import inheritable_variables
from evalledger_schemas.errors import UnavailableError

Progress = Callable[[str], None]

INSTALL_SECONDS = 1_800
CHECK_SECONDS = 0.1
# With these, Python could import from the folder that it is started in, or uv could run or trust a package's files.
_UNSAFE_VARIABLES = ("PYTHON", "UV_COMPILE_BYTECODE", "UV_NO_VERIFY_HASHES")
# Some of our own settings are tokens, and no installer needs any of them.
_WITHHELD_VARIABLES = (*_UNSAFE_VARIABLES, "EVALLEDGER_")


class InstallCancelledError(Exception):
    """The run was cancelled while its packages were being installed."""


def _kill(process_id: int) -> None:
    """Kills a process and its descendants. They share our process group, so that a terminal's Ctrl-C reaches them."""
    with suppress(psutil.Error):
        top = psutil.Process(process_id)
        for member in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                member.kill()


@dataclass(frozen=True)
class Installer:
    """Where runtimes are cached, where the packed files are, and how an install reports its progress.

    Without a `sandbox`, no package is built from source. `building` has the packages that this install is to build.
    """

    cache: Path
    progress: Progress
    root: Path | None = None
    is_cancelled: Callable[[], bool] = lambda: False
    sandbox: Bubblewrap | None = None
    building: tuple[str, ...] = ()

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise InstallCancelledError

    def run(
        self, command: Sequence[str | Path], folder: Path, variables: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program with the user's own environment, which has their index settings. A cancellation kills it."""
        inherited = {
            name: value for name, value in inheritable_variables().items() if not name.startswith(_WITHHELD_VARIABLES)
        }
        deadline = time.monotonic() + INSTALL_SECONDS
        with subprocess.Popen(
            command,
            cwd=folder,
            env={**inherited, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                while time.monotonic() < deadline:
                    self.stop_if_cancelled()
                    with suppress(subprocess.TimeoutExpired):
                        stdout, stderr = (
                            data.decode(errors="replace") for data in process.communicate(None, CHECK_SECONDS)
                        )
                        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
            finally:
                if process.returncode is None:
                    _kill(process.pid)
        raise UnavailableError("install_failed", f"{command[0]} did not finish in {INSTALL_SECONDS} s")
