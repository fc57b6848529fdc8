"""How the members of a `.eval` archive are inflated, and the limits on that."""

import io
import struct
import zipfile
import zlib

from evalledger_host.results.common import zip_archive
from evalledger_host.results.common.zip_archive import zstd
from tests.host.results.support import read, refusal
from tests.support.paths import INSPECT, write


def archive_of(packed, method, size, checksum=0):
    """One member, `header.json`, whose headers may say anything."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("header.json", packed)
    data = bytearray(buffer.getvalue())
    entry = data.rindex(b"PK\x01\x02")
    struct.pack_into("<H", data, entry + 10, method)
    struct.pack_into("<III", data, entry + 16, checksum, len(packed), size)
    return write("made.eval", bytes(data))


def test_a_member_in_several_frames_is_read_whole(inspect_log):
    text = inspect_log.read_bytes()
    frames = zstd.compress(text[:100]) + zstd.compress(text[100:])
    assert read(archive_of(frames, 93, len(text), zlib.crc32(text)))[0].planned == 10
    assert "checksum" in refusal(archive_of(frames, 93, len(text))).message


def test_an_archive_that_inflates_past_a_limit_is_refused_whether_or_not_it_says_so(monkeypatch):
    megabyte = zstd.compress(b" " * (1 << 20))
    assert "past the limit of 134,217,728" in refusal(archive_of(megabyte * 200, 93, 200 << 20)).message
    assert "past the size that the archive states" in refusal(archive_of(megabyte * 50_000, 93, 100)).message
    deflated = zlib.compress(b" " * (1 << 20), wbits=-15)
    assert "past the size that the archive states" in refusal(archive_of(deflated, 8, 100)).message
    monkeypatch.setattr(zip_archive, "MAX_TOTAL_BYTES", 50_000)
    assert "past the limit of 50,000" in refusal(INSPECT).message
