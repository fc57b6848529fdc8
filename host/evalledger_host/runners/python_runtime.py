"""Installs a Python environment with pinned packages.

Installing happens outside the sandbox, so nothing that a workflow names may run during it: requirements are
plain names from the user's own index, only wheels are taken, and the new environment's interpreter, which
would load their `.pth` files, is never started here.
"""

import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path

from uv import find_uv_bin

from evalledger_host.runners.base import WorkflowIssue
from evalledger_host.runners.installer import Installer, Progress
from evalledger_host.runners.runtime_cache import cached_install, install_error, run_installer
from evalledger_host.sandbox.runtime import Runtime, interpreter, interpreter_folders
from evalledger_schemas.workflow import PinnedRunner

_PIN = r"(===?|[<>]=?|[~!]=) *[0-9][\w.*+!-]*"
_REQUIREMENT = re.compile(rf"[A-Za-z0-9][\w.-]*(\[[\w., -]+\])? *({_PIN}( *, *{_PIN})*)?", re.ASCII)
_ARCHIVES = (".whl", ".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".zst")


def is_plain_requirement(text: str) -> bool:
    """Says whether a text is an index package's name with an optional version, and not a path or a URL."""
    return bool(_REQUIREMENT.fullmatch(text)) and not text.lower().endswith(_ARCHIVES)


def review_requirements(place: tuple[str, str], requirements: Sequence[str]) -> Iterator[WorkflowIssue]:
    """Refuses each requirement that is not a plain name and version."""
    for number, text in enumerate(requirements):
        if not is_plain_requirement(text):
            message = f"`{text}` is not a package's name with an optional version, such as numpy==2.1.3"
            yield WorkflowIssue((*place, number), message)


def _uv(arguments: Sequence[str | Path], folder: Path, wanted: str) -> None:
    done = run_installer([find_uv_bin(), *arguments, "--quiet", "--color=never"], folder.parent)
    if done.returncode:
        is_unknown = "No solution found" in done.stderr and "network was disabled" not in " ".join(done.stderr.split())
        raise install_error(wanted, done.stderr, is_unknown)


def _install(folder: Path, python: Path, requirements: Sequence[str], progress: Progress) -> dict[str, str]:
    wanted = ", ".join(requirements) or "a Python environment"
    _uv(["venv", "--no-project", "--python", python, folder], folder, wanted)
    if not requirements:
        return {}
    progress(f"Installing {wanted}; later runs reuse it")
    _uv(["pip", "install", "--only-binary=:all:", "--python", folder, *requirements], folder, wanted)
    (packages,) = folder.glob("lib/*/site-packages")
    # The runtime is read-only in the sandbox, where Python would otherwise compile it anew on every run.
    progress("Compiling it")
    subprocess.run([python, "-I", "-m", "compileall", "-qq", "-j0", packages], capture_output=True)
    return {found.name: found.version for found in distributions(path=[str(packages)])}


def python_runtime(requirements: Sequence[str], installer: Installer) -> Runtime:
    """Returns the runtime with these requirements, and installs it on first use."""
    python = interpreter()
    name = f"{platform.python_implementation()} {platform.python_version()}"
    folder, packages = cached_install(
        installer.cache,
        [name, str(python)],
        requirements,
        lambda folder: _install(folder, python, requirements, installer.progress),
    )
    return Runtime(name, folder, interpreter_folders(), packages)


def suite_runtime(framework: Sequence[str], settings: PinnedRunner, installer: Installer) -> Runtime:
    """Returns the runtime with a framework's requirements and all that the workflow adds to them."""
    return python_runtime([*framework, *settings.packages], installer)
