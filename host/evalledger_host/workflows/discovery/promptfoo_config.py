"""Reads a Promptfoo config: whether a file is one, and the files, providers and variables that it names."""

import glob
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from evalledger_host.workflows.discovery import model_clients
from evalledger_host.workflows.discovery.needs import Needs
from evalledger_host.workflows.discovery.project import exists, normal, text_of
from evalledger_host.workflows.discovery.reach import NODE_SUFFIXES, Reach, Side

USUAL_NAME = re.compile(r"promptfooconfig\.(ya?ml|json|[cm]?[jt]s)")

_DATA_SUFFIXES = (".yaml", ".yml", ".json")
_SUBJECT_KEYS = ("providers", "targets", "prompts")
_PROVIDER_KEYS = ("providers", "targets", "provider", "text", "embedding")
# Under these keys a path needs no `file://`.
_PATH_KEYS = ("prompts", "providers", "targets", "tests", "scenarios", "vars", "id", "file", "$ref")
_REFERENCE = re.compile(r"(?:file://|python:|golang:|ruby:)([^\n:#]+)(?:[:#][^\n]*)?")
_VARIABLE = re.compile(r"\{\{-?\s*env\.([A-Za-z_]\w*)\s*(\||or\b)?")
_MODEL_GRADED = re.compile(
    r"(not-)?(llm-rubric|g-eval|factuality|model-graded-[\w-]+|answer-relevance|context-\w+|select-best|similar|"
    r"moderation|conversation-relevance)\b"
)
# Without OpenAI's key, Promptfoo grades with one of these.
_OTHER_JUDGES = ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "AZURE_OPENAI_API_KEY", "MISTRAL_API_KEY")


def _load(path: Path) -> Any:
    try:
        # Tabs may indent JSON, but not YAML.
        return yaml.safe_load(text_of(path).replace("\t", " ") if path.suffix == ".json" else text_of(path))
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def is_config(path: Path) -> bool:
    """Says whether a file is a whole config, and not a part of one or a file of results."""
    if USUAL_NAME.fullmatch(path.name):
        return True
    if path.suffix not in (*_DATA_SUFFIXES, *NODE_SUFFIXES):
        return False
    text = text_of(path)
    words = {word for word in ("providers", "targets", "prompts", "tests", "scenarios") if word in text}
    if len(words) < 2 or '"evalId"' in text[:100]:
        return False
    if path.suffix in NODE_SUFFIXES:
        has_keys = all(re.search(rf"\b{key}\s*:", text) for key in ("providers", "prompts", "tests"))
        return has_keys and bool(re.search(r"export default|module\.exports\s*=", text))
    config = _load(path)
    keys = {key for key in words if config.get(key)} if isinstance(config, dict) else set()
    has_cases = bool(keys & {"tests", "scenarios"})
    if keys & {"providers", "targets"}:
        return has_cases or ("prompts" in keys and "promptfoo" in path.name + text)
    return has_cases and "prompts" in keys and "assert" in text


