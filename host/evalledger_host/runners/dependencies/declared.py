"""What a project's files declare, whatever their format."""

import codecs
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from evalledger_host.files import read_input
from evalledger_schemas.errors import BadInputError

_MAX_FILE_BYTES = 32 << 20
_PIN = r"(===?|[<>]=?|[~!]=) *[0-9][\w.*+!-]*"
_REQUIREMENT = re.compile(rf"[A-Za-z0-9][\w.-]*(\[[\w., -]+\])? *({_PIN}( *, *{_PIN})*)?", re.ASCII)
_ARCHIVES = (".whl", ".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".zst")


def is_plain_requirement(text: str) -> bool:
    """Says whether a text is an index package's name with an optional version, and not a path or a URL."""
    return bool(_REQUIREMENT.fullmatch(text)) and not text.lower().endswith(_ARCHIVES)


def dependency_error(origin: str, message: str) -> BadInputError:
    """Returns the error for something wrong at `origin`, which is a file or a line of one."""
    return BadInputError("invalid_dependencies", f"{origin}: {message}")


def not_from_index(origin: str, name: str) -> BadInputError:
    """Returns the error for a package that comes from elsewhere. It leaves out the address, which may hold a token."""
    return dependency_error(
        origin,
        f"{name} comes from an address, a repository or a file, and only packages of your own index are installed; "
        "give a released version instead, or put the package's source in a folder of the project",
    )


@dataclass(frozen=True)
class Need:
    """A Python package that is asked for. `origin` says where, for messages."""

    name: str
    text: str
    origin: str
    marker: Marker | None = None
    hashes: Sequence[str] = ()


def parse_requirement(text: str, origin: str) -> Requirement:
    """Parses a requirement in the standard notation."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        if "://" in text:
            raise not_from_index(origin, "this package") from None
        raise dependency_error(origin, f"{text[:200]!r} is not a requirement, such as numpy==2.1.3") from None


def need_of(text: str, origin: str, hashes: Sequence[str] = ()) -> Need:
    """Returns the need for a package of the index. Its `text` has no marker, and is safe to give an installer."""
    requirement = parse_requirement(text, origin)
    name = canonicalize_name(requirement.name)
    if requirement.url and requirement.url.startswith("file:"):
        message = f"{name} comes from a file on the machine that wrote this line; write `{name}==VERSION` instead"
        raise dependency_error(origin, f"{message}, as `pip list --format=freeze` does")
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if requirement.url or requirement.name.lower().endswith(_ARCHIVES):
        raise not_from_index(origin, requirement.name)
    plain = f"{name}{extras}{requirement.specifier}"
    if not is_plain_requirement(plain):
        raise dependency_error(origin, f"write the version of {name} with numbers, such as {name}==1.2.3")
    return Need(name, plain, origin, requirement.marker, hashes)


@dataclass(frozen=True)
class LocalProject:
    """A Python project among the packed files. `entry_points` maps each group to its names and their objects."""

    name: str
    version: str
    entry_points: Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class NodeProject:
    """The package.json in `folder` and its lock file, reduced to packages of the registry."""

    folder: str
    origin: str
    manifest: dict[str, Any]
    lock: dict[str, Any] | None


@dataclass
class Declared:
    """All that the files under `root` declare. Each reader adds to it.

    `constraints` bound a package's version without asking for the package, and `overrides` replace what others ask.
    `import_folders` are relative to the root. `frameworks` are packages whose group or extra a suite is taken to need.
    """

    root: Path
    frameworks: Collection[str] = ()
    requirements: list[Need] = field(default_factory=list)
    constraints: list[Need] = field(default_factory=list)
    overrides: list[Need] = field(default_factory=list)
    pythons: dict[str, SpecifierSet] = field(default_factory=dict)
    projects: dict[str, LocalProject] = field(default_factory=dict)
    import_folders: list[str] = field(default_factory=list)
    node_projects: list[NodeProject] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _visited: set[tuple[Path, str]] = field(default_factory=set)

    def is_first_visit(self, path: Path, part: str = "") -> bool:
        """Says whether this part of a file is yet to be read, since files may refer to each other in a circle."""
        is_first = (path, part) not in self._visited
        self._visited.add((path, part))
        return is_first

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def locate(self, folder: Path, written: str, origin: str) -> Path:
        """Returns the file or folder that `origin` refers to, which must be among the packed files."""
        path = (folder / written.replace("\\", "/")).resolve()
        if "://" in written:
            raise dependency_error(origin, "an address is not followed; put that file in the project")
        if not path.is_relative_to(self.root):
            raise dependency_error(origin, f"{written!r} is outside the root; set `root` to a folder that holds both")
        if not path.exists():
            message = f"{written!r} is not among the suite's files; if it is ignored, list it under `include`"
            raise dependency_error(origin, message)
        return path

    def text_of(self, path: Path) -> str:
        """Returns a file's text. PowerShell's `>` writes UTF-16."""
        data = read_input(path, _MAX_FILE_BYTES)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")

    def make_importable(self, folder: Path) -> None:
        """Lets the suite import from a folder of the project, and from its `src`."""
        for path in (folder / "src", folder):
            if path.is_dir() and self.name_of(path) not in self.import_folders:
                self.import_folders.append(self.name_of(path))
