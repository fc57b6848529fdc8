"""An installed runtime, and the Python that every sandbox is given."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Tells a runtime where the suite is, when there is no sandbox to put it at /suite.
SUITE_VARIABLE = "EVALLEDGER_SUITE"


@dataclass(frozen=True)
class Runtime:
    """An installed framework, in `folder`.

    `required_folders` are the others that it runs from, such as its interpreter's. `program_folders` are among those,
    and go first on its PATH.
    """

    name: str
    folder: Path
    required_folders: Sequence[Path]
    packages: dict[str, str]
    program_folders: Sequence[Path] = ()


def interpreter() -> Path:
    """Returns the Python that evalledger runs on, outside any virtual environment. Every sandbox is given it too."""
    python = Path(sys.executable).resolve()
    if python.is_relative_to(sys.prefix) and sys.prefix != sys.base_prefix:  # A venv made with --copies.
        return Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}").resolve()
    return python


def interpreter_folders() -> list[Path]:
    """Returns the folders that a sandbox needs to run that Python."""
    return sorted({Path(sys.base_prefix), Path(sys.base_prefix).resolve(), interpreter().parent.parent})
