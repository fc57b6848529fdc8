"""Installs each runtime once, into a cache that later runs use offline."""

import fcntl
import json
import platform
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from evalledger_host.files import write_private
from evalledger_kernel.canonical import canonical, digest
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError

_INSTALL_SECONDS = 1_800


def run_installer(command: Sequence[str | Path], folder: Path) -> subprocess.CompletedProcess[str]:
    """Runs a package installer with the user's own environment, which has their index settings."""
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError("install_failed", f"{command[0]} did not finish in {_INSTALL_SECONDS} s") from None


def cached_install(
    cache: Path, platform_key: Sequence[str], wanted: Sequence[str], install: Callable[[Path], dict[str, str]]
) -> tuple[Path, dict[str, str]]:
    """Returns the folder that has the `wanted` packages, and each package's version. Calls `install` on first use."""
    folder = cache / "runtimes" / digest(canonical([*platform_key, platform.machine(), *sorted(wanted)]))[-24:]
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Written last, so an install that was cut short is made again.
    listing = folder / "installed.json"
    if not listing.exists():
        with folder.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not listing.exists():
                shutil.rmtree(folder, ignore_errors=True)
                write_private(listing, json.dumps(install(folder), sort_keys=True).encode())
    return folder, json.loads(listing.read_bytes())


def install_error(wanted: str, stderr: str, is_unknown: bool) -> LedgerError:
    """Returns the error of a failed install, which is bad input if the registry does not know what is `wanted`."""
    message = f"could not install {wanted}:\n{stderr.strip()}"
    if is_unknown:
        return BadInputError("unknown_requirement", f"{message}\ncheck the workflow's `version` and `packages`")
    return UnavailableError("install_failed", message)
