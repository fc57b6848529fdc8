"""Writes a bundle: a run's record as a folder or a ZIP file. Its files appear only once they are all written."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from evalledger_host.files import blocks_of
from evalledger_host.recording.bundle_zip import ZIP_SUFFIX, is_zipped_bundle, write_zip
from evalledger_host.scratch import lock_folder
from evalledger_kernel.archive import archive_name
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    WORKFLOW_FILE,
    Manifest,
    Presence,
)
from evalledger_schemas.errors import BadInputError

# A folder of this name is left out when a suite is packed.
_DRAFT = ".evalledger-draft"


def is_bundle(path: Path) -> bool:
    """Says whether a folder, or a file that is named as a ZIP file, has the files that every bundle has."""
    if path.is_dir():
        return all((path / name).exists() for name in (EVENTS_FILE, MANIFEST_FILE, WORKFLOW_FILE, ARTIFACTS_FOLDER))
    return path.suffix.lower() == ZIP_SUFFIX and path.is_file() and is_zipped_bundle(path)


def artifact_path(bundle: Path, name: str) -> Path:
    """Returns where a bundle keeps the content whose digest is `name`."""
    return bundle / archive_name(ARTIFACTS_FOLDER, name)


class BundleWriter:
    """Takes a run's events and content as a ledger would, and writes them to a folder. Checking is left to `verify`."""

    def __init__(self, folder: Path) -> None:
        (folder / ARTIFACTS_FOLDER).mkdir(parents=True)
        self.folder = folder
        self._artifacts: dict[str, Presence] = {}
        self._last_line = b""

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        for document in documents:
            name = digest(document)
            if owner == definition_owner(name):
                (self.folder / WORKFLOW_FILE).write_bytes(document)
            else:
                self.put_blocks(name, [document])

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        self.put_blocks(digest, blocks_of(source))

    def put_blocks(self, name: str, blocks: Iterable[bytes]) -> None:
        with artifact_path(self.folder, name).open("wb") as file:
            file.writelines(blocks)
        self._artifacts[name] = "present"

    def append(self, lines: Sequence[bytes]) -> None:
        with (self.folder / EVENTS_FILE).open("ab") as file:
            for line in lines:
                file.write(line + b"\n")
                self._last_line = line

    def add_context(self, events: Iterable[Event]) -> None:
        """Adds the events of another stream that the run's decision read."""
        with (self.folder / CONTEXT_FILE).open("ab") as file:
            file.writelines(event.line + b"\n" for event in events)

    def write_manifest(self) -> None:
        last = read_admitted(self._last_line).header
        assert last.run
        assert last.workflow
        manifest = Manifest(
            format=1, team=last.team, run=last.run, workflow=last.workflow, governed_gates=[], artifacts=self._artifacts
        )
        (self.folder / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")


@contextmanager
def write_folder(target: Path) -> Iterator[Path]:
    """Yields a draft folder, whose files are moved into `target` if the block succeeds.

    An unusable target is refused at once, before any work is spent, and nothing is overwritten. The draft is inside the
    target, which may be a mounted volume. A draft that a killed command left is replaced.
    """
    taken = BadInputError("already_exists", f"{target} exists and is not empty; remove it or choose another --out")
    draft = target / _DRAFT
    is_new = not target.exists()
    with ExitStack() as held:
        try:
            target.mkdir(parents=True, exist_ok=True)
            held.enter_context(lock_folder(target, wait=False))
            if set(target.iterdir()) - {draft}:
                raise taken
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
        except (BlockingIOError, FileExistsError):
            raise taken from None
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise BadInputError("unwritable_folder", f"cannot write {target}: {error.strerror}") from None
        try:
            yield draft
            for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST_FILE):
                path.rename(target / path.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            if is_new and not any(target.iterdir()):
                target.rmdir()


def bundle_draft(target: Path) -> AbstractContextManager[Path]:
    """Yields a draft folder for a bundle's files. They become one file if the name of `target` ends in `.zip`."""
    return write_zip(target) if target.suffix.lower() == ZIP_SUFFIX else write_folder(target)


@contextmanager
def write_bundle(target: Path) -> Iterator[BundleWriter]:
    """Yields a writer, and finishes the bundle at `target` with its manifest if the block succeeds."""
    with bundle_draft(target) as draft:
        writer = BundleWriter(draft)
        yield writer
        writer.write_manifest()
