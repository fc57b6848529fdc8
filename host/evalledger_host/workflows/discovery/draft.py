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
from evalledger_host.workflows.discovery.needs import uses_mocks
from evalledger_host.workflows.discovery.project import Project, has_test_name, text_of
from evalledger_host.workflows.discovery.survey import Survey, survey_suite
from evalledger_host.workflows.env_names import is_header_key, may_be_secret
from evalledger_host.workflows.projects import CONVENTIONS
from evalledger_schemas.errors import BadInputError

_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env_example", "env.example", "example.env")
_PLACEHOLDER = re.compile(r"your|<.*>|xxx|changeme|\.\.\.", re.IGNORECASE)
# The sandbox sets these itself, or they describe this machine and not the suite.
_OF_THE_MACHINE = re.compile(
    r"HOME|PATH|PWD|USER(NAME)?|LOGNAME|HOSTNAME|SHELL|TERM|LANG|TZ|CI|TMP(DIR)?|TEMP|VIRTUAL_ENV|\w*_PROXY|"
    r"(EVALLEDGER|PYTHON|PYTEST|GITHUB|XDG|LC|SSL|NODE)\w*"
)
_PROVIDER_ADDRESSES = {name for provider in PROVIDERS.values() for name in provider.url_variables}


@dataclass
class Draft:
    """A workflow that is yet to be written. Its paths are absolute.

    `needed` has the files that must be packed. `unset_keys` are named by the code, and left undeclared.
    """

    survey: Survey
    root: Path = Path()
    version: str | None = None
    dependencies: list[Path] = field(default_factory=list)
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


def _add_dependencies(draft: Draft, folders: list[Path]) -> None:
    """Takes the project's dependency files if the suite imports any package, or if they name its framework."""
    survey = draft.survey
    framework = survey.suite.framework
    conventions = CONVENTIONS[framework]
    wanted = packages.python_packages(survey.reach.python_imports, survey.test_code) | survey.needs.packages
    wanted -= set(conventions.own_packages)
    python = packages.python_dependencies(folders)
    node = packages.node_dependencies(folders)
    own_package = next(iter(conventions.own_packages), None)
    if framework == "dataset":  # Its subject is installed by `packages` alone.
        draft.packages = packages.DependencyFiles(stated=python.stated).missing(wanted)
        return
    from_npm = packages.missing_node_packages(survey.reach.node_imports, node)
    from_pip = python.missing(wanted)
    draft.packages = [*from_npm, *(f"pip:{one}" for one in from_pip)] if framework == "promptfoo" else from_pip
    runs_node = framework == "promptfoo" or {"node", "npm", "npx"}.intersection(survey.command[:1])
    is_module = survey.reach.scripts and any('"module"' in text_of(file) for file in node.files)
    used = []
    if wanted or own_package in python.stated:
        used.append(python)
    if runs_node and (survey.reach.node_imports or "promptfoo" in node.installed or framework == "command"):
        used.append(node)
    elif is_module:
        draft.needed.update(node.files)
    draft.dependencies = [file for one in used for file in one.files]
    draft.needed.update(file for one in used for file in one.related if survey.project.may_reach(file))
    is_named = "promptfoo" in node.installed if framework == "promptfoo" else own_package in python.stated
    draft.version = None if is_named else conventions.tested_version or None


def _choose_root(draft: Draft) -> Path:
    """Returns the lowest folder that holds all that the suite needs, and in which its relative paths lead somewhere."""
    survey = draft.survey
    folder, reach = survey.project.folder, survey.reach
    places = [*(path if path.is_dir() else path.parent for path in draft.needed), *reach.needed_folders]
    lowest = Path(os.path.commonpath([survey.suite.entry if survey.suite.entry.is_dir() else places[0], *places]))
    if lowest in reach.working_folders and lowest.is_relative_to(folder):
        return lowest
    return Path(os.path.commonpath([lowest, folder]))


def _add_variables(draft: Draft, choices: Choices, known: Mapping[str, str], template: Mapping[str, str]) -> None:
    """Gives a value to each plain variable that the suite must have, or that it reads and this machine sets."""
    needs = draft.survey.needs
    for name in sorted((needs.required | needs.optional) - needs.set_by_code - set(choices.variables)):
        is_from_gateway = any(name in PROVIDERS[key].url_variables for key in draft.secrets if key in PROVIDERS)
        if is_header_key(name) or _OF_THE_MACHINE.fullmatch(name) or is_from_gateway:
            continue
        example = template.get(name, "") if name in needs.required else ""
        value = known.get(name) or ("" if _PLACEHOLDER.search(example) else example)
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
    is_root_on_path = bool(draft.survey.test_code)
    folders = [one for one in reach.import_folders if one.is_relative_to(draft.root)]
    names = [os.path.relpath(one, draft.root) for one in folders if not (is_root_on_path and one == draft.root)]
    if names:
        draft.variables.setdefault("PYTHONPATH", ":".join(names))


def draft_workflow(suite: Candidate, folder: Path, choices: Choices) -> Draft:
    """Returns the workflow for a suite, to be written in `folder`."""
    project = Project.around(folder)
    folders = project.folders_from(suite.entry if suite.entry.is_dir() else suite.entry.parent)
    set_anywhere = _values_in(folders, [".env"]) | {name: value for name, value in os.environ.items() if value}
    known = {name: value for name, value in set_anywhere.items() if value} | dict(choices.variables)
    template = _values_in(folders, _TEMPLATES)
    survey = survey_suite(suite, project, choices, known)
    draft = Draft(survey, needed={*survey.reach.sides, *choices.include})
    _add_dependencies(draft, folders)
    draft.root = _choose_root(draft)
    for working_folder, path in survey.reach.working_folders.items():
        if draft.root not in survey.reach.working_folders:
            raise BadInputError(
                "invalid_workflow",
                f"the suite reads `{path}` from {working_folder}, but must start in {draft.root} to reach its other "
                "files; build that path from `__file__`. Nothing was written",
            )
    is_mocked = suite.framework == "pytest" and uses_mocks(survey.reach)
    draft.secrets = survey.needs.keys(known, template, is_mocked)
    named = filter(is_header_key, survey.needs.optional - survey.needs.set_by_code)
    draft.unset_keys = sorted(set(named).difference(draft.secrets))
    _add_variables(draft, choices, known, template)
    _add_python_path(draft)
    draft.network = [] if is_mocked else survey.needs.hosts(draft.secrets, draft.variables)
    return draft


def subject_paths(draft: Draft, packed: Collection[Path]) -> list[Path]:
    """Returns the application's files, each widened to the largest folder that holds nothing of the suite."""
    survey = draft.survey
    reached = [path for path, side in survey.reach.sides.items() if side == "subject" and path in packed]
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
    }
    shared = {folder for path in of_suite for folder in (path, *path.parents)}
    found = set()
    for path in reached:
        is_code = path in survey.reach.python or path in survey.reach.scripts
        own = [folder for folder in path.parents if folder not in shared and not folder.is_relative_to(home)]
        found.add(own[-1] if own and is_code else path)
    return sorted(path for path in found if not found.intersection(path.parents))
