"""Fuzzes the tar reader. What it accepts must read the same in `tarfile`, and after being written again."""

import io
import tarfile
from pathlib import Path
from random import Random

from evalledger_kernel.archive import ArchiveMember, read_archive, write_archive
from evalledger_schemas.errors import RefusedError
from fuzz.mutation import mutate_bytes, one_of
from fuzz.target import Target

_FILES = {"manifest.json": b"{}", "empty": b"", f"artifacts/sha256/{'a' * 64}": b"x" * 513, "caf\xe9": bytes(512)}
_BLOCK = tarfile.BLOCKSIZE
_SIZE, _CHECKSUM, _TYPE = slice(124, 136), slice(148, 156), slice(156, 157)
_SIZES = (b"0", b"1", b"1000", b"-1", b"77777777777", b"\x80" + b"\xff" * 11, b"\xff" * 12, b"1_0", b" ")


def _seeds() -> list[bytes]:
    seeds = [b"".join(write_archive(ArchiveMember.of(*file) for file in _FILES.items()))]
    for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        made = io.BytesIO()
        with tarfile.open(fileobj=made, mode="w", format=kind) as archive:
            folder = tarfile.TarInfo("./artifacts")
            folder.type = tarfile.DIRTYPE
            archive.addfile(folder)
            for name, data in _FILES.items():
                header = tarfile.TarInfo(f"./{name}")
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
        seeds.append(made.getvalue()[: archive.offset])
    return seeds


def _mutate_header(data: bytes, random: Random) -> bytes:
    """Mutates one tar header, and corrects its checksum."""
    starts = [at for at in range(0, len(data), _BLOCK) if data[at + 257 : at + 262] == b"ustar"]
    if not starts:
        return mutate_bytes(data, random)
    start = random.choice(starts)
    header = bytearray(data[start : start + _BLOCK])
    match random.randrange(3):
        case 0:
            header[_SIZE] = random.choice(_SIZES).ljust(12, b"\0")
        case 1:
            header[_TYPE] = [random.choice(b"\x0001234567gxLKS")]
        case _:
            header[:] = mutate_bytes(bytes(header), random)[:_BLOCK].ljust(_BLOCK, b"\0")
    header[_CHECKSUM] = b" " * 8
    header[_CHECKSUM] = b"%06o\0 " % sum(header)
    return data[:start] + header + data[start + _BLOCK :]


def _ours(data: bytes) -> list[tuple[str, bytes]]:
    files = []
    for member in read_archive(io.BytesIO(data).read):
        files.append((member.name, b"".join(member.blocks)))
        assert len(files[-1][1]) == member.size
    return files


def _theirs(data: bytes) -> list[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8", errors="replace") as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive if member.isreg())
        return [(name.removeprefix("./"), file.read()) for name, file in files if file]


def _check(data: bytes, _: Path) -> bool:
    try:
        files = _ours(data)
    except RefusedError:
        return False
    # Ours passes over extended headers, which `tarfile` obeys.
    if not any(data[at + _TYPE.start] in b"xg" for at in range(0, len(data) - _BLOCK, _BLOCK)):
        assert files == _theirs(data), "`tarfile` finds other files"
    numbered = [(str(number), content) for number, (_, content) in enumerate(files)]
    assert _ours(b"".join(write_archive(ArchiveMember.of(*file) for file in numbered))) == numbered
    return True


TARS = Target(_seeds, one_of(_mutate_header, _mutate_header, mutate_bytes), _check)
