"""Reads the files of a bundle or an exported log as untrusted input: only regular files, within size limits."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from evalledger._verify.manifest import ManifestIndex
from evalledger_host.files import HashedFile, hash_file, open_input
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_kernel.archive import archive_name
from evalledger_kernel.canonical import digest as digest_of
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_schemas.base import Document
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    CHECKPOINT_FILE,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    POLICIES_FOLDER,
    PROOF_SUFFIX,
    PROOFS_FOLDER,
    WORKFLOW_FILE,
    Presence,
)
from evalledger_schemas.errors import RefusedError

D = TypeVar("D", bound=Document)
Note = TypeVar("Note")

_SMALL_BYTES = 1 << 20
_MAX_NOTE_BYTES = 64 << 10
_TOP_FILES = (MANIFEST_FILE, WORKFLOW_FILE, EVENTS_FILE, CONTEXT_FILE, CHECKPOINT_FILE)
_BY_DIGEST = re.compile(
    rf"({ARTIFACTS_FOLDER}|{POLICIES_FOLDER})/[0-9a-f]{{64}}|{PROOFS_FOLDER}/[0-9a-f]{{64}}{re.escape(PROOF_SUFFIX)}"
)


def is_bundle_file(name: str) -> bool:
    """Tells whether a bundle can have a file of this name, which makes the name safe to use as a path."""
    return name in _TOP_FILES or _BY_DIGEST.fullmatch(name) is not None


def stray_artifact_error(name: str) -> RefusedError:
    return RefusedError("manifest_mismatch", f"no event names {ARTIFACTS_FOLDER}/{name}")


class UntrustedFolder:
    """A folder that someone else wrote, whose files are read with checks on their type and size."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def has(self, name: str) -> bool:
        return (self._path / name).exists()

    def _regular_file(self, name: str) -> Path:
        path = self._path / name
        if path.is_symlink() or not path.is_file():
            raise RefusedError("artifact_missing", f"{name} is missing, or is not a plain file")
        return path

    def _file_within(self, name: str, limit: int) -> Path:
        path = self._regular_file(name)
        if path.stat().st_size > limit:
            raise RefusedError("too_large", f"{name} is larger than {limit:,} bytes")
        return path

    def document(self, name: str, limit: int = MAX_MANIFEST_BYTES) -> bytes:
        path = self._file_within(name, limit)
        with open_input(path) as file:
            return file.read()

    def versioned(self, name: str, model: type[D]) -> D:
        """Reads a JSON file that has a `format` number into a model."""
        try:
            return read_versioned(model, json.loads(self.document(name)))
        except (ValueError, RecursionError) as error:
            raise RefusedError("malformed", f"{name} is not JSON: {error}") from None
        except RefusedError as error:
            raise RefusedError(error.code, f"{name}: {error.message}") from None

    def note(self, name: str, read: Callable[[str], Note]) -> Note:
        """Reads a checkpoint or a proof, both of which are signed text, with the parser `read`."""
        text = self.document(name, _MAX_NOTE_BYTES).decode(errors="replace")
        try:
            return read(text)
        except RefusedError as error:
            hint = "; its line endings were changed to CRLF" if "\r\n" in text else ""
            raise RefusedError(error.code, f"{name}: {error.message}{hint}") from None

    def lines(self, name: str) -> Iterator[bytes]:
        with open_input(self._regular_file(name)) as file:
            for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), b""):
                yield line.removesuffix(b"\n")


class ArtifactFile(NamedTuple):
    """An artifact's file, whose digest has been checked.

    `path` is a string, for speed: a bundle has one for each row, and few are opened again.
    """

    path: str
    name: str
    digest: str
    size: int

    @property
    def file(self) -> HashedFile:
        return HashedFile(Path(self.path), self.name, self.digest, self.size)


