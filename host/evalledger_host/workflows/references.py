"""Checks the paths that a workflow names. They start at the workflow's own folder, and stay in its root."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from evalledger_host.yaml_file import Place, YamlFile
from evalledger_schemas.workflow import PackedFile

_FILE_URL = re.compile(r"file://([^\s\"',\]}]+)")


def _texts(values: Any) -> Iterator[tuple[int, str]]:
    if isinstance(values, list):
        yield from ((number, value) for number, value in enumerate(values) if isinstance(value, str))


@dataclass
class References:
    source: YamlFile
    folder: Path
    root: Path
    files: Sequence[PackedFile]

    def _inside(self, place: Place, text: str, start: Path) -> str | None:
        """The path from the root, or None once it has been reported."""
        path = Path(os.path.normpath(start / text))
        if Path(text).is_absolute() or not path.is_relative_to(self.root):
            self.source.report(place, f"`{text}` leaves the suite's root; move it inside, or set `root:`")
            return None
        return path.relative_to(self.root).as_posix()

    def entry(self) -> str | None:
        """From the root, with any `@task` that follows the file."""
        if not isinstance(text := self.source.get("runner", "entry"), str):
            return None
        place = ("runner", "entry")
        if (entry := self._inside(place, text, self.folder)) is None:
            return None
        packed = {file.path for file in self.files}
        framework = str(self.source.get("runner", "framework")).lower()
        if framework == "deepeval" and any(Path(path).is_relative_to(entry) for path in packed):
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
        if file.endswith((".yaml", ".yml", ".json")) and framework != "dataset":
            self._check_file_urls(self.root / file)
        return entry

    def _check_file_urls(self, config: Path) -> None:
        for target in _FILE_URL.findall(config.read_text(encoding="utf-8", errors="replace")):
            self._inside(("runner", "entry"), target, config.parent)

    def check_arguments(self) -> None:
        """The runner starts in the root. An argument may be any text, so only a plain `..` counts as a path."""
        for number, argument in _texts(self.source.get("runner", "args")):
            if ".." in Path(value := argument.rpartition("=")[2].removeprefix("file://")).parts:
                self._inside(("runner", "args", number), value, self.root)

    def included(self) -> dict[str, Place]:
        """Returns the path from the root of each file under `include`, with its place in the workflow."""
        found: dict[str, Place] = {}
        for number, text in _texts(self.source.get("include")):
            if "\0" not in text and (path := self._inside(("include", number), text, self.folder)) is not None:
                found[path] = ("include", number)
        return found

    def check_included(self, included: dict[str, Place]) -> None:
        packed = {file.path for file in self.files}
        for path, place in included.items():
            if path not in packed:
                advice = "name each file by its own path, and no folder, pattern or .env file"
                self.source.report(place, f"`{path}` is not a file that can be packed; {advice}")

    def subject_files(self) -> set[str]:
        chosen: set[str] = set()
        for number, text in _texts(self.source.get("subject", "paths")):
            place = ("subject", "paths", number)
            if (wanted := self._inside(place, text, self.folder)) is not None:
                matches = {
                    file.path
                    for file in self.files
                    if Path(file.path).is_relative_to(wanted) or fnmatchcase(file.path, wanted)
                }
                if not matches:
                    self.source.report(place, f"`{text}` matches no file of the suite: it is absent or ignored")
                chosen |= matches
        return chosen
