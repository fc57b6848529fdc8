"""Reads the members of a ZIP archive, such as Inspect's `.eval` log, within limits on their inflated size."""

import copy
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from evalledger_host.files import HashedFile
from evalledger_host.results.common.json_stream import MAX_VALUE_CHARS, JsonStream
from evalledger_host.results.common.native import malformed
from evalledger_kernel.credentials import mask_credentials
from evalledger_schemas.errors import BadInputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MEMBER_BYTES = MAX_VALUE_CHARS
MAX_TOTAL_BYTES = 8 << 30

_BLOCK_BYTES = 1 << 20
_ZSTANDARD = 93
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, zstd.ZstdError, EOFError, RuntimeError, ValueError, OSError)


def is_archive(file: HashedFile) -> bool:
    return file.starts_with(b"PK")


def _where(name: str, member: str) -> str:
    return mask_credentials(f"{name}, member {member}")


def _check_size(member: zipfile.ZipInfo, name: str) -> None:
    if max(member.file_size, member.compress_size) > MAX_MEMBER_BYTES:
        where = _where(name, member.filename)
        raise BadInputError("too_large", f"{where} inflates past the limit of {MAX_MEMBER_BYTES:,} bytes")


@contextmanager
def open_zip(file: IO[bytes], name: str) -> Iterator[zipfile.ZipFile]:
    """Opens an archive, and refuses one whose stated sizes are past the limits before anything is inflated."""
    try:
        archive = zipfile.ZipFile(file)
    except _DAMAGE_ERRORS as error:
        message = f"{name}: the ZIP archive is cut off or damaged ({error}); get the whole file"
        raise BadInputError("truncated_result", message) from None
    with archive:
        if sum(max(member.file_size, member.compress_size) for member in archive.infolist()) > MAX_TOTAL_BYTES:
            raise BadInputError("too_large", f"{name} inflates past the limit of {MAX_TOTAL_BYTES:,} bytes")
        for member in archive.infolist():
            if member.filename.startswith("samples/"):
                _check_size(member, name)
        yield archive


def inflate_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    """Yields a member's content in blocks, and checks its size and checksum.

    `zipfile` alone would stop silently at the stated size, and has no Zstandard.
    """
    where = _where(name, member.filename)
    method = member.compress_type
    bytes_left = member.file_size
    unchecked = copy.copy(member)
    if method == zipfile.ZIP_DEFLATED:
        unchecked.file_size += 1
    else:
        unchecked.compress_type, unchecked.file_size = zipfile.ZIP_STORED, member.compress_size
    del unchecked.CRC
    checksum = 0
    try:
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD):
            raise ValueError(f"Inspect does not use compression method {method}")
        with archive.open(unchecked) as opened:
            source = zstd.ZstdFile(opened) if method == _ZSTANDARD else opened
            while block := source.read(_BLOCK_BYTES):
                bytes_left -= len(block)
                checksum = zlib.crc32(block, checksum)
                if bytes_left < 0:
                    raise BadInputError("too_large", f"{where} inflates past the size that the archive states")
                yield block
    except _DAMAGE_ERRORS as error:
        raise malformed(where, f"the archive is damaged ({mask_credentials(str(error))})") from None
    if bytes_left or checksum != member.CRC:
        raise malformed(where, "the archive is damaged (wrong size or checksum)")


class JsonArchive:
    """A ZIP archive whose members are JSON documents."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        self._name = name
        # Inspect supersedes a member by writing it again, so the last of a name counts.
        self.members = {member.filename: member for member in archive.infolist()}

    def where(self, member: str) -> str:
        return _where(self._name, member)

    def read(self, name: str) -> Any:
        """Returns the JSON value of a member."""
        _check_size(self.members[name], self._name)
        data = io.BytesIO()
        data.writelines(inflate_member(self._archive, self.members[name], self._name))
        data.seek(0)
        stream = JsonStream(io.TextIOWrapper(data, "utf-8", newline=""), self.where(name))
        value = stream.value()
        stream.end()
        return value


@contextmanager
def open_archive(file: HashedFile) -> Iterator[JsonArchive]:
    with file.path.open("rb") as raw, open_zip(raw, file.name) as archive:
        yield JsonArchive(archive, file.name)
