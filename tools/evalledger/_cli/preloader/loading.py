"""Loads the code that short commands need, and tells when it is no longer what is installed."""

import gc
import os
import sys
import time
from importlib import import_module

from evalledger._cli.preloader import SHORT_COMMANDS

# What the short commands import as they run. One that is missing here only makes them slower.
_MODULES = (
    "evalledger._backend.reports",
    "evalledger._cli.run_output",
    "evalledger._client.checking",
    "evalledger._local.ledger",
    "evalledger_host.recording.bundle_zip",
    "evalledger_host.sandbox.progress",
    "evalledger_host.workflows.checkouts",
    "evalledger_host.workflows.resolution",
    "importlib.resources.readers",
)
# A file's times come from a coarser clock than `time.time_ns`.
_CLOCK_TICK_NANOSECONDS = 20_000_000


def _load() -> None:
    """Imports the modules, and builds what the libraries would otherwise build at its first use in each fork."""
    from evalledger._cli.invocation import run_command
    from evalledger._cli.terminal import print_lines
    from evalledger_schemas.base import Document

    for name in _MODULES:
        import_module(name)
    models = [Document]
    while models:
        model = models.pop()
        model.model_rebuild()
        models += model.__subclasses__()
    for name in SHORT_COMMANDS:
        run_command([name, "--json", "--help"])
    print_lines(["loaded"])


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116 - there are a thousand, and pathlib would double the time
    except OSError:
        return None


def _version(status: os.stat_result | None) -> tuple[int, int, int] | None:
    """Returns what tells a file from an edited or replaced one.

    Its `st_ctime` would not do, since that changes whenever uv links the same file into another environment.
    """
    return None if status is None else (status.st_ino, status.st_size, status.st_mtime_ns)


class LoadedCode:
    """The modules of the short commands, imported, with the version of each one's file."""

    def __init__(self) -> None:
        began = time.time_ns() - _CLOCK_TICK_NANOSECONDS
        _load()
        files = [vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
        # The folders change when a package is added, replaced or removed.
        statuses = {path: _status(path) for path in (sys.executable, *sys.path, *files) if path}
        ended = time.time_ns()
        self._versions = {path: _version(status) for path, status in statuses.items()}
        self._changed_while_loading = any(began <= one.st_mtime_ns <= ended for one in statuses.values() if one)
        # A collection in a fork would otherwise touch, and so copy, every page.
        gc.freeze()

    def is_current(self) -> bool:
        """Says whether a new process would load the same code."""
        return not self._changed_while_loading and all(
            _version(_status(path)) == version for path, version in self._versions.items()
        )
