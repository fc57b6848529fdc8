"""Writes and reads many files as one stream, which is an uncompressed tar of plain files with short names.

`tarfile`'s own reader holds an extended header of any size in memory, and takes a cut archive for a whole one.
Only its header decoder is used here. Its encoder takes longer than all the rest of sending a small answer.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from tarfile import BLOCKSIZE, XGLTYPE, XHDTYPE, HeaderError, TarInfo
from typing import NamedTuple

from evalledger_schemas.errors import RefusedError

MEDIA_TYPE = "application/x-tar"

_READ_BYTES = 1 << 20
_MAX_NAME_BYTES = 100
_MAX_MEMBER_BYTES = 8**11 - 1
# A ustar header: the name, mode, owner, group, size, time, checksum, type, link and the format's mark.
_HEADER = struct.Struct("100s 8s 8s 8s 12s 12s 8s c 100x 8s 247x")
_CHECKSUM = slice(148, 156)


class ArchiveMember(NamedTuple):
    """One file of an archive."""

    name: str
    size: int
    blocks: Iterable[bytes]

    @classmethod
    def of(cls, name: str, data: bytes) -> "ArchiveMember":
        return cls(name, len(data), [data])


def archive_name(folder: str, digest: str) -> str:
    """Returns the name that content with this digest has in a folder of an archive."""
    return f"{folder}/{digest.removeprefix('sha256:')}"


def _header(member: ArchiveMember) -> bytearray:
    """Returns the header of a plain file that anyone may read, with no owner or time."""
    name = member.name.encode()
    if len(name) > _MAX_NAME_BYTES or member.size > _MAX_MEMBER_BYTES:
        raise ValueError(f"{member.name} does not fit a tar header")
    ownership = b"0000644", b"0000000", b"0000000"
    header = bytearray(
        _HEADER.pack(name, *ownership, b"%011o" % member.size, b"0" * 11, b" " * 8, b"0", b"ustar\x0000")
    )
    header[_CHECKSUM] = b"%06o\0 " % sum(header)
    return header


def write_archive(members: Iterable[ArchiveMember]) -> Iterator[bytes]:
    """Yields an archive of these files, in blocks of about a mebibyte."""
    pending = bytearray()
    for member in members:
        pending += _header(member)
        for block in member.blocks:
            pending += block
            if len(pending) >= _READ_BYTES:
                yield bytes(pending)
                pending.clear()
        pending += bytes(-member.size % BLOCKSIZE)
    yield bytes(pending) + bytes(2 * BLOCKSIZE)


def _exactly(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    while size:
        block = read(min(size, _READ_BYTES))
        if not block:
            raise RefusedError("malformed", "the archive is cut short, or is not an uncompressed tar")
        size -= len(block)
        yield block


def read_archive(read: Callable[[int], bytes]) -> Iterator[ArchiveMember]:
    """Yields the files of an archive, skipping folders and extended headers.

    A file's blocks can be read only until the next file is taken.
    """
    while True:
        block = b"".join(_exactly(read, BLOCKSIZE))
        if not any(block):  # A block of zeros ends the archive.
            return
        try:
            header = TarInfo.frombuf(block, "utf-8", "replace")
        except HeaderError:
            raise RefusedError("malformed", "the body is not an uncompressed tar archive") from None
        if header.size < 0 or not (header.isreg() or header.isdir() or header.type in (XHDTYPE, XGLTYPE)):
            raise RefusedError("malformed", f"{header.name} is not a plain file with a name of at most 100 bytes")
        blocks = _exactly(read, header.size)
        if header.isreg():
            yield ArchiveMember(header.name.removeprefix("./"), header.size, blocks)
        for _ in blocks:
            pass
        b"".join(_exactly(read, -header.size % BLOCKSIZE))
