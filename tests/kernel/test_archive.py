import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalledger_kernel.archive import ArchiveMember, read_archive, write_archive
from evalledger_schemas.errors import RefusedError

FILES = st.dictionaries(st.from_regex(r"[a-z]{1,9}(/[a-z0-9]{1,64})?", fullmatch=True), st.binary(max_size=1_100))


def read(data):
    return {member.name: b"".join(member.blocks) for member in read_archive(io.BytesIO(data).read)}


def written(files):
    return b"".join(write_archive(ArchiveMember.of(*item) for item in files.items()))


@given(FILES, st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT]))
def test_our_archives_and_the_standard_librarys_read_each_other(files, form):
    with tarfile.open(fileobj=io.BytesIO(written(files))) as ours:
        assert {member.name: ours.extractfile(member).read() for member in ours} == files
    with tarfile.open(fileobj=(theirs := io.BytesIO()), mode="w", format=form) as archive:
        for name, data in files.items():
            header = tarfile.TarInfo(f"./{name}")
            header.size, header.mtime = len(data), 1.5 if form == tarfile.PAX_FORMAT else 1
            archive.addfile(header, io.BytesIO(data))
    assert read(theirs.getvalue()) == files


def test_an_archive_cut_anywhere_is_refused():
    whole = written({"a": b"x" * 600, "b": b""})
    for length in range(0, len(whole) - 512, 97):
        with pytest.raises(RefusedError, match="cut short"):
            read(whole[:length])


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE, tarfile.GNUTYPE_LONGNAME])
def test_only_plain_files_are_taken(kind):
    header = tarfile.TarInfo("a")
    header.type = kind
    with pytest.raises(RefusedError, match="not a plain file"):
        read(header.tobuf() + bytes(1024))


@pytest.mark.parametrize("name", ["a", "caf\xe9/" + "n" * 94])
def test_a_header_is_the_one_that_tarfile_writes(name):
    theirs = tarfile.TarInfo(name)
    theirs.size = 700
    written = b"".join(write_archive([ArchiveMember.of(name, bytes(700))]))
    assert written[: tarfile.BLOCKSIZE] == theirs.tobuf(tarfile.USTAR_FORMAT, "utf-8")
