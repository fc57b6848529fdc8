"""Installs each runtime once, into a cache that later runs use offline."""

import fcntl
import json
import os
import platform
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from evalledger_host.files import write_private
from evalledger_host.runners.installer import CHECK_SECONDS, Installer
from evalledger_kernel.canonical import canonical, digest
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError

_REMEDY = "check the workflow's `packages`, or set `runner.version` to a version that the registry has"


def _wait_for(lock: BinaryIO, installer: Installer) -> None:
    """Takes the lock, which another run holds while it installs the same packages."""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        installer.stop_if_cancelled()
        time.sleep(CHECK_SECONDS)


def cached_install(
    installer: Installer, platform_key: Sequence[str], wanted: Sequence[str], install: Callable[[Path], dict[str, str]]
) -> tuple[Path, dict[str, str]]:
    """Returns the folder that has the `wanted` packages, and each package's version. Calls `install` on first use."""
    key = digest(canonical([*platform_key, platform.machine(), *sorted(wanted)]))
    # Through a symbolic link, npm would record each package under a roundabout path.
    folder = installer.cache.resolve() / "runtimes" / key[-24:]
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Written last, so an install that was cut short is made again.
    listing = folder / "installed.json"
    if not listing.exists():
        with folder.with_suffix(".lock").open("ab") as lock:
            _wait_for(lock, installer)
            if not listing.exists():
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    versions = install(folder)
                    # Or a power cut could leave the listing beside empty files. They are too many to sync one by one.
                    os.sync()
                    write_private(listing, json.dumps(versions, sort_keys=True).encode(), replace=True)
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
    return folder, json.loads(listing.read_bytes())


def install_error(wanted: str, stderr: str, is_unknown: bool, remedy: str = _REMEDY) -> LedgerError:
    """Returns the error of a failed install, which is bad input if the registry does not know what is `wanted`."""
    message = f"could not install {wanted}:\n{stderr.strip()}"
    if is_unknown:
        return BadInputError("unknown_requirement", f"{message}\n{remedy}")
    return UnavailableError("install_failed", message)
