"""Decides what a new workflow says: its root, its subject, its dependencies, and its keys, variables and hosts."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values

from evalledger_host.providers import PROVIDERS
from evalledger_host.workflows.discovery import packages
from evalledger_host.workflows.discovery.candidates import SUITE_FOLDER, Candidate
from evalledger_host.workflows.discovery.choices import Choices
from evalledger_host.workflows.discovery.model_clients import MODEL_KEYS
from evalledger_host.workflows.discovery.needs import uses_mocks
from evalledger_host.workflows.discovery.project import Project, has_test_name, text_of
from evalledger_host.workflows.discovery.reach import has_suite_name
from evalledger_host.workflows.discovery.survey import Survey, survey_suite
from evalledger_host.workflows.env_names import is_header_key, is_placeholder, may_be_secret
from evalledger_host.workflows.projects import CONVENTIONS
from evalledger_schemas.errors import BadInputError

_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env_example", "env.example", "example.env")
# The sandbox sets these itself, or they describe this machine and not the suite.
_OF_THE_MACHINE = re.compile(
    r"HOME|PATH|PWD|USER(NAME)?|LOGNAME|HOSTNAME|SHELL|TERM|LANG|TZ|CI|TMP(DIR)?|TEMP|VIRTUAL_ENV|\w*_PROXY|"
    r"(EVALLEDGER|PYTHON|PYTEST|GITHUB|XDG|LC|SSL|NODE)\w*"
)
_DATA_SUFFIXES = (".json", ".jsonl", ".csv", ".yaml", ".yml")
_PROVIDER_ADDRESSES = {name for provider in PROVIDERS.values() for name in provider.url_variables}


@dataclass
class Draft:
    """A workflow that is yet to be written. Its paths are absolute.

    `needed` has the files that must be packed. `unset_keys` are named by the code, and left undeclared.
    """

    survey: Survey
    root: Path = Path()
    names_framework: bool = False
    dependencies: list[Path] = field(default_factory=list)
    unread_dependencies: list[str] = field(default_factory=list)
    importable: set[Path] = field(default_factory=set)
    packages: list[str] = field(default_factory=list)
    needed: set[Path] = field(default_factory=set)
    secrets: list[str] = field(default_factory=list)
    unset_keys: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    network: list[str] = field(default_factory=list)


def _values_in(folders: Collection[Path], names: Collection[str]) -> dict[str, str]:
    """Returns the variables that some `.env` files set. The first file to set one decides."""
    values: dict[str, str] = {}
    for text in (text_of(folder / name) for folder in folders for name in names):
        assignments = "\n".join(re.findall(r"(?m)^\s*(?:export )?\w+ *=[^\"'\n]*(?:\"[^\"\n]*\"|'[^'\n]*')?", text))
        for name, value in dotenv_values(stream=StringIO(assignments), interpolate=False).items():
            values.setdefault(name, value or "")
    return values


def _add_dependencies(draft: Draft, folders: list[Path], limit: Path) -> None:
    """Takes the project's dependency files if the suite imports any package, or if they name its framework.

    Files above `limit` cannot be packed, and only lend their versions.
    """
    survey = draft.survey
    framework = survey.suite.framework
    conventions = CONVENTIONS[framework]
    python = packages.python_dependencies(folders, conventions.own_packages[:1], survey.reach.python)
    # A project that lists its packages has left out on purpose those that only some path through it imports.
    imported = survey.reach.python_imports - (survey.reach.late_imports if python.files else set())
    wanted = packages.python_packages(imported, survey.test_code) | survey.needs.packages
    wanted -= set(conventions.own_packages)
    has_late_imports = bool(survey.reach.late_imports)
    node = packages.node_dependencies(folders)
    if framework == "dataset" or not all(path.is_relative_to(limit) for path in python.related):
        python = python.only_versions()
    if framework == "dataset" or not all(path.is_relative_to(limit) for path in node.related):
        node = packages.DependencyFiles()
    from_npm = packages.missing_node_packages(survey.reach.node_imports, node)
    from_pip = python.missing(wanted)
    draft.packages = [*from_npm, *(f"pip:{one}" for one in from_pip)] if framework == "promptfoo" else from_pip
    is_named = (
        "promptfoo" in node.installed
        if framework == "promptfoo"
        else bool(python.installed.keys() & conventions.own_packages[:1])
    )
    runs_node = framework == "promptfoo" or not {"node", "npm", "npx"}.isdisjoint(survey.command[:1])
    used = [python] if wanted or has_late_imports or (is_named and framework != "promptfoo") else []
    if runs_node and (survey.reach.node_imports or is_named or framework == "command"):
        used.append(node)
    elif survey.reach.scripts:  # Its `type` says how Node reads them.
        draft.needed.update(file for file in node.files if '"module"' in text_of(file))
    for one in used:
        draft.dependencies += one.files
        draft.needed |= one.related
        draft.importable |= one.import_folders
        draft.unread_dependencies += filter(None, [one.problem])
    draft.names_framework = is_named


def _lowest_holding(paths: Collection[Path]) -> Path:
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))


def _working_folder(survey: Survey, needed: Collection[Path]) -> Path | None:
    """Returns the folder in which the suite must start, if it opens relative paths. Raises if that cannot be a root."""
    reach = survey.reach
    if not reach.working_folders:
        return None
    folder = min(reach.working_folders, key=lambda one: len(one.parts))
    if not (lowest := _lowest_holding([folder, *needed, *reach.needed_folders])).is_relative_to(folder):
        raise survey.refuse(
            f"it opens `{reach.working_folders[folder]}` from {folder}, but must start in {lowest} to reach its other "
            "files; build that path from `__file__`"
        )
    return folder


def _add_variables(draft: Draft, choices: Choices, known: Mapping[str, str], template: Mapping[str, str]) -> None:
    """Gives a value to each plain variable that the suite must have, or that it reads and this machine sets."""
    needs = draft.survey.needs
    for name in sorted((needs.required | needs.optional) - needs.set_by_code - set(choices.variables)):
        is_from_gateway = any(name in PROVIDERS[key].url_variables for key in draft.secrets if key in PROVIDERS)
        if is_header_key(name) or _OF_THE_MACHINE.fullmatch(name) or is_from_gateway:
            continue
        example = template.get(name, "") if name in needs.required else ""
        value = known.get(name) or ("" if is_placeholder(example) else example)
        if name in needs.required and may_be_secret(name, value):
            raise draft.survey.refuse(
                f"it must have {name}, which looks like a secret, and a suite can be granted only the key of a web "
                "API; make the suite do without it"
            )
        if name in needs.required and not value:
            question = f"The suite reads the variable {name}. What is its value?"
            value = choices.answer(question, f"Give it with --env {name}=VALUE.")
        if value and not may_be_secret(name, value) and (name in needs.required or name not in _PROVIDER_ADDRESSES):
            draft.variables[name] = value
    draft.variables |= choices.variables


def _add_python_path(draft: Draft) -> None:
    reach = draft.survey.reach
    on_path = draft.importable.union([draft.root] if draft.survey.test_code else [])
    folders = [one for one in reach.import_folders if one.is_relative_to(draft.root) and one not in on_path]
    names = [os.path.relpath(one, draft.root) for one in folders]
    if names:
        draft.variables.setdefault("PYTHONPATH", ":".join(names))


def draft_workflow(suite: Candidate, folder: Path, choices: Choices) -> Draft:
    """Returns the workflow for a suite, to be written in `folder`."""
    project = Project.around(folder)
    for path in choices.include:
        if not project.may_reach(path):
            raise BadInputError("usage", f"--include takes one of the project's own files and no .env file, not {path}")
    folders = project.folders_from(suite.entry if suite.entry.is_dir() else suite.entry.parent)
    from_files = {name: value for name, value in _values_in(folders, [".env"]).items() if not is_placeholder(value)}
    known = from_files | {name: value for name, value in os.environ.items() if value} | dict(choices.variables)
    template = _values_in(folders, _TEMPLATES)
    survey = survey_suite(suite, project, choices, known)
    draft = Draft(survey, needed={*survey.reach.sides, *choices.include})
    working_folder = _working_folder(survey, draft.needed)
    _add_dependencies(draft, folders, working_folder or project.limit)
    named = [path for path in survey.reach.named_folders if path.is_relative_to(project.top)]
    draft.root = working_folder or _lowest_holding(
        [folder, suite.entry, *draft.needed, *draft.importable, *survey.reach.needed_folders, *named]
    )
    is_mocked = suite.framework == "pytest" and uses_mocks(survey.reach)
    # A judge may quietly pass every case without its key, so any that a reached file names is kept if it is set.
    words = {word for path in survey.reach.python for word in re.findall(r"\w+_KEY\b", text_of(path))}
    survey.needs.optional |= MODEL_KEYS.intersection(known, words)
    draft.secrets = survey.needs.keys(known, template, is_mocked)
    keys = filter(is_header_key, survey.needs.optional - survey.needs.set_by_code)
    draft.unset_keys = sorted(set(keys).difference(draft.secrets))
    _add_variables(draft, choices, known, template)
    _add_python_path(draft)
    draft.network = [] if is_mocked else survey.needs.hosts(draft.secrets, draft.variables)
    return draft


def subject_paths(draft: Draft, packed: Collection[Path]) -> list[Path]:
    """Returns the application's files, each widened to the largest folder that holds nothing of the suite."""
    survey = draft.survey
    present = {folder for path in packed for folder in (path, *path.parents)}
    reached = [path for path, side in survey.reach.sides.items() if side == "subject" and path in present]
    home = survey.suite.entry if survey.suite.entry.is_dir() else survey.suite.entry.parent
    outside = [path for path in reached if not path.is_relative_to(home)]
    # Beside a suite that tests code elsewhere, a module is more likely a part of the suite.
    if outside and SUITE_FOLDER.fullmatch(home.name) and survey.suite.framework not in ("promptfoo", "dataset"):
        reached = outside
    reached = [path for path in reached if path.name != "__init__.py" or text_of(path).strip()]
    of_suite = {
        survey.project.folder / "evalledger.yaml",
        *(path for path in draft.needed if survey.reach.sides.get(path) != "subject"),
        *(path for path in packed if has_test_name(path) or path.name == "conftest.py"),
        *(
            path
            for path in packed
            if path.suffix in _DATA_SUFFIXES and has_suite_name(path, home) and path not in reached
        ),
    }
    shared = {folder for path in of_suite for folder in (path, *path.parents)}
    found = set()
    for path in set(reached) - shared:
        is_code = path in survey.reach.python or path in survey.reach.scripts
        own = [folder for folder in path.parents if folder not in shared and not folder.is_relative_to(home)]
        found.add(own[-1] if own and is_code else path)
    return sorted(path for path in found if not found.intersection(path.parents))
