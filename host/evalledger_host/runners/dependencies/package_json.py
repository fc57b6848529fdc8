"""Reads a Node project's package.json and its lock file, and keeps only packages of the registry."""

import json
import re
from pathlib import Path
from typing import Any

from evalledger_host.runners.dependencies.declared import Declared, NodeProject, dependency_error

Table = dict[str, Any]

NPM_LOCKS = ("npm-shrinkwrap.json", "package-lock.json")
OTHER_LOCKS = ("yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb")
SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_NAME = r"(@\w[\w.-]*/)?\w[\w.-]*"
# A range or a tag. With no slash, colon or leading dot, npm cannot take it for a path, an address or a repository.
_RANGE = r"(?![ .])(?!.*\.(tgz|tar|gz) *$)[\w.^~<>=|*+ -]*"
_WANTED = re.compile(rf"{_RANGE}|npm:{_NAME}(@{_RANGE})?|\${_NAME}", re.ASCII | re.IGNORECASE)
_OVERRIDDEN = re.compile(rf"\.|{_NAME}(@{_RANGE})?", re.ASCII | re.IGNORECASE)
_PLACE = re.compile(rf"node_modules/{_NAME}(/node_modules/{_NAME})*", re.ASCII)
_VERSION = re.compile(r"\d+\.\d+\.\d+([-+][\w.+-]+)?(?<!\.tgz)(?<!\.tar)(?<!\.gz)", re.ASCII | re.IGNORECASE)
# Without `resolved`, npm fetches a locked version from the user's own registry, and checks it against `integrity`.
_LOCKED_FIELDS = (
    "version", "integrity", "dev", "optional", "devOptional", "peer", "inBundle", "hasInstallScript", "bin", "os",
    "cpu", "libc", "engines", "peerDependenciesMeta", "bundleDependencies",
)  # fmt: skip


def _json(declared: Declared, file: Path) -> Table:
    try:
        return dict(json.loads(declared.text_of(file)))
    except json.JSONDecodeError as error:
        raise dependency_error(declared.name_of(file), f"this is not valid JSON: {error}") from None


def _checked(wanted: Table, origin: str) -> Table:
    """Returns a table of packages and their ranges, or of overrides, unless one is not from the registry."""
    for name, text in wanted.items():
        if isinstance(text, dict):
            _checked(text, origin)
        if not _OVERRIDDEN.fullmatch(name) or not (isinstance(text, dict) or _WANTED.fullmatch(text.strip())):
            message = f"{name[:200]!r} comes from an address, a repository, a folder or a workspace"
            remedy = "give a released version, or import the package's files by their path"
            raise dependency_error(origin, f"{message}, and only packages of your own registry are installed; {remedy}")
    return wanted


def _sections(package: Table, origin: str) -> Table:
    return {section: _checked(package[section], origin) for section in SECTIONS if package.get(section)}


def _locked_package(place: str, package: Table, origin: str) -> Table:
    name = package.get("name", "unnamed")
    if not (re.fullmatch(_NAME, name, re.ASCII) and _VERSION.fullmatch(package.get("version", ""))):
        raise dependency_error(origin, f"{place} has no plain name and version; make the file again with `npm install`")
    fields = {field: package[field] for field in ("name", *_LOCKED_FIELDS) if field in package}
    return fields | _sections(package, origin)


def _lock(declared: Declared, folder: Path) -> Table | None:
    """Returns the locked packages by their place, if the folder has a lock file that can be read."""
    file = next((folder / name for name in (*NPM_LOCKS, *OTHER_LOCKS) if (folder / name).is_file()), None)
    if file is None:
        return None
    origin = declared.name_of(file)
    packages = _json(declared, file).get("packages") if file.name in NPM_LOCKS else None
    if packages is None:
        message = "this lock file is not read, so versions come from the ranges in package.json"
        declared.warnings.append(f"{origin}: {message}; to lock them, run `npm install --package-lock-only`")
        return None
    return {
        place: _locked_package(place, package, origin)
        for place, package in packages.items()
        if _PLACE.fullmatch(place) and not package.get("link")
    }


def read_package(declared: Declared, folder: Path) -> None:
    """Reads the package.json in a folder, with the lock file beside it."""
    file = declared.locate(folder, "package.json", declared.name_of(folder))
    if not declared.is_first_visit(file):
        return
    origin = declared.name_of(file)
    package = _json(declared, file)
    manifest = _sections(package, origin)
    if package.get("overrides"):
        manifest["overrides"] = _checked(package["overrides"], origin)
    declared.node_projects.append(NodeProject(declared.name_of(folder), origin, manifest, _lock(declared, folder)))
