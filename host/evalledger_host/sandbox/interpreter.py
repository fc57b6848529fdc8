"""The Python that evalledger runs on, which every sandbox is given too."""

import sys
from pathlib import Path


def interpreter() -> Path:
    python = Path(sys.executable).resolve()
    if python.is_relative_to(sys.prefix) and sys.prefix != sys.base_prefix:  # A venv made with --copies.
        return Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}").resolve()
    return python


def interpreter_folders() -> list[Path]:
    return sorted({Path(sys.base_prefix), Path(sys.base_prefix).resolve(), interpreter().parent.parent})
