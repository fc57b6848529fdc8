"""A bundle's files, read as a stranger's: only plain files, and only so much of each."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from evalledger_host.files import HashedFile, hash_file, open_input
from evalledger_host.recording.bundle import artifact_path
from evalledger_host.results.collect import MAX_FILE_BYTES
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.errors import BadInputError, RefusedError
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_schemas.bundle import ARTIFACTS_FOLDER, CONTEXT_FILE, EVENTS_FILE, MANIFEST_FILE, Manifest

_MAX_DOCUMENT_BYTES = 128 << 20


def require_bundle(path: Path) -> None:
    """A wrong path is a mistake, where a bundle with a file missing is a bad bundle."""
    if not (path / EVENTS_FILE).exists() and not (path / MANIFEST_FILE).exists():
        raise BadInputError("not_a_bundle", f"{path} is not a bundle: give the folder that holds {EVENTS_FILE}")


class BundleFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self.manifest = read_versioned(Manifest, json.loads(self.document(MANIFEST_FILE)))
        except (ValueError, RecursionError) as error:
            raise RefusedError("malformed", f"{MANIFEST_FILE} is not JSON: {error}") from None
        except RefusedError as error:
            raise RefusedError(error.code, f"{MANIFEST_FILE}: {error.message}") from None
        self._unnamed = set(self.manifest.artifacts)

    def _regular(self, name: str) -> Path:
        if (path := self._path / name).is_symlink() or not path.is_file():
            raise RefusedError("artifact_missing", f"{name} is missing, or is not a plain file")
        return path

    def document(self, name: str) -> bytes:
        with open_input(self._regular(name)) as file:
            if len(data := file.read(_MAX_DOCUMENT_BYTES + 1)) > _MAX_DOCUMENT_BYTES:
                raise RefusedError("too_large", f"{name} is past {_MAX_DOCUMENT_BYTES:,} bytes")
        return data

    def context(self) -> Iterator[bytes]:
        return self.lines(CONTEXT_FILE) if (self._path / CONTEXT_FILE).exists() else iter(())

    def lines(self, name: str = EVENTS_FILE) -> Iterator[bytes]:
        with open_input(self._regular(name)) as file:
            for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), b""):
                yield line.removesuffix(b"\n")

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
        for path in (self._path / ARTIFACTS_FOLDER).glob("[!.]*"):
            if f"sha256:{path.name}" not in self.manifest.artifacts:
                raise RefusedError("manifest_mismatch", f"no event names {ARTIFACTS_FOLDER}/{path.name}")
