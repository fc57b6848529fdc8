"""Lists a project's own files, and says how far above a suite's folder the project goes."""

import codecs
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

_MAX_TEXT_BYTES = 4 << 20
_PROJECT_FILES = ("pyproject.toml", "requirements.txt", "setup.py", "package.json")
_LEVELS_WITHOUT_GIT = 3
_GENERATED = re.compile(
    r"node_modules|site-packages|\.?venv|\.(tox|nox|next|deepeval|promptfoo|hypothesis|\w+_cache)|.*\.egg-info"
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")


def text_of(path: Path) -> str:
    """Returns the start of a file as text, or nothing if it cannot be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            data = file.read(_MAX_TEXT_BYTES)
        # PowerShell redirects output as UTF-16, so many a requirements file is saved in it.
        return data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", errors="replace")
    except OSError:
        return ""


def normal(path: Path) -> Path:
    """Returns a path without its `..` steps."""
    return Path(os.path.normpath(path))


def exists(path: Path) -> bool:
    """Says whether there is a file or folder at a path, which may be made of any text."""
    return os.path.exists(path)  # noqa: PTH110


def has_test_name(path: Path) -> bool:
    """Says whether pytest collects a file of this name from a folder."""
    return bool(_TEST_FILE.fullmatch(path.name))


def _is_generated(folder: Path) -> bool:
    is_environment = exists(folder / "pyvenv.cfg") or exists(folder / "conda-meta")
    return is_environment or bool(_GENERATED.fullmatch(folder.name))


@dataclass
class Listing:
    """The files under a folder, and the folders that tools made there, such as virtual environments and caches."""

    files: list[Path] = field(default_factory=list)
    generated: list[Path] = field(default_factory=list)


def list_folder(top: Path) -> Listing:
    """Lists a folder, nearest files first. It follows no link, and does not look into what tools made."""
    listing = Listing()
    for parent, folders, names in os.walk(top):
        made = [name for name in folders if _is_generated(Path(parent, name))]
        listing.generated += [Path(parent, name) for name in made]
        folders[:] = sorted(set(folders).difference(made, (".git", "__pycache__")))
        listing.files += [path for name in names if (path := Path(parent, name)).is_file()]
    listing.files.sort(key=lambda path: (len(path.parts), path))
    return listing


def _holds_other_projects(folder: Path) -> bool:
    return any(shared.is_relative_to(folder) for shared in (Path.home(), Path(tempfile.gettempdir())))


@dataclass(frozen=True)
class Project:
    """The project around the folder in which `init` works.

    Modules and dependency files are looked for up to `top`. A path that code spells out may lead up to `limit`.
    """

    folder: Path
    top: Path
    limit: Path

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """Takes the git repository for the project, or else the nearest folder with a dependency file."""
        above = [folder, *(parent for parent in folder.parents if not _holds_other_projects(parent))]
        if repository := next((one for one in above if exists(one / ".git")), None):
            return cls(folder, repository, repository)
        near = above[: _LEVELS_WITHOUT_GIT + 1]
        marked = [one for one in near if any(exists(one / name) for name in _PROJECT_FILES)]
        current = [one for one in near[1:] if one == Path.cwd()]
        return cls(folder, next(iter([*current, *marked]), near[:2][-1]), near[-1])

    def folders_from(self, start: Path) -> list[Path]:
        """Returns a folder and those above it in the project, nearest first."""
        return [start, *(parent for parent in start.parents if parent.is_relative_to(self.top))]

    def may_reach(self, path: Path) -> bool:
        """Says whether a path is the project's own, and not a `.env` file or something that a tool made."""
        if not path.is_relative_to(self.limit) or not exists(path):
            return False
        names = path.relative_to(self.limit).parts
        is_env = path.name.startswith(".env") or path.suffix == ".env"
        return not is_env and not any(name == ".git" or _GENERATED.fullmatch(name) for name in names)
