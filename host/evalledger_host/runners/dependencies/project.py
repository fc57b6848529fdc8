"""Reads all the files that a workflow lists under `runner.dependencies`, and its Python version."""

import configparser
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet

from evalledger_host.runners.base import WorkflowIssue
from evalledger_host.runners.dependencies import package_json, pyproject
from evalledger_host.runners.dependencies.declared import Declared, dependency_error, parse_requirement
from evalledger_host.runners.dependencies.requirements_file import PROJECT_FILES, read_requirements
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner

_PYTHON = re.compile(r"\d\.\d{1,2}(\.\d{1,3})?", re.ASCII)
_PYTHON_IN_FILE = re.compile(r"^\s*(?:c?python[@-]?)?(\d\.\d{1,2})\b", re.ASCII | re.MULTILINE)
# What the readers raise when a table has another shape than its format allows.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, SyntaxError, RecursionError, OSError, configparser.Error)


def _read_file(declared: Declared, file: Path) -> None:
    folder = file.parent
    if file.name in ("package.json", *package_json.NPM_LOCKS, *package_json.OTHER_LOCKS):
        package_json.read_package(declared, folder)
    elif file.name in (*PROJECT_FILES, *pyproject.LOCK_FILES):
        locks = [file] if file.name in pyproject.LOCK_FILES else [folder / name for name in pyproject.LOCK_FILES]
        if file.name in pyproject.LOCK_FILES:
            declared.locate(folder, "pyproject.toml", declared.name_of(file))
        pyproject.read_project(declared, folder)
        if lock := next(filter(Path.is_file, locks), None):
            pyproject.read_lock(declared, lock)
    elif file.suffix.lower() in (".txt", ".in", ".pip"):
        read_requirements(declared, file, declared.requirements, pyproject.read_folder)
        declared.make_importable(folder.parent if folder.name == "requirements" and folder != declared.root else folder)
    else:
        message = "this kind of file is not read; list a requirements .txt file, a pyproject.toml or a package.json"
        raise dependency_error(declared.name_of(file), message)


def _take_own_projects(declared: Declared, settings: PinnedRunner) -> None:
    """Takes a requirement that names the project itself for `-e .`, since its release would hide the edited code."""
    for folder in _folders_above(declared, settings):
        name = None
        with suppress(BadInputError, *_MALFORMED):  # The workflow may have no use for this folder's files.
            name = pyproject.name_of_project(declared.root, folder)
        if name in declared.frameworks:
            continue
        for need in [need for need in declared.requirements if need.name == name]:
            pyproject.read_folder(declared, folder, sorted(parse_requirement(need.text, need.origin).extras))


def _folders_above(declared: Declared, settings: PinnedRunner) -> list[Path]:
    """Returns the folder of each listed file, and those above it as far as the root."""
    folders = [folder for name in settings.dependencies for folder in (declared.root / name).parents]
    return [folder for folder in dict.fromkeys(folders) if folder.is_relative_to(declared.root)]


def _stated_python(declared: Declared, settings: PinnedRunner) -> dict[str, SpecifierSet]:
    """Returns the versions of Python that are allowed, by where each bound is stated."""
    if settings.python:
        if not _PYTHON.fullmatch(settings.python):
            raise dependency_error("`runner.python`", 'write a version in quotes, such as "3.12"')
        return {"`runner.python`": SpecifierSet(f"=={settings.python}.*")}
    for file in (folder / ".python-version" for folder in _folders_above(declared, settings)):
        if file.is_file() and (found := _PYTHON_IN_FILE.search(declared.text_of(file))):
            return {declared.name_of(file): SpecifierSet(f"=={found[1]}.*")}
    return declared.pythons


def read_dependencies(settings: PinnedRunner, root: Path, frameworks: Collection[str] = ()) -> Declared:
    """Returns what the workflow's dependency files declare. Raises if any cannot be read, or cannot be installed."""
    declared = Declared(root.resolve(), frameworks)
    for name in settings.dependencies:
        try:
            _read_file(declared, declared.locate(declared.root, name, "`runner.dependencies`"))
            _take_own_projects(declared, settings)
        except _MALFORMED as error:
            message = f"this file, or one that it refers to, does not follow its format ({error}); correct it"
            raise dependency_error(name, message) from None
    if settings.dependencies:
        declared.make_importable(declared.root)
    declared.pythons = _stated_python(declared, settings)
    return declared


def review_dependencies(settings: PinnedRunner, root: Path) -> Iterator[WorkflowIssue]:
    """Yields what is wrong with the dependency files and the Python version, without installing anything."""
    place = ("runner", "dependencies" if settings.dependencies else "python")
    try:
        warnings = read_dependencies(settings, root).warnings
    except BadInputError as error:
        yield WorkflowIssue(place, error.message)
    else:
        yield from (WorkflowIssue(place, warning, "warning") for warning in dict.fromkeys(warnings))
