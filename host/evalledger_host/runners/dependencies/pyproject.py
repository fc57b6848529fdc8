"""Reads a Python project's pyproject.toml, and its uv.lock or poetry.lock."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from evalledger_host.runners.dependencies import poetry, setuptools_files
from evalledger_host.runners.dependencies.declared import (
    Declared,
    LocalProject,
    dependency_error,
    need_of,
    not_from_index,
    parse_requirement,
)
from evalledger_host.runners.dependencies.requirements_file import PROJECT_FILES, read_requirements

Table = dict[str, Any]

LOCK_FILES = ("uv.lock", "poetry.lock")
_FOR_SUITES = re.compile(r"(^|-)(dev|develop|development|tests?|testing|evals?|evaluations?)($|-)")
_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)
_HASH = re.compile(r"sha(256|384|512):[0-9a-f]+")
_ENTRY_POINT = re.compile(r"\w[\w.-]* \w[\w.-]* [\w.]+(:[\w.]+)?", re.ASCII)


def _toml(declared: Declared, file: Path) -> Table:
    try:
        return tomllib.loads(declared.text_of(file)) if file.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise dependency_error(declared.name_of(file), f"this is not valid TOML: {error}") from None


def _at(table: Table, path: str) -> Any:
    """Returns the value at a dotted path, or an empty table."""
    for key in path.split("."):
        table = table.get(key, {})
    return table


def _by_name(table: Table) -> Table:
    return {canonicalize_name(name): value for name, value in table.items()}


class _Project:
    """One project's tables, in the standard notation."""

    def __init__(self, declared: Declared, folder: Path) -> None:
        self.declared = declared
        self.folder = folder
        self.file = next((folder / name for name in PROJECT_FILES if (folder / name).is_file()), folder)
        self.origin = declared.name_of(self.file)
        document = _toml(declared, folder / "pyproject.toml")
        self.tools: Table = document.get("tool", {})
        from_poetry, poetry_groups, sources = poetry.standard_tables(_at(self.tools, "poetry"))
        stated = document.get("project", {})
        is_complete = stated and not stated.get("dynamic")
        from_setuptools = {} if is_complete else setuptools_files.project_table(declared, folder)
        self.table: Table = from_poetry | from_setuptools | stated
        self.name = "-".join(re.findall("[a-z0-9]+", self.table.get("name", "").lower()))
        self.extras = _by_name(self.table["optional-dependencies"])
        self.sources = _by_name(sources | _at(self.tools, "uv.sources"))
        self.groups: Table = {}
        older_tables = ({"dev": _at(self.tools, "uv.dev-dependencies")}, _at(self.tools, "pdm.dev-dependencies"))
        for groups in (document.get("dependency-groups", {}), poetry_groups, *older_tables):
            for name, entries in _by_name(groups).items():
                self.groups.setdefault(name, []).extend(entries)

    def _package_folders(self) -> Iterator[str]:
        """Yields the folders in which the build settings say that the packages are."""
        if isinstance(_at(self.tools, "setuptools.packages"), dict):
            yield from _at(self.tools, "setuptools.packages.find.where")
        yield _at(self.tools, "setuptools.package-dir").get("", ".")
        yield from (package.get("from", ".") for package in _at(self.tools, "poetry.packages"))
        yield from (str(Path(path).parent) for path in _at(self.tools, "hatch.build.targets.wheel.packages"))
        yield _at(self.tools, "uv.build-backend").get("module-root", ".")

    def _local_project(self) -> LocalProject:
        groups = {**self.table["entry-points"], "console_scripts": self.table.get("scripts", {})}
        entry_points = {
            group: {name: to for name, to in entries.items() if _ENTRY_POINT.fullmatch(f"{group} {name} {to}")}
            for group, entries in groups.items()
        }
        version = str(self.table.get("version"))
        return LocalProject(
            self.name,
            str(Version(version)) if _VERSION.fullmatch(version) else "0+unknown",
            {group: entries for group, entries in entry_points.items() if entries},
        )

    def add_own(self) -> None:
        """Declares the project itself, and what it always needs."""
        declared = self.declared
        if not declared.is_first_visit(self.file):
            return
        for written in (".", *self._package_folders()):
            if (folder := (self.folder / written).resolve()).is_relative_to(declared.root):
                declared.make_importable(folder)
        if self.name:
            declared.projects[self.name] = self._local_project()
        if self.table["requires-python"]:
            declared.pythons[self.origin] = SpecifierSet(self.table["requires-python"])
        self._add(self.table["dependencies"])
        self._add_files(_at(self.tools, "setuptools.dynamic.dependencies.file"))
        for needs, key in ((declared.constraints, "constraint"), (declared.overrides, "override")):
            needs += [need_of(text, self.origin) for text in _at(self.tools, f"uv.{key}-dependencies")]

    def _add_files(self, written: str | list[str]) -> None:
        for name in [written] if isinstance(written, str) else written:
            file = self.declared.locate(self.folder, name, self.origin)
            read_requirements(self.declared, file, self.declared.requirements, read_folder)

    def _workspace_member(self, name: str) -> Path:
        for file in sorted(self.declared.root.rglob("pyproject.toml")):
            if canonicalize_name(_at(_toml(self.declared, file), "project").get("name", "")) == name:
                return file.parent
        message = f"the workspace's member {name} is outside the root; set `root` to the workspace's folder"
        raise dependency_error(self.origin, message)

    def _add(self, entries: Sequence[str | Table]) -> None:
        for entry in entries:
            if isinstance(entry, dict):
                self.add_group(canonicalize_name(entry["include-group"]))
                continue
            requirement = parse_requirement(entry, self.origin)
            name = canonicalize_name(requirement.name)
            stated = self.sources.get(name, {})
            source = {key: to for one in (stated if isinstance(stated, list) else [stated]) for key, to in one.items()}
            extras = sorted(requirement.extras)
            if name == self.name:
                self.add_extras(extras)
            elif source.get("workspace"):
                read_folder(self.declared, self._workspace_member(name), extras)
            elif "path" in source and (path := self.declared.locate(self.folder, source["path"], self.origin)).is_dir():
                read_folder(self.declared, path, extras)
            elif source.keys() & {"git", "url", "path", "file"}:
                raise not_from_index(self.origin, name)
            else:
                if "index" in source:
                    message = f"{name} comes from the index in this machine's own uv settings, not the one named here"
                    self.declared.warnings.append(f"{self.origin}: {message}")
                self.declared.requirements.append(need_of(entry, self.origin))

    def add_extras(self, names: Sequence[str]) -> None:
        files = _by_name(_at(self.tools, "setuptools.dynamic.optional-dependencies"))
        for name in map(canonicalize_name, names):
            if self.declared.is_first_visit(self.file, f"extra {name}"):
                if name not in self.extras and name not in files:
                    self.declared.warnings.append(f"{self.origin}: there is no extra named `{name}`")
                self._add(self.extras.get(name, []))
                self._add_files(files.get(name, {}).get("file", []))

    def add_group(self, name: str) -> None:
        if self.declared.is_first_visit(self.file, f"group {name}"):
            self._add(self.groups.get(name, []))

    def for_suites(self, lists: Table) -> list[str]:
        """Returns the groups or extras that are named for tests or evals, and one that has the framework."""

        def has_framework(name: str) -> bool:
            texts = (re.split(r"[^\w.-]", entry)[0] for entry in lists[name] if isinstance(entry, str))
            return any(canonicalize_name(text) in self.declared.frameworks for text in texts)

        named = [name for name in lists if _FOR_SUITES.search(name)]
        return named if any(map(has_framework, named)) else [*named, *list(filter(has_framework, lists))[:1]]


