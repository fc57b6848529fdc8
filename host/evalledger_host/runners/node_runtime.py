"""Installs a folder of pinned npm packages, for the machine's own Node.

Installing happens outside the sandbox, so nothing that a workflow names may run during it: packages are plain names
from the user's own registry, their install scripts are off, and so is git, which a dependency could configure.
"""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalledger_host.runners.installer import Progress
from evalledger_host.runners.runtime_cache import cached_install, install_error, run_installer
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.sandbox.runtime import Runtime

_PACKAGE = re.compile(r"(@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*(@[~^]?[0-9][\w.+-]*)?", re.ASCII)
_SAFE_OPTIONS = ["--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
# Their native code comes as one optional package for each platform.
_NATIVE = ("libsql", "esbuild")
_DESCRIBE_NODE = "[process.execPath, process.version, `${process.platform}-${process.arch}`].join('\\n')"


@dataclass(frozen=True)
class NodeInstallation:
    program: Path
    version: str
    platform: str


def is_plain_package(text: str) -> bool:
    """Says whether a text is a registry package's name with an optional version, and not a path or a URL."""
    return bool(_PACKAGE.fullmatch(text)) and not text.lower().endswith((".tgz", ".tar", ".gz"))


def find_node() -> NodeInstallation:
    """Returns the machine's Node. It is asked where it lives, since `node` may be a version manager's shim."""
    program = shutil.which("node")
    done = run_installer([program, "-p", _DESCRIBE_NODE], Path("/")) if program else None
    if done is None or done.returncode:
        raise UnsupportedError("node_missing", "Promptfoo needs Node.js, and there is no working `node` on the PATH")
    path, version, platform = done.stdout.splitlines()[-3:]
    return NodeInstallation(Path(path).resolve(), version, platform)


def _npm(folder: Path, wanted: str, *arguments: str, node: NodeInstallation) -> str:
    """Runs npm and returns its output. A failure is raised as an error about installing `wanted`."""
    if (program := shutil.which("npm")) is None:
        raise UnsupportedError("node_missing", f"installing {wanted} needs npm, and there is none on the PATH")
    done = run_installer([program, *arguments, *_SAFE_OPTIONS, "--prefix", folder], folder)
    if done.returncode == 0:
        return done.stdout
    if "EBADENGINE" in done.stderr:
        needed = json.loads((folder / "package.json").read_bytes()).get("engines", {}).get("node", "another version")
        raise UnsupportedError(
            "node_version",
            f"{wanted} needs Node {needed}, and this machine has {node.version}; "
            "install that Node, or pin a `runner.version` that runs on this one",
        )
    raise install_error(wanted, done.stderr, is_unknown="E404" in done.stderr or "ETARGET" in done.stderr)


def _native_packages(modules: Path, node: NodeInstallation) -> list[str]:
    """Returns the optional packages that hold this platform's native code."""
    manifests = [json.loads(path.read_bytes()) for name in _NATIVE for path in modules.glob(f"{name}/package.json")]
    offered = [f"{name}@{pin}" for one in manifests for name, pin in one.get("optionalDependencies", {}).items()]
    return [text for text in offered if re.search(rf"/{node.platform}(-gnu)?@", text) and is_plain_package(text)]


def _install(
    folder: Path, node: NodeInstallation, framework: str, others: Sequence[str], progress: Progress
) -> dict[str, str]:
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "node").symlink_to(node.program)
    manifest = folder / "package.json"
    wanted = ", ".join([framework, *others])
    # npm judges the range itself, for the framework alone: some of its dependencies ask for more than they need.
    needed = _npm(folder, framework, "view", framework, "engines.node", node=node).strip()
    manifest.write_text(json.dumps({"engines": {"node": needed or "*"}}), encoding="utf-8")
    _npm(folder, framework, "install", "--engine-strict", "--dry-run", node=node)
    progress(f"Installing {wanted}; later runs reuse it")
    # Promptfoo's optional packages, the SDKs of some providers, are seven times its own size.
    install = ["install", "--no-engine-strict", "--include=optional" if others else "--omit=optional"]
    _npm(folder, wanted, *install, *others, framework, node=node)
    native = [] if others else _native_packages(folder / "node_modules", node)
    if native:
        _npm(folder, wanted, *install, *native, node=node)
    found = json.loads((folder / "node_modules" / ".package-lock.json").read_bytes())["packages"]
    return {path.removeprefix("node_modules/"): package.get("version", "") for path, package in found.items()}


def node_runtime(name: str, version: str, others: Sequence[str], cache: Path, progress: Progress) -> Runtime:
    """Returns the runtime with a framework's npm package and the `others`, and installs it on first use."""
    node = find_node()
    framework = f"{name}@{version}"
    folder, packages = cached_install(
        cache,
        [node.version, str(node.program)],
        [framework, *others],
        lambda folder: _install(folder, node, framework, others, progress),
    )
    if packages.get(name) != version:
        raise UnsupportedError("wrong_version", f"npm installed {name} {packages.get(name)}, not the pinned {version}")
    # Not Node's whole prefix, which may be a person's home.
    libraries = node.program.parent.parent / "lib"
    required = [node.program, libraries] if libraries.is_dir() else [node.program]
    return Runtime(f"Node {node.version}", folder, required, packages)
