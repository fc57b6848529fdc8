"""A bundle's or an export's files, read as a stranger's: only plain files, and only so much of each."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from evalledger_host.files import HashedFile, hash_file, open_input
from evalledger_host.recording.bundle import artifact_path
from evalledger_host.results.collect import MAX_FILE_BYTES
from evalledger_kernel.archive import name_in
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.errors import BadInputError, RefusedError
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_schemas.base import Document
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    WORKFLOW_FILE,
    Manifest,
)

D = TypeVar("D", bound=Document)
Note = TypeVar("Note")

_MAX_NOTE_BYTES = 64 << 10


def require_bundle(path: Path) -> None:
    """A wrong path is a mistake, where a bundle with a file missing is a bad bundle."""
    if not (path / EVENTS_FILE).exists() and not (path / MANIFEST_FILE).exists():
        raise BadInputError("not_a_bundle", f"{path} is not a bundle: give the folder that holds {EVENTS_FILE}")


class PlainFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def has(self, name: str) -> bool:
        return (self._path / name).exists()

    def _regular(self, name: str) -> Path:
        if (path := self._path / name).is_symlink() or not path.is_file():
            raise RefusedError("artifact_missing", f"{name} is missing, or is not a plain file")
        return path

    def document(self, name: str, limit: int = MAX_MANIFEST_BYTES) -> bytes:
        if (path := self._regular(name)).stat().st_size > limit:
            raise RefusedError("too_large", f"{name} is past {limit:,} bytes")
        with open_input(path) as file:
            return file.read()

    def versioned(self, name: str, model: type[D]) -> D:
        try:
            return read_versioned(model, json.loads(self.document(name)))
        except (ValueError, RecursionError) as error:
            raise RefusedError("malformed", f"{name} is not JSON: {error}") from None
        except RefusedError as error:
            raise RefusedError(error.code, f"{name}: {error.message}") from None

    def note(self, name: str, read: Callable[[str], Note]) -> Note:
        text = self.document(name, _MAX_NOTE_BYTES).decode(errors="replace")
        try:
            return read(text)
        except RefusedError as error:
            hint = "; its line endings were changed to CRLF" if "\r\n" in text else ""
            raise RefusedError(error.code, f"{name}: {error.message}{hint}") from None

    def lines(self, name: str) -> Iterator[bytes]:
        with open_input(self._regular(name)) as file:
            for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), b""):
                yield line.removesuffix(b"\n")


class BundleFolder(PlainFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.manifest = self.versioned(MANIFEST_FILE, Manifest)
        self._unnamed = set(self.manifest.artifacts)

    def context(self) -> Iterator[bytes]:
        return self.lines(CONTEXT_FILE) if self.has(CONTEXT_FILE) else iter(())

    def record_files(self) -> Iterator[tuple[str, Path]]:
        """What a ledger is sent: all but another log's proofs."""
        self._check_no_file_was_added()
        present = (name for name, presence in self.manifest.artifacts.items() if presence == "present")
        names = [MANIFEST_FILE, WORKFLOW_FILE, EVENTS_FILE, *[CONTEXT_FILE] * self.has(CONTEXT_FILE)]
        for name in (*names, *(name_in(ARTIFACTS_FOLDER, digest) for digest in present)):
            yield name, self._regular(name)

    def artifact(self, digest: str) -> HashedFile | None:
        """Checked against its digest. None where the manifest says that it was left out or erased."""
        path = artifact_path(self._path, digest)
        name = f"{ARTIFACTS_FOLDER}/{path.name}"
        if digest not in self.manifest.artifacts:
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} does not list {name}")
        self._unnamed.discard(digest)
        if (presence := self.manifest.artifacts[digest]) != "present":
            if path.exists():
                raise RefusedError("manifest_mismatch", f"{name} is there, but is marked {presence}")
            return None
        if self._regular(name).stat().st_size > MAX_FILE_BYTES or (
            (file := hash_file(path, name, MAX_FILE_BYTES)).digest != digest
        ):
            raise RefusedError("artifact_altered", f"{name} does not have the digest that was signed")
        return file

    def check_nothing_was_added(self) -> None:
        """Once every event has been read."""
        if self._unnamed:
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} lists {min(self._unnamed)}, which no event names")
        self._check_no_file_was_added()

    def _check_no_file_was_added(self) -> None:
        for path in (self._path / ARTIFACTS_FOLDER).glob("[!.]*"):
            if f"sha256:{path.name}" not in self.manifest.artifacts:
                raise RefusedError("manifest_mismatch", f"no event names {ARTIFACTS_FOLDER}/{path.name}")
