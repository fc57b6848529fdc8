"""Defines a scenario: work that writes to a folder, and a check of whatever a power cut leaves of that folder."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

# What the work had reported as done when the power was cut, by name.
Acknowledged = Mapping[str, str]


class ViolationError(Exception):
    """A folder that a power cut left breaks a promise."""


@dataclass(frozen=True)
class Folders:
    """The folders of one scenario.

    The work writes to `watched`, which keeps the finished result. No power cut touches `shared`, which holds inputs.
    """

    watched: Path
    shared: Path


@dataclass(frozen=True)
class Scenario:
    """`work` runs in a recorded process. `check` gets each folder that a cut could leave, and raises for a bad one.

    `prepare` runs first and is not recorded. A scenario that `is_large` has too many writes to cut at each one.
    """

    work: Callable[[Folders], None]
    check: Callable[[Path, Acknowledged, Folders], None]
    prepare: Callable[[Folders], None] | None = None
    is_large: bool = False


def acknowledge(name: str, value: str = "") -> None:
    """Reports that something is done. It is one write to standard output, and so has its place in the trace."""
    os.write(1, json.dumps([name, value]).encode() + b"\n")


def require(condition: object, otherwise: str) -> None:
    """Raises a violation with these words unless the condition holds."""
    if not condition:
        raise ViolationError(otherwise)
