"""Applies recorded system calls to the model of a disk, and refuses any on the watched folder that it does not know."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from faults.power.disk import Disk, File, Folder, Link, Naming, Node, Resize, Tree, Write, read_tree
from faults.power.trace import Call, SimulationError

# These change no name and no byte, and make nothing last. Modes, owners and times are not modelled.
_NO_EFFECT = {
    "chmod", "fchmod", "fchmodat", "chown", "lchown", "fchown", "fchownat", "utimensat", "sync_file_range",
}  # fmt: skip
# SQLite changes this file through a mapping, and builds it again after a crash.
_SQLITE_INDEX = "-shm"


@dataclass
class _OpenFile:
    """What the descriptors that came from one `open` share."""

    flags: list[str]
    position: int = 0


class Replay:
    """Follows the calls on one folder, which was empty when they began."""

    def __init__(self, watched: Path) -> None:
        self.disk = Disk()
        self.steps = 0  # How many changes and syncs there have been.
        self._watched = watched
        self._open_files: dict[tuple[Node, str], _OpenFile] = {}
        self._working_folders: dict[int, Path] = {}
        self._models: dict[str, Callable[[Call], None]] = {
            name: model
            for names, model in [
                ("openat", self._open),
                ("dup dup2 dup3 fcntl", self._duplicate),
                ("lseek", self._seek),
                ("write writev pwrite64 pwritev", self._write),
                ("truncate ftruncate", self._truncate),
                ("fallocate", self._allocate),
                ("fsync fdatasync", self._sync),
                ("mkdir mkdirat", self._make_folder),
                ("symlink symlinkat", self._make_symbolic_link),
                ("link linkat", self._link),
                ("rename renameat renameat2", self._rename),
                ("unlink unlinkat rmdir", self._remove),
                ("mmap", self._map),
                ("ioctl", self._control),
            ]
            for name in names.split()
        }

    def apply(self, call: Call) -> None:
        """Makes the change that a call made, if it made one."""
        if call.name == "sync":
            self.disk.sync_all()
            self.steps += 1
        elif call.name in ("chdir", "fchdir"):
            self._working_folders[call.process] = self._paths(call)[0]
        elif call.name in ("clone", "clone3", "fork", "vfork"):
            if call.process in self._working_folders:
                self._working_folders.setdefault(call.result, self._working_folders[call.process])
        elif call.name not in _NO_EFFECT and any(map(self._is_watched, self._paths(call))):
            self._models.get(call.name, self._refuse)(call)

    def synced_by(self, call: Call) -> Literal["files", "folders", "all"] | None:
        """Says what kind of thing in the watched folder a call would sync."""
        if call.name in ("fsync", "fdatasync") and self._is_watched(path := self._paths(call)[0]):
            return "folders" if isinstance(self._node(path), Folder) else "files"
        return "all" if call.name == "sync" else None

    def check_against_folder(self) -> None:
        """Raises unless the replay, with every change kept, has exactly what the real folder has."""

        def comparable(tree: Tree) -> Tree:
            return {name: content for name, content in tree.items() if not name.endswith(_SQLITE_INDEX)}

        replayed = comparable(self.disk.tree(self.disk.unsynced))
        real = comparable(read_tree(self._watched))
        if different := sorted({name for name, _ in replayed.items() ^ real.items()}):
            raise SimulationError(f"the replay differs from the real folder in {', '.join(different[:5])}")

    def _is_watched(self, path: Path) -> bool:
        return path.is_relative_to(self._watched)

    def _paths(self, call: Call) -> list[Path]:
        """Returns the paths that a call acts on. A name is joined to the descriptor of a folder before it."""
        has_names = "write" not in call.name and call.name != "ioctl"
        paths: list[Path] = []
        follows_descriptor = False
        for index, argument in enumerate(call.arguments):
            descriptor = call.descriptor(index)
            if descriptor:
                paths.append(descriptor[1])
                if descriptor[0] == "AT_FDCWD":
                    self._working_folders[call.process] = descriptor[1]
            elif has_names and argument.startswith('"') and not (call.name.startswith("symlink") and index == 0):
                start = paths.pop() if follows_descriptor else self._working_folders.get(call.process, Path())
                paths.append(Path(os.path.normpath(start / os.fsdecode(call.data(index)))))
            follows_descriptor = descriptor is not None
        return [call.opened] if call.name == "openat" and call.opened else paths

    def _find(self, path: Path) -> Node | None:
        if not self._is_watched(path):
            raise SimulationError(f"a file was moved or linked between the watched folder and {path}")
        node: Node | None = self.disk.root
        for name in path.relative_to(self._watched).parts:
            node = node.entries.get(name) if isinstance(node, Folder) else None
        return node

    def _node(self, path: Path) -> Node:
        node = self._find(path)
        if node is None:
            raise SimulationError(f"a call used {path}, which the replay does not have")
        return node

    def _file(self, call: Call) -> tuple[File, _OpenFile]:
        """Returns the file of a call's first argument, and how it was opened."""
        descriptor = call.descriptor(0)
        assert descriptor
        number, path = descriptor
        file = self._node(path)
        if not isinstance(file, File) or (file, number) not in self._open_files:
            raise SimulationError(f"{call.name} used a descriptor of {path} that the replay did not see opened")
        return file, self._open_files[file, number]

    def _change(self, change: Write | Resize | Naming) -> None:
        self.disk.apply(change)
        self.steps += 1

    def _name(self, parent: Path, names: dict[str, Node | None]) -> None:
        folder = self._node(parent)
        assert isinstance(folder, Folder)
        self._change(Naming(folder, names))

    def _refuse(self, call: Call) -> None:
        paths = " and ".join(map(str, self._paths(call)))
        raise SimulationError(f"the replay has no model of this {call.name} on {paths}")

    def _open(self, call: Call) -> None:
        (path,) = self._paths(call)
        flags = call.arguments[2].split("|")
        if {"O_TMPFILE", "O_SYNC", "O_DSYNC"} & set(flags):
            self._refuse(call)
        if "O_CREAT" in flags and self._find(path) is None:
            self._name(path.parent, {path.name: File()})
        if "O_RDONLY" in flags:
            return
        file = self._node(path)
        assert isinstance(file, File)
        self._open_files[file, str(call.result)] = _OpenFile(flags)
        if "O_TRUNC" in flags and file.size:
            self._change(Resize(file, 0))

    def _shared(self, call: Call) -> tuple[Node, _OpenFile] | None:
        """Returns what `_file` does, or None for a descriptor that was not opened for writing."""
        descriptor = call.descriptor(0)
        node = self._find(descriptor[1]) if descriptor and self._is_watched(descriptor[1]) else None
        if descriptor and node and (node, descriptor[0]) in self._open_files:
            return node, self._open_files[node, descriptor[0]]
        return None

    def _duplicate(self, call: Call) -> None:
        if call.name == "fcntl" and call.arguments[1] == "F_SETFL" and "O_APPEND" in call.arguments[2]:
            self._refuse(call)
        if call.opened and (shared := self._shared(call)):
            self._open_files[shared[0], str(call.result)] = shared[1]

    def _seek(self, call: Call) -> None:
        if shared := self._shared(call):
            shared[1].position = call.result

    def _write(self, call: Call) -> None:
        file, opened = self._file(call)
        if call.name.startswith("p"):
            offset = int(call.arguments[3])
        else:
            offset = file.size if "O_APPEND" in opened.flags else opened.position
            opened.position = offset + call.result
        self._change(Write(file, offset, call.data(1)[: call.result]))

    def _truncate(self, call: Call) -> None:
        file = self._node(self._paths(call)[0])
        assert isinstance(file, File)
        self._change(Resize(file, int(call.arguments[1])))

    def _allocate(self, call: Call) -> None:
        file, _ = self._file(call)
        _, mode, offset, length = call.arguments
        if mode != "0":
            self._refuse(call)
        self._change(Resize(file, max(file.size, int(offset) + int(length))))

    def _sync(self, call: Call) -> None:
        self.disk.sync(self._node(self._paths(call)[0]))
        self.steps += 1

    def _make_folder(self, call: Call) -> None:
        (path,) = self._paths(call)
        self._name(path.parent, {path.name: Folder()})

    def _make_symbolic_link(self, call: Call) -> None:
        (path,) = self._paths(call)
        self._name(path.parent, {path.name: Link(Path(os.fsdecode(call.data(0))))})

    def _link(self, call: Call) -> None:
        source, target = self._paths(call)
        self._name(target.parent, {target.name: self._node(source)})

    def _rename(self, call: Call) -> None:
        if "RENAME_EXCHANGE" in call.arguments[-1]:
            self._refuse(call)
        source, target = self._paths(call)
        node = self._node(source)
        if source.parent == target.parent:
            self._name(source.parent, {source.name: None, target.name: node})
        else:
            self._name(target.parent, {target.name: node})
            self._name(source.parent, {source.name: None})

    def _remove(self, call: Call) -> None:
        (path,) = self._paths(call)
        self._name(path.parent, {path.name: None})

    def _map(self, call: Call) -> None:
        can_write = "PROT_WRITE" in call.arguments[2] and "MAP_SHARED" in call.arguments[3]
        if can_write and not self._paths(call)[0].name.endswith(_SQLITE_INDEX):
            self._refuse(call)

    def _control(self, call: Call) -> None:
        if call.arguments[1] not in ("FIOCLEX", "FIONCLEX"):
            self._refuse(call)
