"""The interface through which a framework states the conventions of its projects."""

import ast
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from evalledger_schemas.base import Framework

# Returns the value of each variable that some `.env` files set.
ReadEnv = Callable[[Iterable[Path]], Mapping[str, str]]


@dataclass(frozen=True)
class DiscoveredSuite:
    """A suite that `init` found, with its guesses at the agent's own files and at what the suite needs."""

    framework: Framework
    entry: Path
    subject_files: list[Path]
    secrets: list[str]
    packages: list[str]


class ProjectConventions:
    """What a framework's projects look like. By default the entry is one file, and no `.env` file is loaded."""

    needs_version: ClassVar[bool] = True
    entry_may_be_folder: ClassVar[bool] = False
    # Whether the entry may be `file@task`.
    entry_may_name_task: ClassVar[bool] = False
    # Whether the entry holds only cases, so that a `file://` in it loads nothing.
    entry_is_data: ClassVar[bool] = False
    # Whether it reads a `.env` file as Node's dotenv does, and not as Python's.
    uses_node_dotenv: ClassVar[bool] = False

    # What `init` looks for, in a message; empty if it finds no suite of this framework.
    suite_description: ClassVar[str] = ""
    # The version that `init` pins.
    tested_version: ClassVar[str] = ""
    # The lines that `init` writes under `runner`, with `{packages}` for the packages that it guessed.
    runner_template: ClassVar[str] = ""
    # The ignore patterns that `init` writes for the framework's own output.
    ignored_patterns: ClassVar[Sequence[str]] = ()

    def find_suite(self, path: Path, tree: ast.Module) -> DiscoveredSuite | None:
        """Returns the suite whose entry this file is, without running it. `tree` is empty unless it is Python."""
        return None

    def join_suites(self, suites: list[DiscoveredSuite]) -> list[DiscoveredSuite]:
        """Joins the first suite, which is this framework's, with any of the others that run together with it."""
        return suites

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        """Returns the `.env` files that the framework loads when it is started in a folder with these variables.

        A later file overrides an earlier one, and none has to exist.
        """
        return []

    def required_env_files(self, root: Path, entry: Path, arguments: Sequence[str]) -> list[Path]:
        """Returns the `.env` files that the suite names, and without which the framework stops. They load last."""
        return []


class DatasetConventions(ProjectConventions):
    """A plain dataset, whose runner is part of evalledger."""

    needs_version = False
    entry_is_data = True


def is_env_file(path: Path) -> bool:
    """Says whether there is a file at the path. A folder does not count, since `.env` may be a virtual environment."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def nearest_env_file(folder: Path) -> list[Path]:
    """Returns the nearest `.env` in or above a folder, as a list that is empty if there is none."""
    candidates = (parent / ".env" for parent in (folder, *folder.parents))
    return [path for path in candidates if is_env_file(path)][:1]
