"""The programs that run inside the sandbox. Each is one file, and imports nothing of evalledger's."""

from importlib.resources import files
from pathlib import Path


def script_text(name: str) -> str:
    """Returns the source of the script with this file name."""
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def copy_script(name: str, destination: Path) -> None:
    destination.write_text(script_text(name), encoding="utf-8")
