"""Installs a pinned Python framework once, into a cache that later runs use offline.

Installing happens outside the sandbox, so nothing that a workflow names may run during it: requirements are
plain names from the user's own index, only wheels are taken, and the new environment's interpreter, which
would load their `.pth` files, is never started here.
"""

import fcntl
import json
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import distributions
from pathlib import Path

from uv import find_uv_bin

from evalledger_host.files import write_private
from evalledger_host.sandbox.process import Runtime
from evalledger_kernel.canonical import canonical, digest
from evalledger_kernel.errors import BadInputError, UnavailableError

_PIN = r"(===?|[<>]=?|[~!]=) *[0-9][\w.*+!-]*"
_REQUIREMENT = re.compile(rf"[A-Za-z0-9][\w.-]*(\[[\w., -]+\])? *({_PIN}( *, *{_PIN})*)?", re.ASCII)
_ARCHIVES = (".whl", ".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".zst")


def is_plain_requirement(text: str) -> bool:
    return bool(_REQUIREMENT.fullmatch(text)) and not text.lower().endswith(_ARCHIVES)


def _uv(arguments: Sequence[str | Path], folder: Path, wanted: str) -> None:
    done = subprocess.run(
        [find_uv_bin(), *arguments, "--quiet", "--color=never"],
        cwd=folder.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        message = f"could not install {wanted}:\n{done.stderr.strip()}"
        if "No solution found" in done.stderr and "network was disabled" not in " ".join(done.stderr.split()):
            raise BadInputError("unknown_requirement", f"{message}\ncheck `runner.version` and `runner.packages`")
        raise UnavailableError("install_failed", message)


def _install(folder: Path, python: Path, requirements: Sequence[str], progress: Callable[[str], None]) -> bytes:
    wanted = ", ".join(requirements)
    progress(f"Installing {wanted}; later runs reuse it")
    shutil.rmtree(folder, ignore_errors=True)
    _uv(["venv", "--no-project", "--python", python, folder], folder, wanted)
    _uv(["pip", "install", "--only-binary=:all:", "--python", folder, *requirements], folder, wanted)
    (packages,) = folder.glob("lib/*/site-packages")
    # The runtime is read-only in the sandbox, where Python would otherwise compile it anew on every run.
    progress("Compiling it")
    subprocess.run([python, "-I", "-m", "compileall", "-qq", "-j0", packages], capture_output=True)
    versions = {found.name: found.version for found in distributions(path=[str(packages)])}
    return json.dumps(versions, sort_keys=True).encode()


def python_runtime(requirements: Sequence[str], cache: Path, progress: Callable[[str], None]) -> Runtime:
    python = Path(sys.executable).resolve()
    if python.is_relative_to(sys.prefix) and sys.prefix != sys.base_prefix:  # A venv made with --copies.
        python = Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}").resolve()
    name = f"{platform.python_implementation()} {platform.python_version()}"
    key = digest(canonical([name, str(python), platform.machine(), *sorted(requirements)]))
    folder = cache / "runtimes" / key[-24:]
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Written last, so an install that was cut short is made again.
    listing = folder / "installed.json"
    if not listing.exists():
        with folder.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not listing.exists():
                write_private(listing, _install(folder, python, requirements, progress))
    prefixes = {Path(sys.base_prefix), Path(sys.base_prefix).resolve(), python.parent.parent}
    return Runtime(name, folder, sorted(prefixes), json.loads(listing.read_bytes()))
