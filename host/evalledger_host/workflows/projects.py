"""The conventions of each framework's projects: how `init` finds a suite, what an entry may be, which `.env` it loads.

They are apart from the runners so that packing a suite imports nothing that installs or starts one.
"""

import ast
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

from evalledger_host.workflows.python_code import (
    imported_names,
    imported_packages,
    keys_and_packages,
    keys_named_in,
    syntax_tree,
)
from evalledger_schemas.base import Framework

# Returns the value of each variable that some `.env` files set.
ReadEnv = Callable[[Iterable[Path]], Mapping[str, str]]

_CONFIG_NAME = re.compile(r"promptfooconfig\.(ya?ml|json|[cm]?[jt]s)")
# The key that a provider reads, by the start of its id.
_PROVIDER_KEYS = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "azure": "AZURE_OPENAI_API_KEY",
    "azureopenai": "AZURE_OPENAI_API_KEY",
    "google": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "togetherai": "TOGETHER_API_KEY",
    "xai": "XAI_API_KEY",
}
# The config may be YAML, JSON or code. The value is a list in brackets, a list of `- ` lines, or one path.
_ENV_PATH = re.compile(
    r"""(?m)^(?![ \t]*(?:#|//)).*?\benvPath["']?[ \t]*:(\s*\[[^\]]*\]|(?:\s*(?:#|- ).*)+|\s*[^#}\n]*)"""
)

# DeepEval's other metrics ask a model, which is OpenAI's unless the suite says otherwise.
_NEEDS_NO_JUDGE = re.compile(r"Base\w*|ExactMatch\w*|PatternMatch\w*|ToolCorrectness\w*")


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


class CommandConventions(ProjectConventions):
    """Any program that writes a result file."""

    needs_version = False


class PytestConventions(ProjectConventions):
    """Plain pytest tests."""

    entry_may_be_folder = True


def is_env_file(path: Path) -> bool:
    """Says whether there is a file at the path. A folder does not count, since `.env` may be a virtual environment."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def nearest_env_file(folder: Path) -> list[Path]:
    """Returns the nearest `.env` in or above a folder, as a list that is empty if there is none."""
    candidates = (parent / ".env" for parent in (folder, *folder.parents))
    return [path for path in candidates if is_env_file(path)][:1]


def _python_suite(
    framework: Framework, package: str, entry: Path, judge_secrets: Collection[str] = ()
) -> DiscoveredSuite:
    """Returns the suite of a Python entry.

    The agent's files are a guess: the modules beside the entry that it imports, and that do not import the framework's
    `package`.
    """
    neighbours = [entry.with_name(f"{name}.py") for name in sorted(imported_packages(syntax_tree(entry)))]
    subject_files = [
        path for path in neighbours if path.is_file() and package not in imported_packages(syntax_tree(path))
    ]
    keys, packages = keys_and_packages([entry, *subject_files])
    keys.update(judge_secrets)
    return DiscoveredSuite(framework, entry, subject_files, sorted(keys), packages)


def _env_files_in_arguments(arguments: Sequence[str]) -> list[str]:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    values = [value for option, value in pairwise(words) if option in ("--env-file", "--env-path")]
    return [name.strip() for value in values for name in value.split(",")]


def _env_files_in_config(config: Path) -> list[str]:
    text = config.read_text(encoding="utf-8-sig", errors="replace") if config.is_file() else ""
    values = re.sub(r"#.*", "", "\n".join(_ENV_PATH.findall(text)))
    return [name.strip() for name in re.split(r"""[\[\]"'`,\n]|- """, values)]


def _keys_of_config(config: str) -> set[str]:
    """Guesses the keys that a config's providers and judges need."""
    prefixes = re.findall(r"(?<![\w:/-])([a-z]+):(?=\w)", config)
    keys = keys_named_in(config) | {_PROVIDER_KEYS[prefix] for prefix in prefixes if prefix in _PROVIDER_KEYS}
    names_a_judge = re.search(r"\bprovider\W*:", config)
    if "llm-rubric" in config and not names_a_judge:  # OpenAI is the default judge.
        keys.add("OPENAI_API_KEY")
    return keys


