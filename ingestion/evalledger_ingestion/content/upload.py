"""Reads an uploaded archive, which is checked whole before any of it is stored.

No member's name is ever used as a path.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import BinaryIO

from evalledger_ingestion.content.store import INLINE_BYTES, ContentStore
from evalledger_kernel.archive import archive_name, read_archive
from evalledger_kernel.bundle_files import Extent, Part, answer_lines, join_parts, read_extent, read_parts
from evalledger_kernel.events.envelope import MAX_LINE_BYTES
from evalledger_schemas.bundle import ANSWERS_FILE, ARTIFACTS_FOLDER, PARTS_FOLDER
from evalledger_schemas.errors import BadInputError, RefusedError

MAX_MEMBERS = 1_100_000

_NAMED_BY_DIGEST = re.compile(r"(.+)/([0-9a-f]{64})")
_PUT_BYTES = 2 << 20
_ROW_OVERHEAD_BYTES = 256
_LOOKUPS_AT_ONCE = 10_000


class UploadedArchive:
    """Gives access to the members of an archive in a seekable file."""

    def __init__(self, file: BinaryIO) -> None:
        """Indexes the members, and checks that each one that is named by a digest has that digest."""
        self._file = file
        self._members: dict[str, Extent] = {}
        # The members of `artifacts/sha256` that the archive has in parts, with the name of the member that has those.
        self._in_parts: dict[str, str] = {}
        file.seek(0)
        for member in read_archive(file.read):
            self._add(member.name, Extent(file.tell(), member.size))
            named = _NAMED_BY_DIGEST.fullmatch(member.name)
            if named and named[1] != PARTS_FOLDER:
                hasher = hashlib.sha256()
                for block in member.blocks:
                    hasher.update(block)
                if hasher.hexdigest() != named[2]:
                    raise RefusedError("artifact_altered", f"{member.name} does not have the digest in its name")

    def _add(self, name: str, extent: Extent) -> None:
        if name in self._members:
            raise RefusedError("malformed", f"the archive has {name} twice")
        if len(self._members) == MAX_MEMBERS:
            raise BadInputError("too_large", f"an archive may have {MAX_MEMBERS:,} files")
        self._members[name] = extent

    def index_packed_artifacts(self) -> None:
        """Makes each of a bundle's answers, and each artifact that it has in parts, a member of `artifacts/sha256`.

        Parts are not joined here: they can make far more bytes than were uploaded, by someone who is not yet trusted.
        Their digest is checked when they are stored.
        """
        if ANSWERS_FILE in self:
            for digest, line in answer_lines(self._file, self._extent(ANSWERS_FILE)):
                self._add(archive_name(ARTIFACTS_FOLDER, digest), line)
        in_parts = {}
        for digest in self.objects(PARTS_FOLDER):
            name = archive_name(PARTS_FOLDER, digest)
            in_parts[archive_name(ARTIFACTS_FOLDER, digest)] = name, sum(part.size for part in self._parts(name))
        for whole, (name, size) in in_parts.items():
            self._add(whole, Extent(0, size))
            self._in_parts[whole] = name

    def _parts(self, name: str) -> Iterator[Part]:
        def find_answer(digest: str) -> Extent | None:
            return self._members.get(archive_name(ARTIFACTS_FOLDER, digest))

        return read_parts(self._file, self._extent(name), name, find_answer)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def _extent(self, name: str) -> Extent:
        if name not in self._members:
            raise RefusedError("artifact_missing", f"the archive has no {name}")
        return self._members[name]

    def _blocks(self, name: str) -> Iterator[bytes]:
        if parts := self._in_parts.get(name):
            return join_parts(self._parts(parts), self._file, self._file, parts)
        return read_extent(self._file, self._extent(name))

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
                content.put_blocks(team, owner, digest, size, self._blocks(name))
                continue
            small.append(self.document(name, size))
            held += size + _ROW_OVERHEAD_BYTES
            if held >= _PUT_BYTES:
                content.put(team, owner, small)
                small = []
                held = 0
        content.put(team, owner, small)
