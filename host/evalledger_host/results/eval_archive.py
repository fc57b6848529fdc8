"""The members of Inspect's `.eval` archive, inflated within stated limits.

`zipfile` finds the members but does not inflate them: before Python 3.14 it has no Zstandard, it stops at
the first of several frames, and it does not bound what one read may inflate to.
"""

import copy
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from evalledger_host.files import HashedFile
from evalledger_host.results.json_stream import MAX_VALUE_CHARS, JsonStream
from evalledger_host.results.native import malformed
from evalledger_kernel.errors import BadInputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MEMBER_BYTES = MAX_VALUE_CHARS
MAX_TOTAL_BYTES = 8 << 30

_ZSTANDARD = 93


def is_archive(file: HashedFile) -> bool:
    with file.path.open("rb") as raw:
        return raw.read(2) == b"PK"


class EvalArchive:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        self._name = name
        # Inspect supersedes a member by writing it again, so the last of a name counts.
        self.members = {member.filename: member for member in archive.infolist()}
        if sum(max(member.file_size, member.compress_size) for member in self.members.values()) > MAX_TOTAL_BYTES:
            raise BadInputError("too_large", f"{name} inflates past the limit of {MAX_TOTAL_BYTES:,} bytes")

    def where(self, member: str) -> str:
        return f"{self._name}, member {member}"

    def read(self, name: str) -> Any:
        member, where = self.members[name], self.where(name)
        if max(member.file_size, member.compress_size) > MAX_MEMBER_BYTES:
            raise BadInputError("too_large", f"{where} inflates past the limit of {MAX_MEMBER_BYTES:,} bytes")
        try:
            with self._open_raw(member) as raw:
                data = _inflate(raw, member.compress_type, member.file_size + 1)
        except (
            zipfile.BadZipFile,
            zlib.error,
            zstd.ZstdError,
            EOFError,
            RuntimeError,
            ValueError,
            OSError,
        ) as error:
            raise malformed(where, f"the archive is damaged ({error})") from None
        if len(data) > member.file_size:
            raise BadInputError("too_large", f"{where} inflates past the size that the archive states")
        if len(data) < member.file_size or zlib.crc32(data) != member.CRC:
            raise malformed(where, "the archive is damaged (wrong size or checksum)")
        stream = JsonStream(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), where)
        value = stream.value()
        stream.end()
        return value

    def _open_raw(self, member: zipfile.ZipInfo) -> IO[bytes]:
        stored = copy.copy(member)
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
        del stored.CRC
        return self._archive.open(stored)


def _inflate(raw: IO[bytes], method: int, limit: int) -> bytes:
    if method == _ZSTANDARD:
        return zstd.ZstdFile(raw).read(limit)
    if method == zipfile.ZIP_DEFLATED:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(raw.read(), limit)
    if method == zipfile.ZIP_STORED:
        return raw.read(limit)
    raise ValueError(f"Inspect does not use compression method {method}")


@contextmanager
def open_archive(file: HashedFile) -> Iterator[EvalArchive]:
    try:
        archive = zipfile.ZipFile(file.path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise BadInputError(
            "truncated_result",
            f"{file.name}: the ZIP archive is cut off or damaged ({error}); get the whole file",
        ) from None
    with archive:
        yield EvalArchive(archive, file.name)
