"""Writes a bundle as one ZIP file, and finds a bundle among the members of one."""

import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from evalledger_host.scratch import lock_folder
from evalledger_schemas import durable
from evalledger_schemas.bundle import EVENTS_FILE, MANIFEST_FILE, WORKFLOW_FILE
from evalledger_schemas.errors import BadInputError

ZIP_SUFFIX = ".zip"


def bundle_prefixes(names: Iterable[str]) -> set[str]:
    """Returns each folder among these member names that has a bundle's events: `` for the top, or such as `main/`."""
    return {name.removesuffix(EVENTS_FILE) for name in names if name.rpartition("/")[2] == EVENTS_FILE}


def is_zipped_bundle(path: Path) -> bool:
    """Says whether a file is a ZIP archive with the files that every bundle has."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False
    return any({prefix + MANIFEST_FILE, prefix + WORKFLOW_FILE} <= names for prefix in bundle_prefixes(names))


def _pack(folder: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for parent, _, names in os.walk(folder):
            for name in sorted(names):
                archive.write(Path(parent, name), Path(parent, name).relative_to(folder))
    durable.sync(path)


@contextmanager
def write_zip(target: Path) -> Iterator[Path]:
    """Yields a draft folder, whose files become the ZIP file `target` if the block succeeds and leaves any.

    An unusable target is refused at once, before any work is spent, and nothing is overwritten. The draft is beside the
    target, under a name that no suite packs. A draft that a killed command left is replaced.
    """
    taken = BadInputError("already_exists", f"{target} exists; remove it or choose another --out")
    work = target.with_name(f".evalledger-{target.name}")
    draft = work / "files"
    packed = work / "packed"
    with ExitStack() as held:
        try:
            if os.path.lexists(target):
                raise taken
            durable.make_folder(work)
            held.enter_context(lock_folder(work, wait=False))
            held.callback(shutil.rmtree, work, ignore_errors=True)
            shutil.rmtree(draft, ignore_errors=True)
            packed.unlink(missing_ok=True)
            draft.mkdir()
        except BlockingIOError:
            raise BadInputError(
                "already_exists", f"another command is writing {target}; choose another --out"
            ) from None
        except OSError as error:
            raise BadInputError("unwritable_file", f"cannot write {target}: {error.strerror}") from None
        yield draft
        if any(draft.iterdir()):
            _pack(draft, packed)
            try:
                os.link(packed, target)
            except FileExistsError:
                raise taken from None
            durable.sync_name(target)
