"""One contract, for the folder and for the bucket."""

import hashlib
import io
import os
import tracemalloc

import pytest

from evalledger_ingestion.content.bucket import Bucket
from evalledger_ingestion.content.shelf import Folder
from evalledger_ingestion.content.store import ContentStore
from evalledger_kernel.canonical import digest
from evalledger_kernel.errors import BadInputError, RefusedError, VerificationError
from tests.ingestion.deployment.s3 import BUCKET

pytestmark = pytest.mark.slow

MIB = 1 << 20
LARGE = b"a secret answer" * 200_000


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def shelf(request, tmp_path):
    return Folder(tmp_path / "content") if request.param == "folder" else Bucket(request.getfixturevalue("s3").url)


@pytest.mark.parametrize("size", [0, 1, MIB, 17 * MIB + 3])
def test_what_is_put_comes_back_in_blocks_of_the_size_asked_for(shelf, size):
    data, block = os.urandom(size), MIB + 16
    shelf.put("ab/one", [b"", data[:7], b"", data[7:]])
    assert list(shelf.get("ab/one", block)) == [data[at : at + block] for at in range(0, size, block)]


def test_names_are_listed_replaced_and_removed(shelf):
    assert (shelf.names("a/b"), shelf.has("a/b/one")) == (set(), False)
    for name in ("a/b/one", "a/b/one.more", "a/b/two", "a/b/deeper/three", "a/bc/four", "a/b/two"):
        shelf.put(name, [os.urandom(9)])
    assert (shelf.names("a/b"), shelf.names("a/b", "on")) == ({"one", "one.more", "two"}, {"one", "one.more"})
    for _ in range(2):
        shelf.remove("a/b/one")
    assert (shelf.has("a/b/one"), shelf.has("a/b/one.more")) == (False, True)
    with pytest.raises(FileNotFoundError):
        list(shelf.get("a/b/one", MIB))


@pytest.mark.parametrize("mebibytes", [1, 20])
def test_a_source_that_fails_changes_nothing(shelf, mebibytes):
    def failing():
        yield from [bytes(MIB)] * mebibytes
        raise RefusedError("malformed", "the source failed")

    shelf.put("ab/old", [b"as it was"])
    for name in ("ab/old", "ab/new"):
        with pytest.raises(RefusedError, match="the source failed"):
            shelf.put(name, failing())
    assert (shelf.names("ab"), list(shelf.get("ab/old", MIB))) == ({"old"}, [b"as it was"])
    if isinstance(shelf, Folder):
        assert os.listdir(shelf.root / "ab") == ["old"]  # noqa: PTH208


def test_a_large_object_passes_both_ways_in_bounded_memory(shelf):
    block, hasher = os.urandom(MIB), hashlib.sha256()
    shelf.put("ab/warm", [b"loads the library"])
    tracemalloc.start()
    try:
        shelf.put("ab/large", (bytes([number]) + block for number in range(128)))
        for found in shelf.get("ab/large", MIB):
            hasher.update(found)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    shelf.remove("ab/large")
    assert hasher.digest() == hashlib.sha256(b"".join(bytes([number]) + block for number in range(128))).digest()
    assert peak < 40 * MIB


def test_the_store_keeps_only_ciphertext_there_checks_it_and_deletes_it_with_its_key(shelf, ledger, sql, tmp_path):
    store = ContentStore(ledger.database, tmp_path / "content", bytes(32), shelf if isinstance(shelf, Bucket) else None)
    with pytest.raises(RefusedError, match="do not have the digest"):
        store.put_file("t", "run/a", digest(b"other"), io.BytesIO(LARGE))
    store.put("t", "run/a", [LARGE])
    assert store.read("t", "run/a", digest(LARGE)) == LARGE
    ((file,),) = sql("SELECT file FROM evalledger.content WHERE owner = 'run/a'")
    sealed = b"".join(shelf.get(file, MIB))
    assert (len(sealed) > len(LARGE), b"secret" in sealed) == (True, False)
    shelf.put(file, [sealed[: MIB + 16]])
    with pytest.raises(VerificationError):
        store.read("t", "run/a", digest(LARGE))
    sql("UPDATE evalledger.content SET wrapped_key = NULL WHERE owner = 'run/a'")
    store.unlink_destroyed()
    assert not shelf.has(file)


def test_a_failed_upload_leaves_no_parts_in_the_bucket(s3):
    def failing():
        yield bytes(20 * MIB)
        raise OSError("the source failed")

    with pytest.raises(OSError, match="the source failed"):
        Bucket(s3.url).put("ab/new", failing())
    assert s3.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", []) == []


@pytest.mark.parametrize("url", ["ledgers", "https://ledgers/a", "s3://", "s3://ledgers/../a", "s3://me:pw@ledgers"])
def test_a_malformed_url_is_bad_input(url):
    with pytest.raises(BadInputError, match="s3://bucket/prefix"):
        Bucket(url)
