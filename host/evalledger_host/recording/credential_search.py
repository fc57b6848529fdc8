"""Searches files for credentials before they are stored, and makes masked copies. Memory does not grow with a file."""

import codecs
import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from evalledger_host.files import HashedFile, blocks_of, hash_file, spool_to_file
from evalledger_host.results.common.zip_archive import inflate_member, open_zip
from evalledger_kernel.archive import read_archive
from evalledger_kernel.credentials import MASK, find_credentials, mask_credentials, refuse_secrets
from evalledger_schemas.api import MAX_WORKFLOW_BYTES
from evalledger_schemas.bundle import WORKFLOW_FILE
from evalledger_schemas.errors import BadInputError

# A block's end is searched again with the next block, so that no credential is cut in two. What precedes it is kept
# too, because a name or a URL before a value is what shows it to be one.
_OVERLAP_BYTES = 32 << 10
_CONTEXT_BYTES = 1 << 10
_IN_MEMORY_BYTES = 1 << 20

REDACT_REMEDY = "remove it, or have a masked copy stored with --redact (in the SDK, redact=True)"
BUNDLE_REMEDY = "a signed bundle cannot be masked, so run it again, or import its results with --redact"


class CredentialLocation(NamedTuple):
    """Where a credential is, without its value."""

    kind: str
    line: int
    member: str | None = None

    def describe(self, name: str) -> str:
        place = f"{name}, member {self.member}" if self.member else name
        return mask_credentials(f"{place}, line {self.line}, holds what looks like {self.kind}")


def _pieces(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, str | None]]:
    """Yields each piece of text between credentials, with the kind of the credential that follows it, if any."""
    held = b""
    done = 0
    source = iter(blocks)
    block = next(source, None)
    while block is not None:
        held += block
        block = next(source, None)
        settled = len(held) if block is None else len(held) - _OVERLAP_BYTES
        for found in find_credentials(held):
            if done <= found.start < settled:
                yield held[done : found.start], found.kind
                done = found.end
        if done < settled:
            yield held[done:settled], None
            done = settled
        dropped = max(0, done - _CONTEXT_BYTES)
        held = held[dropped:]
        done -= dropped


def _first_credential(blocks: Iterable[bytes]) -> CredentialLocation | None:
    line = 1
    for text, kind in _pieces(blocks):
        line += text.count(b"\n")
        if kind:
            return CredentialLocation(kind, line)
    return None


def _write_masked(blocks: Iterable[bytes], target: IO[bytes]) -> None:
    for text, kind in _pieces(blocks):
        target.write(text + MASK.encode() if kind else text)


def _first_bytes(file: IO[bytes]) -> bytes:
    file.seek(0)
    first_bytes = file.read(4)
    file.seek(0)
    return first_bytes


def _is_zip(file: IO[bytes]) -> bool:
    return _first_bytes(file) == b"PK\x03\x04"


def _as_utf8(file: IO[bytes]) -> Iterator[bytes] | None:
    """Returns the text of a file in UTF-16 or UTF-32, and None for any other."""
    encoding = json.detect_encoding(_first_bytes(file))
    if encoding.startswith("utf-8"):
        return None
    return (text.encode() for text in codecs.iterdecode(blocks_of(file), encoding, "replace"))


def find_credential_in_text(file: IO[bytes]) -> CredentialLocation | None:
    """Returns the first credential in a file's own bytes, or in the UTF-16 or UTF-32 text that they spell."""
    file.seek(0)
    if location := _first_credential(blocks_of(file)):
        return location
    try:
        return _first_credential(_as_utf8(file) or ())
    except UnicodeError:  # Bytes that only begin as such text does.
        return None


def find_credential(file: IO[bytes], name: str) -> CredentialLocation | None:
    """Returns the first credential in a file, or in any member of a ZIP archive. Raises if one cannot be read."""
    if _is_zip(file):
        with open_zip(file, name) as archive:
            for member in archive.infolist():
                if location := _first_credential(inflate_member(archive, member, name)):
                    return location._replace(member=member.filename)
    return find_credential_in_text(file)


def _write_masked_zip(source: IO[bytes], name: str, target: IO[bytes]) -> None:
    """Writes the same bytes for the same archive. Of the members with one name, only the last counts and is kept."""
    with open_zip(source, name) as archive, zipfile.ZipFile(target, "w") as written:
        for member_name, member in {mask_credentials(one.filename): one for one in archive.infolist()}.items():
            entry = zipfile.ZipInfo(member_name)
            entry.compress_type = zipfile.ZIP_DEFLATED
            with written.open(entry, "w", force_zip64=member.file_size > 1 << 30) as opened:
                _write_masked(inflate_member(archive, member, name), opened)


def masked_copy(file: HashedFile, path: Path) -> HashedFile:
    """Writes the file to `path` with each credential masked. Text in UTF-16 or UTF-32 becomes UTF-8."""
    with file.path.open("rb") as source, path.open("wb") as target:
        if _is_zip(source):
            _write_masked_zip(source, file.name, target)
        else:
            is_narrow = _first_credential(blocks_of(source)) is not None
            wide = _as_utf8(source)
            _write_masked(blocks_of(source) if is_narrow or wide is None else wide, target)
    return hash_file(path, file.name, path.stat().st_size)


def credential_in(file: HashedFile) -> str | None:
    """Returns a sentence that says where the file's first credential is, or None if it has none."""
    with file.path.open("rb") as source:
        location = find_credential(source, file.name)
    return location.describe(file.name) if location else None


def masking_notice(finding: str) -> str:
    return f"{finding}, so a masked copy is stored. A masked answer keeps its framework's grades, and gets no others."


def credential_error(finding: str, remedy: str) -> BadInputError:
    return BadInputError("credential_found", f"{finding}, so nothing was stored; {remedy}")


def _refuse_in_upload(archive: IO[bytes], remedy: str) -> None:
    """Raises if any file of a tar archive holds a credential. It leaves the archive at its start."""
    archive.seek(0)
    for member in read_archive(archive.read):
        is_small = member.size <= _IN_MEMORY_BYTES
        with io.BytesIO(b"".join(member.blocks)) if is_small else spool_to_file(member.blocks) as file:
            if location := find_credential(file, member.name):
                raise credential_error(location.describe(member.name), remedy)
            if member.name == WORKFLOW_FILE and member.size <= MAX_WORKFLOW_BYTES:
                file.seek(0)
                with suppress(ValueError, RecursionError):  # Whoever reads the workflow says what is wrong with it.
                    refuse_secrets(json.load(file), "the workflow")
    archive.seek(0)


def refuse_in_import(archive: IO[bytes]) -> None:
    """Raises if an uploaded archive of result files holds a credential."""
    _refuse_in_upload(archive, REDACT_REMEDY)


def refuse_in_bundle(archive: IO[bytes]) -> None:
    """Raises if an uploaded bundle holds a credential."""
    _refuse_in_upload(archive, BUNDLE_REMEDY)