class PromptfooConventions(ProjectConventions):
    """A suite is a config file.

    Promptfoo loads `.env` from its working folder, then the files of `--env-file`, then those of
    `commandLineOptions.envPath`.
    """

    uses_node_dotenv = True
    suite_description = "promptfooconfig.yaml"
    # The last that runs on Node 20 as well as on later ones.
    tested_version = "0.121.20"
    runner_template = (
        "  packages: {packages}  # what its providers and assertions load, such as zod@4.3.6 or pip:numpy==2.1.3"
    )

    def find_suite(self, path: Path, tree: ast.Module) -> DiscoveredSuite | None:
        """Takes the files that the config's providers and prompts name for the agent's own."""
        if not _CONFIG_NAME.fullmatch(path.name):
            return None
        text = re.sub(r"(?m)^\s*#.*", "", path.read_text(encoding="utf-8-sig", errors="replace"))
        sections = re.findall(r"(?ms)^(?:providers|prompts):.*?(?=^\w|\Z)", text)
        names = re.findall(r"(?:file://|python:)([^\s\"',:\]}]+)", "".join(sections))
        named_files = {path.parent / name for name in names if ".." not in name}
        subject_files = sorted(file for file in named_files if file.is_file())
        keys, packages = keys_and_packages(subject_files)
        secrets = sorted(keys | _keys_of_config(text))
        return DiscoveredSuite("promptfoo", path, subject_files, secrets, [f"pip:{package}" for package in packages])

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        return [folder / ".env"]

    def required_env_files(self, root: Path, entry: Path, arguments: Sequence[str]) -> list[Path]:
        paths = [root / name for name in _env_files_in_arguments(arguments)]
        paths += [entry.parent / name for name in _env_files_in_config(entry)]
        return [Path(path) for path in map(os.path.normpath, paths) if os.path.isfile(path)]  # noqa: PTH113


class InspectConventions(ProjectConventions):
    """A suite is a Python file with a `@task`. Inspect loads the nearest `.env` in or above its working folder."""

    entry_may_name_task = True
    suite_description = "Inspect @task"
    tested_version = "0.3.298"
    runner_template = """\
  args: [--model, none]  # for a hosted model, name it here and its key under `secrets`
  passAt: 1  # every scorer must give C, true, or a number from this up; `scorer:` names those that decide
  packages: {packages}  # what the suite imports besides Inspect, such as numpy==2.1.3"""

    def find_suite(self, path: Path, tree: ast.Module) -> DiscoveredSuite | None:
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        decorators = (ast.unparse(decorator) for function in functions for decorator in function.decorator_list)
        if "inspect_ai" in imported_packages(tree) and any(re.match(r"(\w+\.)?task\b", one) for one in decorators):
            return _python_suite("inspect", "inspect_ai", path)
        return None

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        return nearest_env_file(folder)


class DeepEvalConventions(ProjectConventions):
    """A suite is a folder or a file of tests, or a script.

    DeepEval loads `.env`, `.env.{APP_ENV}` and `.env.local`, from `ENV_DIR_PATH` or its working folder.
    """

    entry_may_be_folder = True
    suite_description = "DeepEval test"
    tested_version = "4.3.1"
    runner_template = "  packages: {packages}  # what the suite imports besides DeepEval, such as numpy==2.1.3"
    ignored_patterns = (".deepeval/",)

    def find_suite(self, path: Path, tree: ast.Module) -> DiscoveredSuite | None:
        calls = {ast.unparse(node.func).rpartition(".")[2] for node in ast.walk(tree) if isinstance(node, ast.Call)}
        if "deepeval" not in imported_packages(tree) or not calls & {"assert_test", "evaluate", "evals_iterator"}:
            return None
        metrics = [name.rpartition(".")[2] for name in imported_names(tree) if name.startswith("deepeval.metrics.")]
        judge_secrets = [] if all(map(_NEEDS_NO_JUDGE.fullmatch, metrics)) else ["OPENAI_API_KEY"]
        return _python_suite("deepeval", "deepeval", path, judge_secrets)

    def join_suites(self, suites: list[DiscoveredSuite]) -> list[DiscoveredSuite]:
        """Joins several test files into one suite, whose entry is the folder that holds them all."""
        tests = [suite for suite in suites if suite.framework == "deepeval" and suite.entry.name.startswith("test_")]
        if suites[0] not in tests or len(tests) == 1:
            return suites
        joined = DiscoveredSuite(
            "deepeval",
            Path(os.path.commonpath([test.entry.parent for test in tests])),
            sorted({path for test in tests for path in test.subject_files}),
            sorted({name for test in tests for name in test.secrets}),
            sorted({name for test in tests for name in test.packages}),
        )
        return [joined, *(suite for suite in suites if suite not in tests)]

    def default_env_files(self, folder: Path, variables: Mapping[str, str], read: ReadEnv) -> list[Path]:
        folder = Path(os.path.normpath(folder / os.path.expandvars(variables.get("ENV_DIR_PATH", ""))))
        base, local = folder / ".env", folder / ".env.local"
        stages = [read([base, local]).get("APP_ENV", ""), variables.get("APP_ENV", "")]
        return [base, *(folder / f".env.{stage.strip()}" for stage in stages if stage.strip()), local]


# `init` takes a file for the first of these that finds a suite in it.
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
