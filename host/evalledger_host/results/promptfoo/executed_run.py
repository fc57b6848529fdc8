"""What an executed Promptfoo run shows beyond its result file: its graders' files, and whether they were watched."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalledger_host.files import HashedFile
from evalledger_schemas.workflow import PinnedSuite

_UNWATCHED = b'{"evalledgerWatched":false}'
# A file's name may be followed by that of a function in it.
_FILE = re.compile(r"(?:file://|python:|exec:(?:\S+ )?)(.+?)(?::[\w.]+)?")


def write_unwatched(path: Path) -> Path:
    """Notes that the hook could not attach. The note is kept after the results, so `verify` reads it too."""
    path.write_bytes(_UNWATCHED)
    return path


def is_unwatched_note(file: HashedFile) -> bool:
    return file.starts_with(_UNWATCHED)


def _named_paths(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        if found := _FILE.fullmatch(settings):
            yield found[1]
    elif isinstance(settings, dict | list):
        for member in settings.values() if isinstance(settings, dict) else settings:
            yield from _named_paths(member)


class ExecutedRun:
    """The suite's files, and whether the hook watched the graders, in a run that evalledger executed."""

    def __init__(self, suite: PinnedSuite, was_watched: bool) -> None:
        self.was_watched = was_watched
        self._folder = posixpath.dirname(suite.runner.entry or "")
        self._by_name: dict[str, dict[str, str]] = defaultdict(dict)
        for file in suite.files:
            self._by_name[posixpath.basename(file.path)][file.path] = file.digest

    def digests(self, settings: Any) -> list[str]:
        """Returns the digests of the suite's files that the settings name.

        A path that does not lead from the config's folder to a file stands for every file of that name.
        """
        found: set[str] = set()
        for named in _named_paths(settings):
            same_name = self._by_name.get(posixpath.basename(named), {})
            path = posixpath.normpath(posixpath.join(self._folder, named))
            found.update([same_name[path]] if path in same_name else same_name.values())
        return sorted(found)
