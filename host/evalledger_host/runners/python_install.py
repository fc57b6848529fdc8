"""Resolves Python packages, and installs them in a new environment.

This happens outside the sandbox, so nothing that a workflow names may run during it: requirements are plain names from
the user's own index, only wheels are installed, and the new environment's interpreter, which would load their `.pth`
files, is never started here once it has any. A package with no wheel is left to `source_builds`.
"""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from zipfile import ZipFile

from packaging.utils import canonicalize_name

from evalledger_host.runners.dependencies.declared import LocalProject, Need
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.python_versions import Python, run_uv
from evalledger_host.runners.runtime_cache import cached_install, install_error
from evalledger_host.runners.source_builds import BuildError, GuardedUv, built_wheel, pinned_line
from evalledger_host.sandbox.runtime import SUITE_VARIABLE, Runtime
from evalledger_host.scratch import scratch_folder
from evalledger_schemas.errors import LedgerError

_STOPPED_BUILD = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([\w.+!]+)`", re.ASCII)
_NAMED_IN_PROGRESS = 4


@dataclass(frozen=True)
class Wanted:
    """What an environment must hold. The `preferred` versions are taken if they fit the rest.

    `projects` are among the packed files, so only their metadata is installed. Their code is found in the suite's
    `import_folders`, which are relative to its root.
    """

    requirements: Sequence[Need]
    constraints: Sequence[Need] = ()
    overrides: Sequence[Need] = ()
    preferred: Sequence[Need] = ()
    projects: Sequence[LocalProject] = ()
    import_folders: Sequence[str] = ()

    def on(self, python: Python) -> "Wanted":
        """Returns it without the needs whose markers leave out this machine or this Python."""

        def applying(needs: Sequence[Need]) -> list[Need]:
            return [need for need in needs if not need.marker or need.marker.evaluate(python.marker_values)]

        return replace(
            self,
            requirements=applying(self.requirements),
            constraints=applying(self.constraints),
            overrides=applying(self.overrides),
        )

    @property
    def key(self) -> list[str]:
        """Returns all that decides what is installed."""
        kinds = {"": self.requirements, "-c ": self.constraints, "-o ": self.overrides, "-p ": self.preferred}
        lines = [kind + pinned_line(need.text, need.hashes) for kind, needs in kinds.items() for need in needs]
        folders = [f"import {place} {folder}" for place, folder in enumerate(self.import_folders)]
        return [*lines, *map(repr, self.projects), *folders]

    @property
    def summary(self) -> str:
        texts = list(dict.fromkeys(need.text for need in self.requirements))
        if len(texts) > _NAMED_IN_PROGRESS + 1:
            return f"{', '.join(texts[:_NAMED_IN_PROGRESS])} and {len(texts) - _NAMED_IN_PROGRESS} more packages"
        return ", ".join(texts) or "a Python environment"

    def hashes_of(self, pin: str) -> list[str]:
        name = pin.partition("==")[0]
        return [text for need in (*self.requirements, *self.constraints) if need.name == name for text in need.hashes]

    def error(self, stderr: str, python: Python) -> LedgerError:
        """Returns the error of a failed install, with the place that asks for each package that uv names."""
        cause = stderr.partition("hint:")[0]
        words = {canonicalize_name(word.rstrip(".")) for word in re.findall(r"[\w.-]+", cause)}
        named = [need for need in (*self.requirements, *self.constraints, *self.overrides) if need.name in words]
        lines = list(dict.fromkeys(f"  {need.origin}: {need.text}" for need in named))
        remedy = ["change or remove one of these:", *lines[:12]] if lines else ["check what the workflow asks for"]
        if "matching platform tag" in stderr:
            remedy.append('a package that only Windows needs takes a marker at the end: ; sys_platform == "win32"')
        if re.search(r"Python (ABI|version|implementation)|requires Python", stderr):
            remedy.append(f"this is {python.name}; `runner.python` chooses another version")
        if "Hash mismatch" in stderr:
            remedy.append("the index has another file than the one that was locked; if you trust it, lock again")
        is_unknown = "No solution found" in stderr and "network was disabled" not in stderr
        return install_error(self.summary, stderr, is_unknown or "Hash mismatch" in stderr, "\n".join(remedy))


class _Resolution:
    """Chooses a version of each package, and has a wheel built for each that lacks one."""

    def __init__(self, wanted: Wanted, python: Python, folder: Path, installer: Installer) -> None:
        self.wanted = wanted
        self.python = python
        self.uv = GuardedUv(python, folder, installer)
        self.built: dict[str, Path] = {}

    def write(self, name: str, lines: Iterable[str]) -> str:
        """Writes a requirements file that also offers the wheels that were built, and returns its name."""
        offered = [f"--find-links {folder.as_uri()}" for folder in self.built.values()]
        (self.uv.folder / name).write_text("\n".join([*offered, *lines, ""]))
        return name

    def _build(self, pin: str) -> None:
        def install_tools(needs: Sequence[Need], installer: Installer) -> Runtime:
            return python_environment(Wanted(needs), self.python, installer)

        self.built[pin] = built_wheel(pin, self.wanted.hashes_of(pin), self.python, self.uv.installer, install_tools)

    def _resolve(self, options: Sequence[str]) -> list[str]:
        preferred = self.wanted.preferred
        while True:
            files = [
                self.write("requirements.in", (need.text for need in self.wanted.requirements)),
                "--constraints",
                self.write("constraints.in", (need.text for need in (*self.wanted.constraints, *preferred))),
                "--overrides",
                self.write("overrides.in", (need.text for need in self.wanted.overrides)),
            ]
            result = self.uv.folder / "pylock.toml"
            result.unlink(missing_ok=True)
            done = self.uv.pip(["compile", *files, *options, "--output-file", result])
            if done.returncode == 0:
                break
            # Some source packages say what they depend on only when they are built.
            stopped = _STOPPED_BUILD.search(done.stderr)
            if stopped and (pin := f"{canonicalize_name(stopped[1])}=={stopped[2]}") not in self.built:
                self._build(pin)
            elif preferred and "No solution found" in done.stderr:
                preferred = ()
            else:
                raise self.wanted.error(done.stderr, self.python)
        own = {project.name for project in self.wanted.projects}
        packages = [one for one in tomllib.loads(result.read_text()).get("packages", []) if one["name"] not in own]
        pins = [f"{package['name']}=={package['version']}" for package in packages]
        for pin, package in zip(pins, packages, strict=True):
            if not package.get("wheels") and pin not in self.built:
                self._build(pin)
        return pins

    def pins(self) -> list[str]:
        """Returns each package as `name==version`. If a build fails, it tries the versions that have wheels."""
        try:
            return self._resolve([])
        except BuildError as failure:
            try:
                pins = self._resolve(["--only-binary=:all:"])
            except LedgerError:
                raise failure from None
            self.uv.installer.progress(
                f"{failure.message.splitlines()[0].partition(';')[0]}; taking versions with wheels"
            )
            return pins


def _metadata_wheel(project: LocalProject, folder: Path) -> str:
    """Writes a wheel with a project's name, version and entry points, and none of its code. Returns its path."""
    stem = f"{project.name.replace('-', '_')}-{project.version}"
    entry_points = [
        line
        for group, entries in project.entry_points.items()
        for line in (f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()))
    ]
    files = {
        "METADATA": ["Metadata-Version: 2.1", f"Name: {project.name}", f"Version: {project.version}"],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": entry_points,
    }
    files["RECORD"] = [f"{stem}.dist-info/{name},," for name in (*files, "RECORD")]
    path = folder / f"{stem}-py3-none-any.whl"
    with ZipFile(path, "w") as wheel:
        for name, lines in files.items():
            wheel.writestr(f"{stem}.dist-info/{name}", "\n".join([*lines, ""]))
    return path.as_uri()


def _import_hook(folders: Sequence[str]) -> str:
    """Returns a `.pth` line that puts the suite's folders last on Python's path, as an editable install does.

    In a sandbox it needs no variable, so it also serves a process that the suite starts with a bare environment.
    """
    suite = f"os.environ.get('{SUITE_VARIABLE}', '/suite')"
    paths = ", ".join(f"os.path.normpath(os.path.join({suite}, {folder!a}))" for folder in folders)
    return f"import os, sys; sys.path += [{paths}]\n"


def _install(folder: Path, wanted: Wanted, python: Python, installer: Installer) -> dict[str, str]:
    def uv(*arguments: str | Path) -> None:
        done = run_uv(arguments, scratch, installer)
        if done.returncode:
            raise wanted.error(done.stderr, python)

    with scratch_folder(installer.cache / "installing") as scratch:
        # Relocatable, because the sandbox has it at another path, where its programs must still start.
        uv("venv", "--no-project", "--relocatable", "--python", python.program, folder)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "evalledger_project.pth").write_text(_import_hook(wanted.import_folders))
        if not (wanted.requirements or wanted.projects):
            return {}
        if not installer.building:
            installer.progress(f"Installing {wanted.summary}; later runs reuse it")
        resolution = _Resolution(wanted, python, scratch, installer)
        # The source of a built wheel was checked against its hashes when it was downloaded.
        lines = [
            pinned_line(pin, () if pin in resolution.built else wanted.hashes_of(pin)) for pin in resolution.pins()
        ]
        lines += [_metadata_wheel(project, scratch) for project in wanted.projects]
        listing = resolution.write("pins.txt", lines)
        # The machine's settings may ask uv to compile, for which it would start the environment's interpreter, or to
        # make links into its cache, which the sandbox lacks.
        safely = ["--only-binary=:all:", "--no-compile-bytecode", "--verify-hashes", "--link-mode=hardlink"]
        uv("pip", "install", *safely, "--no-deps", "--python", folder, "-r", listing)
    if not installer.building:
        # The runtime is read-only in the sandbox, where Python would otherwise compile it anew on every run.
        installer.progress("Compiling it")
        leave_out = f"^{re.escape(str(packages))}/.*/tests/"
        compile_all = ["-I", "-m", "compileall", "-qq", "-j0", "-x", leave_out, str(packages)]
        installer.run([python.program, *compile_all], folder.parent)
    return {found.name: found.version for found in distributions(path=[str(packages)])}


def python_environment(wanted: Wanted, python: Python, installer: Installer) -> Runtime:
    """Returns the runtime with the wanted packages, and installs it on first use."""
    wanted = wanted.on(python)
    # A build's tools are kept apart, so that an install never waits for a lock that it holds itself.
    platform_key = ["environment", python.name, str(python.program), str(len(installer.building))]
    folder, packages = cached_install(
        installer, platform_key, wanted.key, lambda folder: _install(folder, wanted, python, installer)
    )
    return Runtime(python.name, folder, python.folders, packages)