class PromptfooConfig:
    """Follows a config into the files that it names, and notes what its providers and judges need.

    `problems` says why it cannot run. `has_providers` is false if they must be given on the command line.
    """

    def __init__(self, path: Path, reach: Reach, needs: Needs) -> None:
        self._path = path
        self._reach = reach
        self._needs = needs
        self._seen: set[int] = set()
        self._loaded: dict[Path, Any] = {}
        self._has_default_judge = False
        self._names_judge = False
        self.problems: list[str] = []
        self.has_providers = True

    def read(self, available: Collection[str]) -> None:
        """Reads the config. `available` has the variables that this machine sets."""
        self._reach.follow(self._path, "grader")
        if self._path.suffix in NODE_SUFFIXES:
            self._read_code()
        elif isinstance(config := _load(self._path), dict):
            self._read_sections(config)
        elif config is None and text_of(self._path).strip():
            self.problems.append("it is not valid YAML or JSON; `promptfoo validate` shows where")
        if self._has_default_judge and not self._names_judge:
            has_other = any(key in available for key in _OTHER_JUDGES) and model_clients.OPENAI_KEY not in available
            self._needs.optional.update(key for key in _OTHER_JUDGES if has_other and key in available)
            self._needs.required.update([] if has_other else [model_clients.OPENAI_KEY])

    def _read_sections(self, config: dict[Any, Any]) -> None:
        self.has_providers = bool(config.get("providers") or config.get("targets"))
        if config.get("redteam") and not config.get("tests"):
            self.problems.append(
                "it has no tests yet; write them with `promptfoo redteam generate`, and give that file to --entry"
            )
        # The suite's sections go first, so that a file which both sides name stays with the suite.
        for key in sorted(config, key=lambda key: key in _SUBJECT_KEYS):
            if key not in ("outputPath", "description", "redteam", "commandLineOptions"):
                side: Side = "subject" if key in _SUBJECT_KEYS else "grader"
                self._read_value(config[key], str(key), side, self._path.parent)
        self._names_judge |= "grader" in str(config.get("commandLineOptions"))
        if isinstance(options := config.get("commandLineOptions"), dict) and options.get("grader"):
            self.add_provider(str(options["grader"]), {})
        if isinstance(variables := config.get("env"), dict):
            self._needs.set_by_code.update(name for name, value in variables.items() if "{{" not in str(value))

    def _read_code(self) -> None:
        text = self._reach.scripts.get(self._path, "")
        self._has_default_judge = any(map(_MODEL_GRADED.match, re.findall(r"""type:\s*["']([\w-]+)""", text)))
        self._names_judge = bool(re.search(r"\bprovider\s*:", text))
        for found in re.finditer(r"""["']([^"'\s]+:[^"'\s]+)["']""", text):
            sections = re.findall(r"\b(providers|prompts|tests|defaultTest)\s*:", text[: found.start()])
            side: Side = "subject" if sections and sections[-1] in _SUBJECT_KEYS else "grader"
            self._read_text(found[1], "", side, self._path.parent)
            if "://" not in found[1]:
                self.add_provider(found[1], {})

    def _read_value(self, value: Any, key: str, side: Side, folder: Path) -> None:
        if isinstance(value, str):
            if key in _PROVIDER_KEYS[:3]:
                self.add_provider(value, {})
            self._read_text(value, key, side, folder)
        elif isinstance(value, list | dict) and id(value) not in self._seen:
            self._seen.add(id(value))
            if isinstance(value, dict):
                self._read_mapping(value, key, side, folder)
            else:
                for item in value:
                    self._read_value(item, key, side, folder)

    def _read_mapping(self, mapping: dict[Any, Any], key: str, side: Side, folder: Path) -> None:
        if key in _PROVIDER_KEYS and isinstance(mapping.get("id"), str):
            self.add_provider(mapping["id"], mapping.get("config"))
        if _MODEL_GRADED.match(str(mapping.get("type"))) and key == "assert" and not mapping.get("provider"):
            self._has_default_judge = True
        self._names_judge |= key == "options" and bool(mapping.get("provider"))
        if mapping.get("type") == "python" and isinstance(code := mapping.get("value"), str):
            self._reach.follow_inline(self._path, code)
        if "/" in str(mapping.get("pythonExecutable", "")).removeprefix("/usr/"):
            self.problems.append("its `pythonExecutable` is not in the sandbox, which has its own Python; remove it")
        for name, value in mapping.items():
            if key in _SUBJECT_KEYS and "id" not in mapping:  # The provider or the prompt is the key.
                self._read_text(str(name), key, side, folder)
                if key != "prompts":
                    self.add_provider(str(name), value.get("config") if isinstance(value, dict) else {})
            if key == "provider" and name in ("text", "embedding") and isinstance(value, str):
                self.add_provider(value, {})
            self._read_value(value, "" if key == "vars" else str(name), side, folder)

    def add_provider(self, name: str, config: Any) -> None:
        """Adds the key or the address of one provider."""
        settings = config if isinstance(config, dict) else {}
        addresses = [str(settings[key]) for key in ("url", "apiBaseUrl") if settings.get(key)]
        self._needs.addresses.update([*addresses, name.removeprefix("webhook:")])
        if settings.get("apiHost"):
            self._needs.addresses.add(f"https://{settings['apiHost']}")
        if settings.get("apiKeyEnvar"):
            self._needs.required.add(str(settings["apiKeyEnvar"]))
        elif ":" in name and not settings.get("apiKey") and not (addresses and name.startswith("ollama")):
            self._needs.add_provider(model_clients.provider_of(name), is_required=True)

    def _read_text(self, text: str, key: str, side: Side, folder: Path) -> None:
        for name, has_default in _VARIABLE.findall(text):
            (self._needs.optional if has_default else self._needs.required).add(name)
        if found := _REFERENCE.fullmatch(text.strip()):
            paths = self._files(found[1].strip(), folder)
            if not paths and "{{" not in found[1]:
                self.problems.append(f"it names {found[1]}, and there is no such file; make it, or mend the path")
        elif text.startswith("exec:"):
            paths = [path for word in text.removeprefix("exec:").split() for path in self._files(word, folder)]
        elif key in _PATH_KEYS and re.fullmatch(r"[^\n{}]{1,300}\.\w+([:#].*)?", text):
            paths = self._files(re.split(r"[:#]", text)[0], folder)
        else:
            # A provider or a prompt function may open what a variable or a setting names.
            if re.fullmatch(r"\S*/\S*\.\w+", text):
                self._reach.add_spelt_path(self._path, "subject" if side == "subject" else "tests", text)
            return
        for path in paths:
            self._read_file(path, key, side)

    def _files(self, name: str, folder: Path) -> list[Path]:
        for base in (self._path.parent, folder):
            if exists(path := normal(base / name)):
                return [path]
            if "\0" not in name and (found := glob.glob(name, root_dir=base, recursive=True)):  # noqa: PTH207
                return [normal(base / one) for one in sorted(found)]
        return []

    def _read_file(self, path: Path, key: str, side: Side) -> None:
        self._reach.follow(path, side)
        if path not in self._reach.sides:
            self.problems.append(f"it names {path}, which is not one of the project's own files; move it there")
        elif path not in self._loaded:
            self._loaded[path] = _load(path) if path.suffix in _DATA_SUFFIXES and key else None
            self._read_value(self._loaded[path], key, side, path.parent)
            for cell in _cells(path) if key == "tests" else ():
                self._has_default_judge |= bool(re.match(rf"({_MODEL_GRADED.pattern}|grade)[:(]", cell))
                if "file://" in cell:
                    self._read_text(cell[cell.index("file://") :], "", side, path.parent)


def _cells(path: Path) -> Iterator[str]:
    """Yields roughly each cell of a table of tests."""
    if path.suffix in (".csv", ".jsonl"):
        yield from (cell.strip() for cell in re.split(r'[,"\n]', text_of(path)))
