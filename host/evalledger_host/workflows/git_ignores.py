"""Says which paths git ignores, by the rules of the whole repository and of the user.

The patterns are read here, so that they hold on a machine without git. git is only asked what it tracks, since it
ignores no tracked file, and where the user keeps their own patterns.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from re import Pattern

from pathspec import GitIgnoreSpec

from evalledger_host.files import read_input
from evalledger_host.workflows.git import git_value, run_git, top_of

_MAX_BYTES = 1 << 20
# A name that only a pattern such as `*` matches.
_ANY_NAME = "\x01"


@dataclass(frozen=True)
class _Rule:
    """One line of an ignore file. `base` is the folder that it starts from, with a slash at its end."""

    base: str
    pattern: Pattern[str]
    ignores: bool
    only_folders: bool

    def matches(self, path: Path, is_folder: bool) -> bool:
        """Tells whether it names the path itself. pathspec also matches whatever is below a folder that it names."""
        if not str(path).startswith(self.base) or (self.only_folders and not is_folder):
            return False
        found = self.pattern.search(str(path).removeprefix(self.base))
        return found is not None and not any(found.groups())


def _text_of(path: Path) -> str:
    return read_input(path, _MAX_BYTES).decode("utf-8-sig", "surrogateescape") if os.path.isfile(path) else ""  # noqa: PTH113


def _rules_in(file: Path, base: Path) -> Iterator[_Rule]:
    for line in _text_of(file).splitlines():
        only_folders = line.rstrip().endswith("/")
        with suppress(ValueError):  # git passes over a pattern that it cannot read.
            for one in GitIgnoreSpec.from_lines([line.rstrip()[:-1] if only_folders else line]).patterns:
                if one.regex and one.include is not None:
                    yield _Rule(f"{str(base).rstrip('/')}/", one.regex, one.include, only_folders)


class GitRepository:
    """A git repository, which can be asked what it tracks and where its other ignore files are.

    `may_be_wrong` becomes true once a path was left out that git may track, because git could not be asked.
    """

    def __init__(self, top: Path) -> None:
        self.top = top
        self.may_be_wrong = False
        own = top / ".git"
        self._git_folder = top / _text_of(own).removeprefix("gitdir:").strip() if own.is_file() else own

    def exclude_files(self) -> list[Path]:
        """Returns the user's file of patterns and the repository's, the weaker first."""
        configured = git_value(self.top, "config", "--path", "core.excludesFile")
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
        common = self._git_folder / _text_of(self._git_folder / "commondir").strip()
        return [self.top / configured if configured else settings / "git" / "ignore", common / "info" / "exclude"]

    @cached_property
    def _tracked(self) -> set[str] | None:
        """The tracked files, and the folders above them."""
        if not (self._git_folder / "index").exists():
            return set()
        if (listed := run_git(self.top, "ls-files", "-z")) is None:
            return None
        files = set(listed.split("\0"))
        folders = {file.rpartition("/")[0] for file in files}
        return files | folders | {str(above) for folder in folders for above in PurePosixPath(folder).parents}

    def tracks(self, path: Path) -> bool:
        self.may_be_wrong |= self._tracked is None
        return path.is_relative_to(self.top) and path.relative_to(self.top).as_posix() in (self._tracked or ())


@dataclass(frozen=True)
class GitIgnores:
    """The rules that hold in one folder. `is_ignored` says that the folder is there only for its tracked files."""

    repository: GitRepository
    rules: tuple[_Rule, ...]
    is_ignored: bool = False

    @classmethod
    def at_top(cls, top: Path) -> "GitIgnores":
        """Returns the rules that hold at the top of a repository, before any `.gitignore` is read."""
        repository = GitRepository(top)
        return cls(repository, tuple(rule for file in repository.exclude_files() for rule in _rules_in(file, top)))

    def with_files(self, files: Sequence[Path]) -> "GitIgnores":
        """Returns these rules with those of further ignore files, which override them."""
        found = (rule for file in files if not file.is_symlink() for rule in _rules_in(file, file.parent))
        return replace(self, rules=(*self.rules, *found))

    def _matches(self, path: Path, is_folder: bool) -> bool:
        deciding = next((rule for rule in reversed(self.rules) if rule.matches(path, is_folder)), None)
        return self.is_ignored or (deciding is not None and deciding.ignores)

    def leaves_out(self, path: Path, is_folder: bool) -> bool:
        """Says whether git ignores a path: a rule matches it, and it is not tracked."""
        return self._matches(path, is_folder) and not self.repository.tracks(path)

    def entering(self, folder: Path) -> "GitIgnores":
        """Returns the rules that hold inside a subfolder, before its own `.gitignore` is read."""
        return replace(self, is_ignored=self._matches(folder, True))


def ignores_above(root: Path, workflow_file: Path) -> GitIgnores | None:
    """Returns the rules that reach a suite's root from outside, or None if it is in no repository.

    Where git ignores the suite as a whole, the rules that do so are dropped, and those such as `*.pem` still hold.
    """
    top = top_of(root)
    if top is None:
        return None
    above = [folder / ".gitignore" for folder in reversed(root.parents) if folder.is_relative_to(top)]
    ignores = GitIgnores.at_top(top).with_files(above)
    own = max(root, workflow_file.parent, key=lambda folder: len(folder.parts))
    folders = [folder for folder in (own, *own.parents) if folder.is_relative_to(top) and folder != top]
    is_whole = any(ignores._matches(folder, True) for folder in folders) or ignores._matches(workflow_file, False)
    if not is_whole or ignores.repository.tracks(workflow_file):
        return ignores
    inside = [(folder, True) for folder in folders if folder != root and folder.is_relative_to(root)]
    needed = [(own / _ANY_NAME, False), *inside]
    kept = (rule for rule in ignores.rules if not (rule.ignores and any(rule.matches(*one) for one in needed)))
    return replace(ignores, rules=tuple(kept))
