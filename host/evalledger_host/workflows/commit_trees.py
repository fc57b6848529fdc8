"""Compares a suite's packed files with those that packing a fresh checkout of a commit would give.

Only the commit's own tree is read, and never git's index, so nothing that is staged or marked as unchanged can hide a
difference. Blob ids are worked out here, so no filter runs.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evalledger_host.files import blocks_of, open_input
from evalledger_host.workflows.git import git_value, run_git
from evalledger_host.workflows.packing import IgnoreFiles, ignores_in, is_ignored, is_own_output, never_packed
from evalledger_kernel.workflow import MAX_SUITE_DEPTH
from evalledger_schemas.bundle import EVENTS_FILE, MANIFEST_FILE
from evalledger_schemas.workflow import PackedFile

_FOLDER, _SUBMODULE, _LINK, _EXECUTABLE = "040000", "160000", "120000", "100755"
_MOST_LINKS = 40
_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid {digest}\nsize {size}\n"


class UnreadableTreeError(Exception):
    """git cannot list the files of a commit, or of one of its submodules."""


class _Entry(NamedTuple):
    """A file, link or folder of a commit. `top` is that of the repository or submodule that has it."""

    mode: str
    object_id: str
    top: Path

    def _hash(self, size: int) -> "hashlib._Hash":
        return hashlib.new("sha1" if len(self.object_id) == 40 else "sha256", b"blob %d\0" % size)

    def has_bytes(self, content: bytes) -> bool:
        hashed = self._hash(len(content))
        hashed.update(content)
        return hashed.hexdigest() == self.object_id

    def has_file(self, path: Path, *, as_lf: bool = False) -> bool:
        """Says whether this is the file's blob or, `as_lf`, that of the file with LF in place of each CRLF."""

        def content() -> Iterator[bytes]:
            with open_input(path) as file:
                yield from (line.replace(b"\r\n", b"\n") for line in file) if as_lf else blocks_of(file)

        hashed = self._hash(sum(map(len, content())) if as_lf else path.stat().st_size)
        for block in content():
            hashed.update(block)
        return hashed.hexdigest() == self.object_id


class CommitTree:
    """The part of a commit that is at or below `paths`, with each entry under the path that it has in the checkout."""

    def __init__(self, top: Path, commit: str, paths: Collection[Path]) -> None:
        self._entries: dict[Path, _Entry] = {}
        self._children: dict[Path, list[Path]] = defaultdict(list)
        for folder in (top, *top.parents[:-1]):
            self._add(folder, _Entry(_FOLDER, "", top))
        inside = [str(path.relative_to(top)) for path in paths if path.is_relative_to(top)]
        self._load(top, commit, [] if any(map(top.is_relative_to, paths)) else inside)

    def _add(self, path: Path, entry: _Entry) -> None:
        self._entries[path] = entry
        self._children[path.parent].append(path)

    def _load(self, top: Path, commit: str, paths: Sequence[str]) -> None:
        listed = run_git(top, "ls-tree", "-r", "-t", "-z", "--full-tree", commit, "--", *paths)
        if listed is None:
            raise UnreadableTreeError(f"git cannot list the files of commit {commit[:12]} in {top}")
        for line in filter(None, listed.split("\0")):
            details, _, name = line.partition("\t")
            mode, _, object_id = details.split()
            self._add(top / name, _Entry(mode, object_id, top))

    def children(self, folder: Path) -> list[Path]:
        """Lists a folder. A submodule's files are those of the commit that its parent pins."""
        entry = self._entries.get(folder)
        if entry and entry.mode == _SUBMODULE:
            self._load(folder, entry.object_id, [])
            self._entries[folder] = entry._replace(mode=_FOLDER)
        return self._children.get(folder, [])

    def is_folder(self, path: Path) -> bool:
        return path in self._entries and self._entries[path].mode in (_FOLDER, _SUBMODULE)

    def is_executable(self, path: Path) -> bool:
        return self._entries[path].mode == _EXECUTABLE

    def follow(self, folder: Path, name: str, links: int = 0) -> Path | None:
        """Returns where a path from `folder` leads in the commit, or None if it lacks it or a link was changed."""
        for part in Path(name).parts:
            self.children(folder)
            path = folder.parent if part == ".." else folder / part
            entry = self._entries.get(path)
            if entry and entry.mode == _LINK:
                if links > _MOST_LINKS or not path.is_symlink():
                    return None
                target = os.readlink(path)  # noqa: PTH115 - Path would tidy the text, which is hashed
                followed = self.follow(folder, target, links + 1) if entry.has_bytes(os.fsencode(target)) else None
                if followed is None:
                    return None
                path = followed
            elif entry is None and path != path.parent:
                return None
            folder = path
        return folder

    def has_content(self, path: Path, file: Path, digest: str | None = None) -> bool:
        """Says whether `file`, with this `digest`, is what a checkout gives for the commit's `path`."""
        entry = self._entries.get(path)
        if entry is None or entry.mode in (_FOLDER, _SUBMODULE, _LINK) or not file.is_file():
            return False
        if entry.has_file(file):
            return True
        if digest and entry.has_bytes(_LFS_POINTER.format(digest=digest, size=file.stat().st_size).encode()):
            return True
        return entry.has_file(file, as_lf=True) and _is_checked_out_with_crlf(entry.top, path)