def _hash_small_file(path: str) -> tuple[str, int] | None:
    """Returns the digest and size of a small regular file, in few system calls. For any other, returns None."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_size < _SMALL_BYTES:
                data = os.read(descriptor, status.st_size + 1)
                return digest_of(data), len(data)
        finally:
            os.close(descriptor)
    return None


class BundleFolder(UntrustedFolder):
    """A bundle's folder, whose artifacts are checked against its manifest."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.listing = ManifestIndex(self._file_within(MANIFEST_FILE, MAX_MANIFEST_BYTES))
        self.manifest = self.listing.manifest
        self._artifacts = path / ARTIFACTS_FOLDER

    def close(self) -> None:
        self.listing.close()

    def context(self) -> Iterator[bytes]:
        """Returns the lines of `context.jsonl`, which a bundle need not have."""
        return self.lines(CONTEXT_FILE) if self.has(CONTEXT_FILE) else iter(())

    def record_files(self) -> Iterator[tuple[str, Path]]:
        """Lists the files to upload when the bundle is published: every file that the verifier reads."""
        self._check_no_file_was_added()
        names = [MANIFEST_FILE, WORKFLOW_FILE, EVENTS_FILE, *filter(self.has, (CONTEXT_FILE, CHECKPOINT_FILE))]
        for folder in (POLICIES_FOLDER, PROOFS_FOLDER):
            names += filter(is_bundle_file, (f"{folder}/{path.name}" for path in self._path.glob(f"{folder}/*")))
        for name in (*names, *(archive_name(ARTIFACTS_FOLDER, digest) for digest in self.listing.present())):
            yield name, self._regular_file(name)

    def artifacts(self, digests: Sequence[str]) -> Iterator[ArtifactFile | None]:
        """Yields these artifacts, checking each digest in turn. It yields None for one that is omitted or erased."""
        listed = self.listing.mark_named(digests)
        return (self._artifact(digest, listed.get(digest)) for digest in digests)

    def _artifact(self, digest: str, presence: Presence | None) -> ArtifactFile | None:
        name = archive_name(ARTIFACTS_FOLDER, digest)
        if presence is None:
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} does not list {name}")
        if presence != "present":
            if self.has(name):
                raise RefusedError("manifest_mismatch", f"{name} is there, but is marked {presence}")
            return None
        path = f"{self._path}/{name}"
        actual_digest, size = _hash_small_file(path) or self._hash_large_file(name)
        if actual_digest != digest:
            raise RefusedError("artifact_altered", f"{name} does not have the digest that was signed")
        return ArtifactFile(path, name, digest, size)

    def content(self, digest: str) -> bytes | None:
        """Returns an artifact's bytes, or None unless the manifest marks it present. It hashes the bytes it returns."""
        if self.listing.mark_named([digest]).get(digest) != "present":
            return None
        return self.by_digest(archive_name(ARTIFACTS_FOLDER, digest), digest, MAX_FILE_BYTES)

    def by_digest(self, name: str, digest: str, limit: int = MAX_MANIFEST_BYTES) -> bytes:
        """Returns the bytes of a file that must have this digest."""
        data = self.document(name, limit)
        if digest_of(data) != digest:
            raise RefusedError("artifact_altered", f"{name} does not have the digest that was signed")
        return data

    def _hash_large_file(self, name: str) -> tuple[str, int]:
        """Returns a file's digest and size. A file past the size limit gets a digest that matches nothing."""
        path = self._regular_file(name)
        if path.stat().st_size > MAX_FILE_BYTES:
            return "", 0
        file = hash_file(path, name, MAX_FILE_BYTES)
        return file.digest, file.size

    def check_nothing_was_added(self) -> None:
        """Checks that every artifact in the manifest or the folder was named by an event. Call it last."""
        if unnamed := self.listing.first_unnamed():
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} lists {unnamed}, which no event names")
        if sum(1 for _ in self._file_names()) != self.listing.counts()[0]:
            self._check_no_file_was_added()

    def _file_names(self) -> Iterator[str]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._artifacts) as entries:
            yield from (entry.name for entry in entries if not entry.name.startswith("."))

    def _check_no_file_was_added(self) -> None:
        for name in self._file_names():
            if not self.listing.has(f"sha256:{name}"):
                raise stray_artifact_error(name)
