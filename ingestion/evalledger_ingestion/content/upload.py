"""Reads an uploaded archive, which is checked whole before any of it is stored.

No member's name is ever used as a path.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

from evalledger_ingestion.content.cipher import SEGMENT_BYTES
from evalledger_ingestion.content.store import INLINE_BYTES, ContentStore
from evalledger_kernel.archive import archive_name, read_archive
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_schemas.errors import BadInputError, RefusedError

MAX_MEMBERS = 1_100_000

_NAMED_BY_DIGEST = re.compile(r"(.+)/([0-9a-f]{64})")
_PUT_BYTES = 2 << 20
_ROW_OVERHEAD_BYTES = 256
_LOOKUPS_AT_ONCE = 10_000


class _Extent(NamedTuple):
    """Where a member's bytes are in the archive."""

    offset: int
    size: int


class UploadedArchive:
    """Gives access to the members of an archive in a seekable file."""

    def __init__(self, file: BinaryIO) -> None:
        """Indexes the members, and checks that each one that is named by a digest has that digest."""
        self._file = file
        self._members: dict[str, _Extent] = {}
        file.seek(0)
        for member in read_archive(file.read):
            if member.name in self._members:
                raise RefusedError("malformed", f"the archive has {member.name} twice")
            if len(self._members) == MAX_MEMBERS:
                raise BadInputError("too_large", f"an archive may have {MAX_MEMBERS:,} files")
            self._members[member.name] = _Extent(file.tell(), member.size)
            if named := _NAMED_BY_DIGEST.fullmatch(member.name):
                hasher = hashlib.sha256()
                for block in member.blocks:
                    hasher.update(block)
                if hasher.hexdigest() != named[2]:
                    raise RefusedError("artifact_altered", f"{member.name} does not have the digest in its name")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def _extent(self, name: str) -> _Extent:
        if name not in self._members:
            raise RefusedError("artifact_missing", f"the archive has no {name}")
        return self._members[name]

    def _blocks(self, name: str) -> Iterator[bytes]:
        offset, size = self._extent(name)
        for start in range(0, size, SEGMENT_BYTES):
            self._file.seek(offset + start)
            yield self._file.read(min(SEGMENT_BYTES, size - start))

    def document(self, name: str, limit: int) -> bytes:
        """Returns a member's bytes, and refuses one of more than `limit`."""
        if self._extent(name).size > limit:
            raise BadInputError("too_large", f"{name} is past the limit of {limit:,} bytes")
        return b"".join(self._blocks(name))

    def lines(self, name: str) -> Iterator[bytes]:
        """Yields a member's lines without their newlines. One that is too long for an event comes in pieces."""
        offset, left = self._extent(name)
        while left:
            self._file.seek(offset)
            line = self._file.readline(min(left, MAX_LINE_BYTES + 1))
            offset += len(line)
            left -= len(line)
            yield line.removesuffix(b"\n")

    def objects(self, folder: str) -> dict[str, int]:
        """Returns the digests and sizes of the folder's members, in the archive's order."""
        found = ((_NAMED_BY_DIGEST.fullmatch(name), extent) for name, extent in self._members.items())
        return {f"sha256:{named[2]}": extent.size for named, extent in found if named and named[1] == folder}

    def _new_bytes(self, content: ContentStore, team: str, owner: str, folder: str, digests: Collection[str]) -> int:
        """Returns the size of those members that the store lacks, or 0 if there is no quota to check it against."""
        if content.quota.limit is None:
            return 0
        total = 0
        remaining = iter(digests)
        while part := list(islice(remaining, _LOOKUPS_AT_ONCE)):
            stored = content.sizes(team, owner, part)
            total += sum(self._extent(archive_name(folder, digest)).size for digest in part if digest not in stored)
        return total

    def store(self, content: ContentStore, team: str, owner: str, folder: str, digests: Collection[str]) -> None:
        """Stores those members of the folder, or none of them if the team has no room for all that are new."""
        content.require_room(team, owner, self._new_bytes(content, team, owner, folder, digests))
        small: list[bytes] = []
        held = 0
        for digest in digests:
            name = archive_name(folder, digest)
            size = self._extent(name).size
            if size > INLINE_BYTES:
                content.put_segments(team, owner, digest, size, self._blocks(name))
                continue
            small.append(self.document(name, size))
            held += size + _ROW_OVERHEAD_BYTES
            if held >= _PUT_BYTES:
                content.put(team, owner, small)
                small = []
                held = 0
        content.put(team, owner, small)
