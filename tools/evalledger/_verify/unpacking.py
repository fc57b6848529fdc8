"""Gives a bundle as a folder, whether it is one or a ZIP file. A ZIP file is untrusted input, unpacked within limits.

The bundle may be at the top of the archive or in one folder of it. The archive may also hold nothing but the bundle's
own ZIP file, which is how a CI system hands out an artifact.
"""

import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evalledger._verify.folder import is_bundle_file
from evalledger_host.files import open_input
from evalledger_host.recording.bundle_zip import ZIP_SUFFIX, bundle_prefixes
from evalledger_schemas.bundle import EVENTS_FILE, MANIFEST_FILE
from evalledger_schemas.errors import BadInputError, VerificationError

MAX_UNPACKED_BYTES = 8 << 30
MAX_MEMBERS = 1_000_000

_ZIP_OPENING = b"PK"
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)


def _not_a_bundle(path: Path, cause: str) -> BadInputError:
    remedy = f"give the {ZIP_SUFFIX} file that --out wrote, or the folder that holds {EVENTS_FILE}"
    return BadInputError("not_a_bundle", f"{path} is not a bundle: {cause}; {remedy}")


def _is_desktop_file(name: str) -> bool:
    """Says whether a file manager added this member when it zipped a folder. It is not unpacked."""
    base = name.rpartition("/")[2]
    return base == ".DS_Store" or (name.startswith("__MACOSX/") and base.startswith("._"))


def _files_of(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """Returns the archive's files by name, once they are known to be plain, distinct and within the limits."""
    members = archive.infolist()
    if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise BadInputError(
            "too_large",
            f"{path} holds more than {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES:,} bytes; "
            "if you trust it, unpack it and give the folder",
        )
    files: dict[str, zipfile.ZipInfo] = {}
    for member in members:
        name = member.filename.replace("\\", "/").removeprefix("./")  # Windows PowerShell writes backslashes.
        if name.startswith("/") or ".." in name.split("/"):
            raise VerificationError("malformed", f"{path}: its member {name!r} leads out of the archive")
        if not name or name.endswith("/") or _is_desktop_file(name):
            continue
        if name in files:
            raise VerificationError("malformed", f"{path} has two members named {name!r}")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise VerificationError("malformed", f"{path}: its member {name!r} is a link, and not a plain file")
        # `zipfile` inflates the other methods in one piece, however large.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise _not_a_bundle(path, f"its member {name!r} is encrypted, or compressed with other than Deflate")
        files[name] = member
    return files


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, target: Path) -> None:
    """Writes a member to a new file. `zipfile` reads no more than its stated size, and checks its checksum."""
    if member.header_offset < 0:
        raise zipfile.BadZipFile("a part of it is missing")
    with archive.open(member) as source, target.open("xb") as file:
        shutil.copyfileobj(source, file)


def _unpack(source: Path, path: Path, scratch: Path) -> Path:
    """Unpacks the ZIP file `source` under `scratch`, and returns the bundle's folder. Messages call it `path`."""
    with open_input(source) as file, zipfile.ZipFile(file) as archive:
        files = _files_of(archive, path)
        prefixes = bundle_prefixes(files)
        inner = [name for name in files if name.lower().endswith(ZIP_SUFFIX)]
        if source == path and inner and not prefixes:
            if len(files) > 1:
                raise _not_a_bundle(path, f"it holds {inner[0]!r} among other files, so unpack it first")
            _extract(archive, files[inner[0]], scratch / "inner")
            return _unpack(scratch / "inner", path, scratch)
        if len(prefixes) != 1:
            raise _not_a_bundle(path, f"it holds {len(prefixes) or 'no'} files named {EVENTS_FILE}")
        prefix = prefixes.pop()
        for name in files:
            if not (name.startswith(prefix) and is_bundle_file(name.removeprefix(prefix))):
                raise VerificationError("manifest_mismatch", f"{path} holds {name!r}, which is no part of a bundle")
        folder = scratch / "bundle"
        for parent in {name.removeprefix(prefix).rpartition("/")[0] for name in files}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for name, member in files.items():
            _extract(archive, member, folder / name.removeprefix(prefix))
        return folder


@contextmanager
def bundle_folder(path: Path) -> Iterator[Path]:
    """Yields the folder with a bundle's files: `path` itself or, for a ZIP file, a temporary one.

    A wrong path raises `not_a_bundle`, which is a usage error. A bundle that lacks a file fails later.
    """
    if (path / EVENTS_FILE).exists() or (path / MANIFEST_FILE).exists():
        yield path
        return
    if not path.is_file():
        raise _not_a_bundle(path, f"it has no {EVENTS_FILE}" if path.exists() else "there is no such file or folder")
    with open_input(path) as file:
        opening = file.read(len(_ZIP_OPENING))
    if opening != _ZIP_OPENING:
        raise _not_a_bundle(path, "it is not a ZIP file" if opening else "it is empty")
    with tempfile.TemporaryDirectory(prefix="evalledger-bundle-") as scratch:
        try:
            folder = _unpack(path, path, Path(scratch))
        except _DAMAGE_ERRORS as error:
            raise VerificationError("malformed", f"{path} is cut off or damaged ({error}); get it again") from None
        yield folder
