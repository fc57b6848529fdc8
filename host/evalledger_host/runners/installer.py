"""What an install needs besides the workflow's settings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Installer:
    """Where runtimes are cached, where the packed files are, and how an install reports its progress."""

    cache: Path
    progress: Progress
    root: Path | None = None
