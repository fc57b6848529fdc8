"""Builds a wheel from a package's source, in a sandbox with no network.

uv downloads the source, with the user's own index settings, and would then build it on the host. So wherever it may
meet a source package, it is given an environment whose Python ends before it runs anything: see `build_guard.py`.
"""

import json
import os
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from evalledger_host.files import read_input
from evalledger_host.runners.base import base_environment
from evalledger_host.runners.dependencies.declared import Need, need_of
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_versions import Python, run_uv
from evalledger_host.runners.runtime_cache import cached_install, install_error
from evalledger_host.runners.sandboxed_build import run_build
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.sandbox.output import UnsafeOutputError, output_files
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox_scripts import copy_script
from evalledger_host.scratch import scratch_folder

# Installs the packages that a build needs.
ToolInstaller = Callable[[Sequence[Need], Installer], Runtime]

_BUILDER, _MORE_REQUIREMENTS = "wheel_builder.py", "requires.json"
_DEFAULT_SYSTEM = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


class BuildError(UnsupportedError):
    """A package has no wheel for this machine, and none could be built."""

    def __init__(self, pin: str, python: Python, reason: str) -> None:
        remedy = "choose a version of it that has a wheel, or a `runner.python` for which it has one"
        super().__init__("build_failed", f"{pin} has no wheel for {python.name}, and {reason}\n{remedy}")


class GuardedUv:
    """Runs uv in a scratch folder, such that it can download and unpack a source package, and cannot build it."""

    def __init__(self, python: Python, folder: Path, installer: Installer) -> None:
        self.folder = folder.resolve()
        self.installer = installer
        self.environment = self.folder / "guarded"
        done = run_uv(["venv", "--no-project", "--python", python.program, self.environment], folder, installer)
        if done.returncode:
            raise install_error("a Python environment", done.stderr, is_unknown=False)
        (packages,) = self.environment.glob("lib/*/site-packages")
        copy_script("build_guard.py", packages / "evalledger_build_guard.py")
        (packages / "evalledger_build_guard.pth").write_text("import evalledger_build_guard\n")

    def pip(
        self, arguments: Sequence[str | Path], keep_source_in: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs `uv pip`. Without build isolation, uv can build only with the guarded environment's own Python."""
        variables = {"EVALLEDGER_UV_FOLDER": str(self.folder), "EVALLEDGER_SOURCE": str(keep_source_in or "")}
        guarded = ["pip", *arguments, "--no-build-isolation", "--python", self.environment / "bin/python"]
        return run_uv(guarded, self.folder, self.installer, variables)


def pinned_line(pin: str, hashes: Sequence[str]) -> str:
    """Returns the line of a requirements file for one version of a package."""
    return " ".join([pin, *(f"--hash={text}" for text in hashes)])


def _download(line: str, python: Python, folder: Path, installer: Installer) -> Path:
    """Returns the folder with a package's unpacked source. uv's cache is not used, as it may hold a finished build."""
    source = folder / "source"
    (folder / "source.txt").write_text(line)
    arguments = ["install", "--no-cache", "--no-deps", "--verify-hashes", "--target", "unused", "-r", "source.txt"]
    done = GuardedUv(python, folder, installer).pip(arguments, keep_source_in=source)
    if done.returncode == 0 and not source.is_dir():  # With its own backend, uv needs no Python and runs no code.
        raise BuildError(line.split()[0], python, "its backend, uv_build, cannot be used in the sandbox")
    if not source.is_dir():
        is_altered = "hash mismatch" in done.stderr.lower()
        raise install_error(f"the source of {line.split()[0]}", done.stderr, is_altered, "check its stated hash")
    return source


def _build_system(source: Path) -> dict[str, Any]:
    file = source / "pyproject.toml"
    has_file = file.is_file() and not file.is_symlink()
    document = tomllib.loads(read_input(file, 1 << 20).decode()) if has_file else {}
    return _DEFAULT_SYSTEM | dict(document.get("build-system", {}))


def _run_builder(workspace: Workspace, tools: Runtime, arguments: Sequence[str], installer: Installer) -> str | None:
    """Runs the builder in the sandbox. Returns why it failed, or None."""
    copy_script(_BUILDER, workspace.support / _BUILDER)

    def command_at(paths: RunnerPaths) -> Command:
        builder = [f"{paths.runtime}/bin/python", "-I", f"{paths.support}/{_BUILDER}", str(paths.out)]
        return Command([*builder, *arguments], base_environment(paths))

    return run_build(command_at, workspace, tools, installer)


def _build(pin: str, source: Path, python: Python, installer: Installer, install_tools: ToolInstaller) -> Path:
    """Builds the source, and returns the wheel. The backend first says what it needs besides its stated tools."""
    system = _build_system(source)
    requires = list(system["requires"])
    backend = [str(system["build-backend"]), os.pathsep.join(system.get("backend-path", []))]
    for step in ("ask", "build"):
        needs = [need_of(text, f"the build of {pin}") for text in requires]
        tools = install_tools(needs, replace(installer, building=(*installer.building, pin)))
        workspace = Workspace(source.with_name(step), source)
        if failure := _run_builder(workspace, tools, [step, *backend], installer):
            raise BuildError(pin, python, f"its build failed in the sandbox, which has no network; {failure}")
        names = output_files(workspace.out)
        if _MORE_REQUIREMENTS not in names:
            break
        requires += json.loads(read_input(workspace.out / _MORE_REQUIREMENTS, 1 << 16))
    name, _, version = pin.partition("==")
    for wheel in names:
        if "/" not in wheel and wheel.endswith(".whl") and parse_wheel_filename(wheel)[:2] == (name, Version(version)):
            return workspace.out / wheel
    raise BuildError(pin, python, "its build made no wheel of that name and version")


def built_wheel(
    pin: str, hashes: Sequence[str], python: Python, installer: Installer, install_tools: ToolInstaller
) -> Path:
    """Returns a folder that holds the wheel of `pin`, such as `name==1.0`, and builds it on first use."""
    if pin in installer.building:
        raise BuildError(pin, python, "it needs itself to be built")
    line = pinned_line(pin, hashes)

    def install(folder: Path) -> dict[str, str]:
        if installer.sandbox is None:
            raise BuildError(pin, python, "it can be built only in a sandbox, which this machine lacks")
        installer.progress(f"Building {pin} in the sandbox, because it has no wheel")
        with scratch_folder(installer.cache / "installing") as scratch:
            source = _download(line, python, scratch, installer)
            try:
                wheel = _build(pin, source, python, installer, install_tools)
            except (UnsafeOutputError, InvalidWheelFilename, ValueError, TypeError) as error:
                raise BuildError(pin, python, f"its build does not follow the standard: {error}") from None
            folder.mkdir()
            shutil.copyfile(wheel, folder / wheel.name)
        return {}

    return cached_install(installer, ["wheel", python.name, str(python.program)], [line], install)[0]
