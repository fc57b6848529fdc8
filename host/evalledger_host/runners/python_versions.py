"""Finds the Python that a project asks for."""

import os
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from evalledger_host.runners.installer import Installer
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.sandbox.runtime import interpreter, interpreter_folders
from evalledger_host.scratch import scratch_folder

# The scripts that run beside a suite need this version.
_OLDEST = "3.10"
_DESCRIBE = "import platform, sys; print(platform.python_implementation(), platform.python_version(), sys.base_prefix)"


@dataclass(frozen=True)
class Python:
    """An interpreter outside any virtual environment, and the folders that a sandbox needs to run it."""

    program: Path
    implementation: str
    version: str
    folders: Sequence[Path]

    @property
    def name(self) -> str:
        return f"{self.implementation} {self.version}"

    @property
    def marker_values(self) -> dict[str, str]:
        """Returns the values in which its requirement markers differ from those of evalledger's own Python."""
        minor = ".".join(self.version.split(".")[:2])
        return {"python_version": minor, "python_full_version": self.version, "implementation_version": self.version}


def own_python() -> Python:
    """Returns the Python that evalledger runs on."""
    return Python(interpreter(), platform.python_implementation(), platform.python_version(), interpreter_folders())


def run_uv(
    arguments: Sequence[str | Path], folder: Path, installer: Installer, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs uv in `folder`, which must hold none of the suite's files: uv would take its settings from them."""
    command = [find_uv_bin(), *arguments, "--quiet", "--color=never", "--directory", folder]
    return installer.run(command, folder, {"UV_NO_WRAP": "1", **(variables or {})})


def _search_path() -> str:
    """Returns the PATH with pyenv's versions in front, the nearest to our own first. Its shims start only one."""
    versions = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    minors = sorted(range(10, 30), key=lambda minor: (abs(minor - sys.version_info.minor), -minor))
    folders = [folder for minor in minors for folder in sorted(versions.glob(f"3.{minor}.*/bin"), reverse=True)]
    return os.pathsep.join([*map(str, folders), *os.get_exec_path()])


def find_python(stated: Mapping[str, SpecifierSet], installer: Installer) -> Python:
    """Returns a Python within all the `stated` bounds: our own, another on this machine, or one that uv downloads."""
    if all(bounds.contains(platform.python_version(), prereleases=True) for bounds in stated.values()):
        return own_python()
    request = "cpython" + ",".join([f">={_OLDEST}", *(str(bounds) for bounds in stated.values() if bounds)])
    with scratch_folder(installer.cache / "installing") as folder:
        # Making an environment finds an interpreter, and downloads one if the user's settings allow it.
        arguments = ["venv", "--no-project", "--python", request, "probe"]
        done = run_uv(arguments, folder, installer, {"PATH": _search_path()})
        if done.returncode == 0:
            program = (folder / "probe/bin/python").resolve()
            done = installer.run([program, "-I", "-c", _DESCRIBE], folder)
    if done.returncode:
        asked = " and ".join(f"{origin} asks for Python {bounds}" for origin, bounds in stated.items())
        own = own_python().marker_values["python_version"]
        raise UnsupportedError(
            "python_version",
            f"{asked}, and uv found none from {_OLDEST} up:\n{done.stderr.strip()}\n"
            "install it, as with `uv python install`, "
            f'or set `runner.python` to a version that is here, such as "{own}"',
        )
    implementation, version, prefix = done.stdout.strip().split(" ", 2)
    # Our own Python is needed too: it opens the sandbox's ports.
    folders = {Path(prefix), Path(prefix).resolve(), program.parent.parent, *interpreter_folders()}
    return Python(program, implementation, version, sorted(folders))
