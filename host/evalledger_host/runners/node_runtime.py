"""Finds the machine's own Node, and runs its npm.

Installing happens outside the sandbox, so nothing that a workflow names may run during it: packages are plain names
from the user's own registry, their install scripts are off, and so is git, which a dependency could configure.
The scripts that compile native addons run afterwards, in a sandbox.
"""

import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalledger_host.runners.base import base_environment
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.runtime_cache import cached_install, install_error
from evalledger_host.runners.sandboxed_build import run_build
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.scratch import scratch_folder
from evalledger_host.variables import inheritable_variables

NODE_PROGRAMS = ("node", "npm", "npx")
_SAFE_OPTIONS = ["--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--loglevel=error"]
_DESCRIBE_NODE = "[process.execPath, process.version, `${process.platform}-${process.arch}`].join('\\n')"


@dataclass(frozen=True)
class NodeInstallation:
    program: Path
    version: str
    platform: str

    @property
    def folders(self) -> list[Path]:
        """Returns what a sandbox needs to run it. That is not Node's whole prefix, which may be a person's home."""
        libraries = self.program.parent.parent / "lib"
        return [self.program, libraries] if libraries.is_dir() else [self.program]


def find_node() -> NodeInstallation:
    """Returns the machine's Node. It is asked where it lives, since `node` may be a version manager's shim."""
    program = shutil.which("node")
    done = None
    if program:
        command = [program, "-p", _DESCRIBE_NODE]
        done = subprocess.run(command, cwd="/", env=inheritable_variables(), capture_output=True, text=True)
    if done is None or done.returncode:
        raise UnsupportedError("node_missing", "the suite needs Node.js, and there is no working `node` on the PATH")
    path, version, platform = done.stdout.splitlines()[-3:]
    return NodeInstallation(Path(path).resolve(), version, platform)


def program_links(node: NodeInstallation, installer: Installer) -> Path:
    """Returns a folder with links to node, npm and npx, and to nothing else that lies beside them."""

    def link(folder: Path) -> dict[str, str]:
        folder.mkdir()
        for name in NODE_PROGRAMS:
            program = node.program if name == "node" else node.program.with_name(name).resolve()
            if program.exists():
                (folder / name).symlink_to(program)
        return {}

    return cached_install(installer, ["programs", str(node.program)], [], link)[0]


@dataclass(frozen=True)
class Npm:
    """Runs npm in one folder of the cache."""

    folder: Path
    node: NodeInstallation
    installer: Installer

    def start(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        if (program := shutil.which("npm")) is None:
            raise UnsupportedError(
                "node_missing", "installing Node's packages needs npm, and there is none on the PATH"
            )
        self.folder.mkdir(exist_ok=True)
        return self.installer.run([program, *arguments, *_SAFE_OPTIONS, "--prefix", self.folder], self.folder)

    def run(self, wanted: str, *arguments: str) -> str:
        """Runs npm and returns its output. A failure is raised as an error about installing `wanted`."""
        done = self.start(*arguments, "--no-package-lock")
        if done.returncode == 0:
            return done.stdout
        if "EBADENGINE" in done.stderr:
            manifest = json.loads((self.folder / "package.json").read_bytes())
            raise UnsupportedError(
                "node_version",
                f"{wanted} needs Node {manifest.get('engines', {}).get('node', 'another version')}, and this machine "
                f"has {self.node.version}; install that Node, or pin a `runner.version` that runs on this one",
            )
        raise install_error(wanted, done.stderr, is_unknown="E404" in done.stderr or "ETARGET" in done.stderr)

    def installed(self) -> dict[str, dict[str, Any]]:
        """Returns npm's record of each installed package, by its path under `node_modules`."""
        record = self.folder / "node_modules" / ".package-lock.json"
        found = json.loads(record.read_bytes())["packages"] if record.exists() else {}
        return {path.removeprefix("node_modules/"): package for path, package in found.items()}

    def addons(self) -> list[str]:
        """Returns the installed packages whose install script compiles native code, and which are not optional."""
        return [
            name
            for name, package in self.installed().items()
            if package.get("hasInstallScript") and not package.get("optional")
            if (self.folder / "node_modules" / name / "binding.gyp").exists()
        ]

    def _compile(self, addons: Sequence[str]) -> str | None:
        """Runs the addons' install scripts in a sandbox, with Node's own headers. Returns why they failed, or None."""
        if self.installer.sandbox is None:
            return "this machine has no sandbox to do it in"
        self.installer.progress(f"Compiling {', '.join(addons)} in the sandbox, which may take minutes")
        prefix = self.node.program.parent.parent
        headers = [folder for folder in [prefix / "include" / "node"] if folder.is_dir()]
        programs = program_links(self.node, self.installer)
        tools = Runtime("Node", programs, [*self.node.folders, *headers, programs], {}, [programs])
        names = [name.rpartition("node_modules/")[2] for name in addons]

        def command_at(paths: RunnerPaths) -> Command:
            variables = base_environment(paths) | {"npm_config_nodedir": str(prefix), "JOBS": "max"}
            return Command(
                [f"{programs}/npm", "rebuild", "--offline", "--prefix", str(paths.out), "--", *names], variables
            )

        with scratch_folder(self.installer.cache / "installing") as scratch:
            workspace = Workspace(scratch)
            modules = (self.folder / "node_modules").rename(workspace.out / "node_modules")
            failure = run_build(command_at, workspace, tools, self.installer)
            if modules.is_symlink() or not modules.is_dir():
                return "a script removed node_modules"
            modules.rename(self.folder / "node_modules")
        return failure

    def finish(self) -> dict[str, str]:
        """Compiles the addons, and returns each package's version. Nothing that a script could write is read."""
        versions = {name: package.get("version", "") for name, package in self.installed().items()}
        if (addons := self.addons()) and (failure := self._compile(addons)):
            remedy = (
                "it needs make, a C++ compiler, python3 and Node's headers; install those, or do without the package"
            )
            raise UnsupportedError("build_failed", f"{', '.join(addons)} could not be compiled: {failure}\n{remedy}")
        return versions