def read_folder(declared: Declared, folder: Path, extras: Sequence[str]) -> None:
    """Reads a project that another file depends on, with these of its extras."""
    project = _Project(declared, folder)
    project.add_own()
    project.add_extras(extras)


def read_project(declared: Declared, folder: Path) -> None:
    """Reads a project that the workflow lists, with the groups and extras that a suite would need."""
    project = _Project(declared, folder)
    project.add_own()
    project.add_extras(project.for_suites(project.extras))
    by_default = _at(project.tools, "uv.default-groups")
    for name in (*project.for_suites(project.groups), *(project.groups if by_default == "all" else by_default)):
        project.add_group(canonicalize_name(name))


def name_of_project(root: Path, folder: Path) -> str:
    """Returns the name of the project in a folder, which is empty if there is none."""
    return _Project(Declared(root), folder).name


def _locked_hashes(package: Table, lock: Table) -> list[str]:
    """Returns the hash of each of a package's files. Poetry before 1.3 lists them at the lock's end."""
    from_poetry = package.get("files") or _at(lock, "metadata.files").get(package["name"], [])
    files = [package.get("sdist", {}), *package.get("wheels", []), *from_poetry]
    return [file["hash"] for file in files if _HASH.fullmatch(file.get("hash", ""))]


def read_lock(declared: Declared, file: Path) -> None:
    """Holds each package of an index to its locked version, and to the files that were locked."""
    if not declared.is_first_visit(file):
        return
    lock = _toml(declared, file)
    packages = [
        package
        for package in lock.get("package", [])
        if "source" not in package or "registry" in package["source"] or package["source"].get("type") == "legacy"
    ]
    counts = Counter(package["name"] for package in packages)
    for package in packages:
        # A build such as 2.5.1+cpu is in one index only, so another build of that version stands in for it.
        version = Version(package["version"])
        text = f"{package['name']}=={version.public}"
        hashes = [] if version.local else _locked_hashes(package, lock)
        if counts[package["name"]] > 1:
            stated = package.get("resolution-markers") or package.get("markers") or []
            markers = [stated] if isinstance(stated, str) else stated.values() if isinstance(stated, dict) else stated
            if not markers:
                continue
            text += " ; " + " or ".join(f"({marker})" for marker in markers)
        declared.constraints.append(need_of(text, declared.name_of(file), hashes))
