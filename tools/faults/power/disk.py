"""Models a folder on a disk that keeps no more than POSIX promises.

A write lasts once its file is synced, and a name once its folder is. Of the other changes a power cut keeps any, in any
combination, and may keep only the first sectors of a write. A rename within one folder is kept whole or not at all.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

_SECTOR_BYTES = 512


@dataclass(eq=False)
class File:
    """A file's lasting bytes, and the size that a running program sees."""

    synced: bytes = b""
    size: int = 0


@dataclass(eq=False)
class Folder:
    """A folder's lasting names, and those that a running program sees."""

    synced: dict[str, "Node"] = field(default_factory=dict)
    entries: dict[str, "Node"] = field(default_factory=dict)


@dataclass(eq=False)
class Link:
    """A symbolic link."""

    target: Path


Node = File | Folder | Link


@dataclass(eq=False)
class Write:
    node: File
    offset: int
    data: bytes


@dataclass(eq=False)
class Resize:
    node: File
    size: int


@dataclass(eq=False)
class Naming:
    """Sets names in a folder, or removes those that are given None."""

    node: Folder
    names: Mapping[str, Node | None]


Change = Write | Resize | Naming

# Each path in a folder, parents first, with a file's bytes, a link's target, or None for a folder.
Tree = dict[str, bytes | Path | None]


def _bytes_after(file: File, changes: list[Change]) -> bytes:
    if not changes:
        return file.synced
    data = bytearray(file.synced)
    for change in changes:
        if isinstance(change, Resize):
            data = data[: change.size].ljust(change.size, b"\0")
        elif isinstance(change, Write):
            data.extend(bytes(max(0, change.offset - len(data))))
            data[change.offset : change.offset + len(change.data)] = change.data
    return bytes(data)


def _names_after(names: Mapping[str, Node], changes: list[Change]) -> dict[str, Node]:
    changed: dict[str, Node | None] = dict(names)
    for change in changes:
        assert isinstance(change, Naming)
        changed.update(change.names)
    return {name: node for name, node in changed.items() if node}


def _torn(change: Change) -> Change:
    """Returns a write as far as the last end of a sector before its middle, and any other change as it is."""
    if not isinstance(change, Write):
        return change
    end = (change.offset + len(change.data) // 2) // _SECTOR_BYTES * _SECTOR_BYTES
    return replace(change, data=change.data[: max(0, end - change.offset)])


class Disk:
    """A folder that starts empty, with the changes to it that are not yet synced."""

    def __init__(self) -> None:
        self.root = Folder()
        self._unsynced: dict[Node, list[Change]] = {}

    @property
    def unsynced(self) -> list[Change]:
        return [change for changes in self._unsynced.values() for change in changes]

    def apply(self, change: Change) -> None:
        """Makes a change that running programs see, and that does not last yet."""
        self._unsynced.setdefault(change.node, []).append(change)
        if isinstance(change, Naming):
            change.node.entries = _names_after(change.node.entries, [change])
        elif isinstance(change, Resize):
            change.node.size = change.size
        else:
            change.node.size = max(change.node.size, change.offset + len(change.data))

    def sync(self, node: Node) -> None:
        """Makes the changes to one file or folder last."""
        changes = self._unsynced.pop(node, [])
        if isinstance(node, File):
            node.synced = _bytes_after(node, changes)
        elif isinstance(node, Folder):
            node.synced = _names_after(node.synced, changes)

    def sync_all(self) -> None:
        for node in list(self._unsynced):
            self.sync(node)

    def tree(self, kept: list[Change]) -> Tree:
        """Returns the folder as it is with what was synced, and these other changes."""
        changes: dict[Node, list[Change]] = {}
        for change in kept:
            changes.setdefault(change.node, []).append(change)
        tree: Tree = {}

        def add(folder: Folder, prefix: str) -> None:
            for name, node in _names_after(folder.synced, changes.get(folder, [])).items():
                if isinstance(node, Folder):
                    tree[prefix + name] = None
                    add(node, f"{prefix}{name}/")
                elif isinstance(node, File):
                    tree[prefix + name] = _bytes_after(node, changes.get(node, []))
                else:
                    tree[prefix + name] = node.target

        add(self.root, "")
        return tree

    def outcomes(self, random: Random, is_thorough: bool) -> Iterator[tuple[str, Tree]]:
        """Yields folders that a power cut could leave now, each with words for what it kept of the unsynced changes."""
        unsynced = self.unsynced
        yield "nothing", self.tree([])
        part = [random.choice([change, _torn(change)]) for change in unsynced if random.random() < 0.7]
        yield "a random part", self.tree(part)
        if not is_thorough:
            return
        yield "everything", self.tree(unsynced)
        yield "the names and no bytes", self.tree([change for change in unsynced if isinstance(change, Naming)])
        yield "the names and half of each write", self.tree(list(map(_torn, unsynced)))
        for number, change in enumerate(unsynced, 1):
            yield f"only change {number}", self.tree([change])
            yield f"all but change {number}", self.tree([other for other in unsynced if other is not change])


def read_tree(folder: Path) -> Tree:
    """Returns what a real folder holds."""
    tree: Tree = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                tree[name] = path.readlink()
            else:
                tree[name] = None if path.is_dir() else path.read_bytes()
    return tree


def write_tree(tree: Tree, folder: Path) -> None:
    """Makes a real folder that holds the tree."""
    folder.mkdir()
    for name, content in tree.items():
        if content is None:
            (folder / name).mkdir(mode=0o700)
        elif isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            (folder / name).write_bytes(content)