def _is_checked_out_with_crlf(top: Path, path: Path) -> bool:
    listed = run_git(top, "check-attr", "-z", "text", "eol", "--", str(path.relative_to(top))) or ""
    text, eol = listed.split("\0")[2::3] or ("unset", "")
    if text == "unset" or eol != "unspecified":
        return text != "unset" and eol == "crlf"
    if git_value(top, "config", "--type=bool-or-str", "core.autocrlf") == "true":
        return True
    return text != "unspecified" and git_value(top, "config", "core.eol") == "crlf"


@dataclass(frozen=True)
class PackedFolder:
    """What was packed from the folder `root`. The bytes of `files` are under `copy`.

    `definitions` are the workflow and policy files that were read. `left_out` has those and any other policy files.
    `emptied` are packed with no content, whatever they hold.
    """

    root: Path
    copy: Path
    files: Sequence[PackedFile]
    definitions: Sequence[Path]
    left_out: Collection[Path]
    included: Collection[str]
    emptied: Collection[str]

    def differences(self, top: Path, commit: str) -> Iterator[str]:
        """Yields a phrase for each file that is not as the commit has it. Raises `UnreadableTreeError`."""
        named = [*self.definitions, *(path.resolve() for path in self.definitions)]
        tree = CommitTree(top, commit, [self.root, *named])
        for path in self.definitions:
            committed = tree.follow(Path(path.anchor), str(path))
            if committed is None or not tree.has_content(committed, path):
                yield f"{path.name} {'was changed' if committed else 'is not in the commit'}"
        tree.follow(Path(self.root.anchor), str(self.root))
        expected = dict(self._committed(tree, self.root, "", ()))
        expected |= {name: tree.follow(self.root, name) for name in self.included}
        for file in self.files:
            committed = expected.pop(file.path, None)
            if file.path in self.emptied:
                continue
            if committed is None:
                yield f"{file.path} is not in the commit"
            elif not tree.has_content(committed, self.copy / file.path, file.digest):
                yield f"{file.path} was changed"
            elif tree.is_executable(committed) != file.executable:
                yield f"{file.path} has another mode"
        yield from (f"{name} was removed, or is ignored" for name in expected)

    def _is_left_out(self, tree: CommitTree, path: Path) -> bool:
        """Says whether the commit has a workflow, policy, report or bundle here, which is never packed."""
        if tree.is_folder(path):
            marks = (path / EVENTS_FILE, path / MANIFEST_FILE)
            return is_own_output(path) and all(tree.has_content(mark, mark) for mark in marks)
        if path not in self.left_out and not is_own_output(path):
            return False
        committed = tree.follow(path.parent, path.name)
        return path in self.definitions or (committed is not None and tree.has_content(committed, path))

    def _committed(
        self, tree: CommitTree, folder: Path, prefix: str, ignores: IgnoreFiles
    ) -> Iterator[tuple[str, Path | None]]:
        """Yields the name in the suite, and the path, of each file of the commit that would be packed.

        An ignore file counts only if it is as the commit has it.
        """
        children = tree.children(folder)
        ignores += ignores_in(folder, prefix, lambda path: tree.has_content(path, path))
        for path in children:
            name = prefix + path.name
            target = tree.follow(folder, path.name)
            is_folder = target is not None and tree.is_folder(target)
            if never_packed(path.name) or is_ignored(ignores, f"{name}/" if is_folder else name):
                continue
            if self._is_left_out(tree, path):
                continue
            if target and is_folder and not folder.is_relative_to(target) and name.count("/") <= MAX_SUITE_DEPTH:
                yield from self._committed(tree, target, f"{name}/", ignores)
            else:
                yield name, target
