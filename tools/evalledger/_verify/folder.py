"""Reads the files of a bundle or an exported log as untrusted input: only regular files, within size limits."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from evalledger._verify.manifest import Listed, ManifestIndex
from evalledger_host.files import HashedFile, hash_file, open_input
from evalledger_host.recording.credential_search import BUNDLE_REMEDY, credential_error, credential_in
from evalledger_host.results.run_results import MAX_FILE_BYTES
from evalledger_kernel.archive import archive_name
from evalledger_kernel.bundle_files import (
    MAX_COPIES_OF_ANSWERS,
    Extent,
    answer_lines,
    join_parts,
    read_extent,
    read_parts,
)
from evalledger_kernel.canonical import digest as digest_of
from evalledger_kernel.canonical import read_versioned
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_schemas.base import Document
from evalledger_schemas.bundle import (
    ANSWERS_FILE,
    ARTIFACTS_FOLDER,
    CHECKPOINT_FILE,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    PARTS_FOLDER,
    POLICIES_FOLDER,
    PROOF_SUFFIX,
    PROOFS_FOLDER,
    WORKFLOW_FILE,
)
from evalledger_schemas.errors import RefusedError

D = TypeVar("D", bound=Document)
Note = TypeVar("Note")

_MAX_NOTE_BYTES = 64 << 10
_TOP_FILES = (MANIFEST_FILE, WORKFLOW_FILE, EVENTS_FILE, CONTEXT_FILE, CHECKPOINT_FILE, ANSWERS_FILE)
_BY_DIGEST = re.compile(
    rf"({ARTIFACTS_FOLDER}|{PARTS_FOLDER}|{POLICIES_FOLDER})/[0-9a-f]{{64}}"
    rf"|{PROOFS_FOLDER}/[0-9a-f]{{64}}{re.escape(PROOF_SUFFIX)}"
)


def is_bundle_file(name: str) -> bool:
    """Tells whether a bundle can have a file of this name, which makes the name safe to use as a path."""
    return name in _TOP_FILES or _BY_DIGEST.fullmatch(name) is not None


def is_packed_file(name: str) -> bool:
    """Tells whether this is a name that a bundle in format 1 cannot have."""
    return name == ANSWERS_FILE or name.startswith(f"{PARTS_FOLDER}/")


def stray_artifact_error(name: str) -> RefusedError:
    return RefusedError("manifest_mismatch", f"no event names {name}")


def _altered_error(name: str) -> RefusedError:
    return RefusedError("artifact_altered", f"{name} does not have the digest that was signed")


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
    """An artifact whose digest has been checked. `name` is what a message calls it.

    `read` returns its bytes. `to_file` returns it as a file of its own, which it may first have to write.
    """

    name: str
    digest: str
    size: int
    read: Callable[[], bytes]
    to_file: Callable[[], HashedFile]


class BundleFolder(UntrustedFolder):
    """A bundle's folder, whose artifacts are checked against its manifest.

    An artifact in parts is joined under `work`, which is by default the system's temporary folder.
    """

    def __init__(self, path: Path, work: Path | None = None) -> None:
        super().__init__(path)
        self._work = work
        self._answers: BinaryIO | None = None
        self._scratch: Path | None = None
        self._bytes_left_to_copy = 0
        self._counted_parts: set[str] = set()
        with ExitStack() as opened:
            self.listing = ManifestIndex(self._file_within(MANIFEST_FILE, MAX_MANIFEST_BYTES))
            opened.callback(self.listing.close)
            self.manifest = self.listing.manifest
            if self.has(ANSWERS_FILE):
                answers = self._regular_file(ANSWERS_FILE)
                with open_input(answers) as lines:
                    self._index_answers(lines)
                self._answers = opened.enter_context(answers.open("rb", buffering=0))  # Each read is of one line.
            self._resources = opened.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _index_answers(self, answers: BinaryIO) -> None:
        """Hashes each line of `answers.jsonl`, and checks that it is an artifact that the manifest marks present."""
        whole = Extent(0, os.fstat(answers.fileno()).st_size)
        self._bytes_left_to_copy = MAX_COPIES_OF_ANSWERS * whole.size
        for number, (digest, line) in enumerate(answer_lines(answers, whole), 1):
            if self.listing.place_answer(digest, line):
                continue
            name = f"{ANSWERS_FILE}, line {number},"
            listed = self.listing.find(digest)
            if listed is None:
                answers.seek(max(line.offset + line.size - 1, 0))
                hint = "; its line endings were changed to CRLF" if answers.read(2) == b"\r\n" else ""
                raise RefusedError("artifact_altered", f"{name} does not have a digest that was signed{hint}")
            fault = "repeats an earlier line" if listed.line else f"is there, but is marked {listed.presence}"
            raise RefusedError("manifest_mismatch", f"{name} {fault}")

    def context(self) -> Iterator[bytes]:
        """Returns the lines of `context.jsonl`, which a bundle need not have."""
        return self.lines(CONTEXT_FILE) if self.has(CONTEXT_FILE) else iter(())

    def record_files(self) -> Iterator[tuple[str, Path]]:
        """Lists the files to upload when the bundle is published: every file that the verifier reads."""
        self._check_no_file_was_added()
        names = [MANIFEST_FILE, WORKFLOW_FILE, EVENTS_FILE]
        names += filter(self.has, (CONTEXT_FILE, CHECKPOINT_FILE, ANSWERS_FILE))
        for folder in (POLICIES_FOLDER, PROOFS_FOLDER):
            names += filter(is_bundle_file, (f"{folder}/{path.name}" for path in self._path.glob(f"{folder}/*")))
        for name in (*names, *map(self._file_name, self.listing.present_as_files())):
            yield name, self._regular_file(name)

    def artifacts(self, digests: Sequence[str]) -> Iterator[ArtifactFile | None]:
        """Yields these artifacts, checking each digest in turn. It yields None for one that is omitted or erased."""
        listed = self.listing.mark_named(digests)
        return (self._artifact(digest, listed.get(digest)) for digest in digests)

    def _artifact(self, digest: str, listed: Listed | None) -> ArtifactFile | None:
        if listed is None:
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} does not list {digest}")
        if listed.presence != "present":
            return None
        if listed.line is None:
            file = self._checked_file(digest)
            return ArtifactFile(file.name, digest, file.size, file.path.read_bytes, lambda: file)
        name = f"{digest} in {ANSWERS_FILE}"
        line = listed.line
        return ArtifactFile(
            name,
            digest,
            line.size,
            lambda: b"".join(self._from_answers(line)),
            lambda: self._write_out(name, digest, self._from_answers(line)),
        )

    def _from_answers(self, extent: Extent) -> Iterator[bytes]:
        assert self._answers
        return read_extent(self._answers, extent)

    def _file_name(self, digest: str) -> str:
        """Returns the name of the file that has an artifact, whole or in parts."""
        for folder in (ARTIFACTS_FOLDER, PARTS_FOLDER):
            if os.path.lexists(self._path / archive_name(folder, digest)):
                return archive_name(folder, digest)
        elsewhere = f", and no line of {ANSWERS_FILE} has that digest" if self.manifest.format > 1 else ""
        raise RefusedError("artifact_missing", f"{archive_name(ARTIFACTS_FOLDER, digest)} is missing{elsewhere}")

    def _checked_file(self, digest: str) -> HashedFile:
        """Returns an artifact that is not a line of `answers.jsonl`. One in parts is joined in a temporary file."""
        name = self._file_name(digest)
        if is_packed_file(name):
            return self._write_out(name, digest, self._joined_parts(name))
        return _hash_artifact(self._regular_file(name), name, digest)

    def _line_of(self, digest: str) -> Extent | None:
        listed = self.listing.find(digest)
        return listed.line if listed else None

    def _joined_parts(self, name: str) -> Iterator[bytes]:
        with open_input(self._regular_file(name)) as file:
            parts = partial(read_parts, file, Extent(0, os.fstat(file.fileno()).st_size), name, self._line_of)
            if sum(part.size for part in parts()) > MAX_FILE_BYTES:
                raise _altered_error(name)
            self._count_copies(name, sum(part.size for part in parts() if part.is_in_answers))
            yield from join_parts(parts(), file, self._answers or file, name)  # With no answers, no part is in them.

    def _count_copies(self, name: str, size: int) -> None:
        """Counts the bytes that a file of parts takes from the answers, and raises if the bundle's take too many."""
        if name in self._counted_parts:
            return
        if size > self._bytes_left_to_copy:
            limit = f"{MAX_COPIES_OF_ANSWERS} times the size of {ANSWERS_FILE}"
            raise RefusedError("artifact_altered", f"with {name}, the bundle's parts copy more than {limit}")
        self._bytes_left_to_copy -= size
        self._counted_parts.add(name)

    def _write_out(self, name: str, digest: str, blocks: Iterator[bytes]) -> HashedFile:
        """Writes an artifact to a file that lasts until the folder is closed, and checks its digest."""
        if self._scratch is None:
            scratch = tempfile.TemporaryDirectory(prefix="evalledger-", dir=self._work)
            self._scratch = Path(self._resources.enter_context(scratch))
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            file.writelines(blocks)
        path = Path(file.name).replace(self._scratch / digest.removeprefix("sha256:"))
        return _hash_artifact(path, name, digest)

    def refuse_credentials_in_parts(self) -> None:
        """Raises if an artifact that is in parts holds a credential once they are joined."""
        for name in self._names_in(PARTS_FOLDER):
            if finding := credential_in(self._checked_file(f"sha256:{name}")):
                raise credential_error(finding, BUNDLE_REMEDY)

    def content(self, digest: str) -> bytes | None:
        """Returns an artifact's bytes, or None unless the manifest marks it present. It hashes the bytes it returns."""
        listed = self.listing.find(digest)
        artifact = self._artifact(digest, listed) if listed else None
        if artifact is None:
            return None
        data = artifact.read()
        if digest_of(data) != digest:
            raise _altered_error(artifact.name)
        return data

    def by_digest(self, name: str, digest: str) -> bytes:
        """Returns the bytes of a file that must have this digest."""
        data = self.document(name)
        if digest_of(data) != digest:
            raise _altered_error(name)
        return data

    def check_nothing_was_added(self) -> None:
        """Checks that every artifact in the manifest or the folder was named by an event. Call it last."""
        if unnamed := self.listing.first_unnamed():
            raise RefusedError("manifest_mismatch", f"{MANIFEST_FILE} lists {unnamed}, which no event names")
        self._check_no_file_was_added()

    def _names_in(self, folder: str) -> Iterator[str]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._path / folder) as entries:
            yield from (entry.name for entry in entries if not entry.name.startswith("."))

    def _check_no_file_was_added(self) -> None:
        """Checks that each file among the artifacts is marked present, and is the only copy, which is the one read."""
        for folder in (ARTIFACTS_FOLDER, PARTS_FOLDER):
            for hex_digest in self._names_in(folder):
                name = f"{folder}/{hex_digest}"
                listed = self.listing.find(f"sha256:{hex_digest}")
                if listed is None:
                    raise stray_artifact_error(name)
                if listed.presence != "present":
                    raise RefusedError("manifest_mismatch", f"{name} is there, but is marked {listed.presence}")
                if listed.line or (folder == PARTS_FOLDER and self.has(f"{ARTIFACTS_FOLDER}/{hex_digest}")):
                    raise RefusedError("manifest_mismatch", f"{name} is a second copy of an artifact")


def _hash_artifact(path: Path, name: str, digest: str) -> HashedFile:
    """Returns a file that must have this digest."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _altered_error(name)
    file = hash_file(path, name, MAX_FILE_BYTES)
    if file.digest != digest:
        raise _altered_error(name)
    return file
