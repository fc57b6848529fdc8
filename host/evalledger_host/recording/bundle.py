"""Writes a bundle: a run's record as a folder or a ZIP file. Its files appear only once they are all durable."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from evalledger_host.files import blocks_of
from evalledger_host.recording.bundle_artifacts import ArtifactWriter
from evalledger_host.recording.bundle_zip import ZIP_SUFFIX, is_zipped_bundle, write_zip
from evalledger_host.scratch import lock_folder
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_schemas import durable
from evalledger_schemas.bundle import (
    BUNDLE_FORMAT,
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
    """Says whether a folder, or a file that is named as a ZIP file, has the files that every bundle has.

    A bundle's folders may be empty, and then neither a ZIP file nor git keeps them.
    """
    if path.is_dir():
        return all((path / name).exists() for name in (EVENTS_FILE, MANIFEST_FILE, WORKFLOW_FILE))
    return path.suffix.lower() == ZIP_SUFFIX and path.is_file() and is_zipped_bundle(path)


def write_manifest(folder: Path, manifest: Manifest, artifacts: Iterable[tuple[str, Presence]]) -> None:
    """Writes a manifest with these artifacts in place of its own. They go one to a line, and are never held."""
    fields = manifest.model_dump_json(indent=1, exclude={"artifacts"}).removesuffix("\n}")
    with (folder / MANIFEST_FILE).open("w", encoding="utf-8") as file:
        file.write(fields + ',\n "artifacts": {')
        separator = ""
        for name, presence in artifacts:
            file.write(f'{separator}\n  "{name}": "{presence}"')
            separator = ","
        file.write("\n }\n}\n")


class BundleWriter:
    """Takes a run's events and content as a ledger would, and writes them to a folder. Checking is left to `verify`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._artifacts = ArtifactWriter(folder)
        self._last_line = b""

    def close(self) -> None:
        self._artifacts.close()

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        for document in documents:
            name = digest(document)
            if owner == definition_owner(name):
                (self.folder / WORKFLOW_FILE).write_bytes(document)
            else:
                self._artifacts.put(name, [document])
        self._artifacts.flush()

    def put_file(self, owner: str, digest: str, source: BinaryIO) -> None:
        self._artifacts.put_file(digest, blocks_of(source))

    def append(self, lines: Sequence[bytes]) -> None:
        with (self.folder / EVENTS_FILE).open("ab") as file:
            for line in lines:
                file.write(line + b"\n")
                self._last_line = line

    def add_context(self, events: Iterable[Event]) -> None:
        """Adds the events of another stream that the run's decision read."""
        with (self.folder / CONTEXT_FILE).open("ab") as file:
            file.writelines(event.line + b"\n" for event in events)

    def finish(self) -> None:
        """Writes the manifest, once the run is sealed."""
        self._artifacts.finish()
        last = read_admitted(self._last_line).header
        assert last.run
        assert last.workflow
        manifest = Manifest(
            format=BUNDLE_FORMAT, team=last.team, run=last.run, workflow=last.workflow, governed_gates=[], artifacts={}
        )
        write_manifest(self.folder, manifest, ((name, "present") for name in self._artifacts.digests()))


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
            durable.make_folder(target)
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
            durable.sync_tree(draft)
            for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST_FILE):
                if path.name == MANIFEST_FILE:
                    durable.sync(target)  # The manifest must not outlast a power cut that the other names do not.
                path.rename(target / path.name)
            draft.rmdir()
            durable.sync(target)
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
    with bundle_draft(target) as draft, closing(BundleWriter(draft)) as writer:
        yield writer
        writer.finish()
