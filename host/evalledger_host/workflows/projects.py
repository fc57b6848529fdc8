"""The conventions of each framework's projects: what an entry may be, which `.env` it loads, and what `init` writes.

They are apart from the runners so that packing a suite imports nothing that installs or starts one.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

# Returns the value of each variable that some `.env` files set.
ReadEnv = Callable[[Iterable[Path]], Mapping[str, str]]

# The config may be YAML, JSON or code. The value is a list in brackets, a list of `- ` lines, or one path.
_ENV_PATH = re.compile(
    r"""(?m)^(?![ \t]*(?:#|//)).*?\benvPath["']?[ \t]*:(\s*\[[^\]]*\]|(?:\s*(?:#|- ).*)+|\s*[^#}\n]*)"""
)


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

    # The framework's Python package, and then those that always come with it.
    own_packages: ClassVar[Sequence[str]] = ()
    # The settings that `init` writes under `runner` for every suite.
    runner_lines: ClassVar[Sequence[str]] = ()
    # The ignore patterns that `init` writes for the framework's own output.
    ignored_patterns: ClassVar[Sequence[str]] = ()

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
    runner_lines = ("scorer: equals  # or `contains`; either compares the answer with the expected one",)


class CommandConventions(ProjectConventions):
    """Any program that writes a result file."""

    needs_version = False


class PytestConventions(ProjectConventions):
    """Plain pytest tests."""

    entry_may_be_folder = True
    own_packages = ("pytest",)


def is_env_file(path: Path) -> bool:
    """Says whether there is a file at the path. A folder does not count, since `.env` may be a virtual environment."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def nearest_env_file(folder: Path) -> list[Path]:
    """Returns the nearest `.env` in or above a folder, as a list that is empty if there is none."""
    candidates = (parent / ".env" for parent in (folder, *folder.parents))
    return [path for path in candidates if is_env_file(path)][:1]


def _env_files_in_arguments(arguments: Sequence[str]) -> list[str]:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    values = [value for option, value in pairwise(words) if option in ("--env-file", "--env-path")]
    return [name.strip() for value in values for name in value.split(",")]


def _env_files_in_config(config: Path) -> list[str]:
    text = config.read_text(encoding="utf-8-sig", errors="replace") if config.is_file() else ""
    values = re.sub(r"#.*", "", "\n".join(_ENV_PATH.findall(text)))
    return [name.strip() for name in re.split(r"""[\[\]"'`,\n]|- """, values)]


class PromptfooConventions(ProjectConventions):
    """A suite is a config file.

    Promptfoo loads `.env` from its working folder, then the files of `--env-file`, then those of
    `commandLineOptions.envPath`.
    """

    uses_node_dotenv = True

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        return [folder / ".env"]

    def required_env_files(self, root: Path, entry: Path, arguments: Sequence[str]) -> list[Path]:
        paths = [root / name for name in _env_files_in_arguments(arguments)]
        paths += [entry.parent / name for name in _env_files_in_config(entry)]
        return [Path(path) for path in map(os.path.normpath, paths) if os.path.isfile(path)]  # noqa: PTH113


class InspectConventions(ProjectConventions):
    """A suite is a Python file with a `@task`. Inspect loads the nearest `.env` in or above its working folder."""

    entry_may_name_task = True
    own_packages = ("inspect-ai",)
    runner_lines = (
        "passAt: 1  # every scorer must give C, true, or a number from this up; `scorer:` names those that decide",
    )

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        return nearest_env_file(folder)


class DeepEvalConventions(ProjectConventions):
    """A suite is a folder or a file of tests, or a script.

    DeepEval loads `.env`, `.env.{APP_ENV}` and `.env.local`, from `ENV_DIR_PATH` or its working folder.
    """

    entry_may_be_folder = True
    own_packages = ("deepeval", "pytest", "pytest-asyncio", "pytest-xdist")
    ignored_patterns = (".deepeval/",)

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        folder = Path(os.path.normpath(folder / os.path.expandvars(variables.get("ENV_DIR_PATH", ""))))
        base, local = folder / ".env", folder / ".env.local"
        stages = [read([base, local]).get("APP_ENV", ""), variables.get("APP_ENV", "")]
        return [base, *(folder / f".env.{stage.strip()}" for stage in stages if stage.strip()), local]


CONVENTIONS: dict[str, ProjectConventions] = {
    "promptfoo": PromptfooConventions(),
    "inspect": InspectConventions(),
    "deepeval": DeepEvalConventions(),
    "pytest": PytestConventions(),
    "command": CommandConventions(),
    "dataset": DatasetConventions(),
}


def conventions_of(framework: str) -> ProjectConventions:
    """Returns a framework's conventions, or the defaults for any other name."""
    return CONVENTIONS.get(framework) or ProjectConventions()
