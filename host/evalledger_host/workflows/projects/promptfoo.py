"""The conventions of a Promptfoo project."""

import ast
import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from evalledger_host.workflows.projects.base import DiscoveredSuite, ProjectConventions, ReadEnv
from evalledger_host.workflows.projects.python_code import keys_and_packages, keys_named_in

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
