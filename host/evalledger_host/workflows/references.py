"""Checks the paths that a workflow names. They start at the workflow's own folder, and stay in its root."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from evalledger_host.workflows.projects import conventions_of
from evalledger_host.yaml_file import Place, YamlFile
from evalledger_schemas.workflow import PackedFile

_FILE_URL = re.compile(r"file://([^\s\"',\]}]+)")


def _texts(values: Any) -> Iterator[tuple[int, str]]:
    if isinstance(values, list):
        yield from ((number, value) for number, value in enumerate(values) if isinstance(value, str))


@dataclass
class PathChecker:
    """Resolves the paths in a workflow file against the packed `files`, and reports each bad one to `source`."""

    source: YamlFile
    folder: Path
    root: Path
    files: Sequence[PackedFile]

    def _path_from_root(self, place: Place, text: str, start: Path) -> str | None:
        """Returns a path as seen from the root. One that leaves the root is reported, and gives None."""
        path = Path(os.path.normpath(start / text))
        if Path(text).is_absolute() or not path.is_relative_to(self.root):
            self.source.report(place, f"`{text}` leaves the suite's root; move it inside, or set `root:`")
            return None
        return path.relative_to(self.root).as_posix()

    def entry(self) -> str | None:
        """Returns the entry's path from the root, with any `@task` after it, or None if the suite lacks it."""
        text = self.source.get("runner", "entry")
        if not isinstance(text, str):
            return None
        place = ("runner", "entry")
        if (entry := self._path_from_root(place, text, self.folder)) is None:
            return None
        packed = {file.path for file in self.files}
        conventions = conventions_of(str(self.source.get("runner", "framework")).lower())
        if conventions.entry_may_be_folder and any(Path(path).is_relative_to(entry) for path in packed):
            return entry
        file = entry if entry in packed else entry.rpartition("@")[0]
        if file not in packed:
            self.source.report(place, f"`{text}` is not a file of the suite: it is absent or ignored")
            return None
        task = entry[len(file) + 1 :]
        if task and task.encode(errors="replace") not in (self.root / file).read_bytes():
            self.source.report(place, f"`{file}` has no task `{task}`")
        if entry.startswith("-"):
            self.source.report(place, f"`{text}` would be read as an option; rename the file")
        if file.endswith((".yaml", ".yml", ".json")) and not conventions.entry_is_data:
            self._check_file_urls(self.root / file)
        return entry

    def _check_file_urls(self, config: Path) -> None:
        for target in _FILE_URL.findall(config.read_text(encoding="utf-8", errors="replace")):
            self._path_from_root(("runner", "entry"), target, config.parent)

    def check_arguments(self) -> None:
        """Checks that no argument of the runner leaves the root, in which the runner starts.

        An argument may be any text, so only one with a plain `..` counts as a path.
        """
        for number, argument in _texts(self.source.get("runner", "args")):
            value = argument.rpartition("=")[2].removeprefix("file://")
            if ".." in Path(value).parts:
                self._path_from_root(("runner", "args", number), value, self.root)

    def included(self) -> dict[str, Place]:
        """Returns the path from the root of each file under `include`, with its place in the workflow."""
        found: dict[str, Place] = {}
        for number, text in _texts(self.source.get("include")):
            path = None if "\0" in text else self._path_from_root(("include", number), text, self.folder)
            if path is not None:
                found[path] = ("include", number)
        return found

    def check_included(self, included: dict[str, Place]) -> None:
        """Checks that each file under `include` was packed."""
        packed = {file.path for file in self.files}
        for path, place in included.items():
            if path not in packed:
                advice = "name each file by its own path, and no folder, pattern or .env file"
                self.source.report(place, f"`{path}` is not a file that can be packed; {advice}")

    def subject_files(self) -> set[str]:
        """Returns the packed files that `subject.paths` matches."""
        chosen: set[str] = set()
        for number, text in _texts(self.source.get("subject", "paths")):
            place = ("subject", "paths", number)
            if (wanted := self._path_from_root(place, text, self.folder)) is not None:
                matches = {
                    file.path
                    for file in self.files
                    if Path(file.path).is_relative_to(wanted) or fnmatchcase(file.path, wanted)
                }
                if not matches:
                    self.source.report(place, f"`{text}` matches no file of the suite: it is absent or ignored")
                chosen |= matches
        return chosen
