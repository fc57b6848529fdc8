"""The blob store's contract, which the folder and the bucket must both meet."""

import hashlib
import io
import os
import tracemalloc

import pytest

from evalledger_ingestion.content.blob_store import FolderBlobStore
from evalledger_ingestion.content.bucket import BucketBlobStore
from evalledger_ingestion.content.store import ContentStore
from evalledger_kernel.canonical import digest
from evalledger_schemas.errors import BadInputError, RefusedError, VerificationError
from tests.ingestion.deployment.s3 import BUCKET

pytestmark = pytest.mark.slow

MIB = 1 << 20
LARGE = b"a secret answer" * 200_000


@pytest.fixture(params=["folder", "bucket"])
def blob_store(request, tmp_path):
    return (
        FolderBlobStore(tmp_path / "content")
        if request.param == "folder"
        else BucketBlobStore(request.getfixturevalue("s3").url)
    )


@pytest.mark.parametrize("size", [0, 1, MIB, 17 * MIB + 3])
def test_what_is_put_comes_back_in_blocks_of_the_size_asked_for(blob_store, size):
    data, block = os.urandom(size), MIB + 16
    blob_store.put("ab/one", [b"", data[:7], b"", data[7:]])
    assert list(blob_store.get("ab/one", block)) == [data[at : at + block] for at in range(0, size, block)]


def test_names_are_listed_replaced_and_removed(blob_store):
    assert (blob_store.names("a/b"), blob_store.has("a/b/one")) == (set(), False)
    for name in ("a/b/one", "a/b/one.more", "a/b/two", "a/b/deeper/three", "a/bc/four", "a/b/two"):
        blob_store.put(name, [os.urandom(9)])
    assert (blob_store.names("a/b"), blob_store.names("a/b", "on")) == ({"one", "one.more", "two"}, {"one", "one.more"})
    for _ in range(2):
        blob_store.remove("a/b/one")
    assert (blob_store.has("a/b/one"), blob_store.has("a/b/one.more")) == (False, True)
    with pytest.raises(FileNotFoundError):
        list(blob_store.get("a/b/one", MIB))


@pytest.mark.parametrize("mebibytes", [1, 20])
def test_a_source_that_fails_changes_nothing(blob_store, mebibytes):
    def failing():
        yield from [bytes(MIB)] * mebibytes
        raise RefusedError("malformed", "the source failed")

    blob_store.put("ab/old", [b"as it was"])
    for name in ("ab/old", "ab/new"):
        with pytest.raises(RefusedError, match="the source failed"):
            blob_store.put(name, failing())
    assert (blob_store.names("ab"), list(blob_store.get("ab/old", MIB))) == ({"old"}, [b"as it was"])
    if isinstance(blob_store, FolderBlobStore):
        assert os.listdir(blob_store.root / "ab") == ["old"]  # noqa: PTH208


def test_a_large_object_passes_both_ways_in_bounded_memory(blob_store):
    block, hasher = os.urandom(MIB), hashlib.sha256()
    blob_store.put("ab/warm", [b"loads the library"])
    tracemalloc.start()
    try:
        blob_store.put("ab/large", (bytes([number]) + block for number in range(128)))
        for found in blob_store.get("ab/large", MIB):
            hasher.update(found)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    blob_store.remove("ab/large")
    assert hasher.digest() == hashlib.sha256(b"".join(bytes([number]) + block for number in range(128))).digest()
    assert peak < 40 * MIB


def test_the_store_keeps_only_ciphertext_there_checks_it_and_deletes_it_with_its_key(blob_store, ledger, sql, tmp_path):
    store = ContentStore(
        ledger.database,
        tmp_path / "content",
        bytes(32),
        blob_store if isinstance(blob_store, BucketBlobStore) else None,
    )
    with pytest.raises(RefusedError, match="do not have the digest"):
        store.put_file("t", "run/a", digest(b"other"), io.BytesIO(LARGE))
    store.put("t", "run/a", [LARGE])
    assert store.read("t", "run/a", digest(LARGE)) == LARGE
    ((file,),) = sql("SELECT file FROM evalledger.content WHERE owner = 'run/a'")
    sealed = b"".join(blob_store.get(file, MIB))
    assert (len(sealed) > len(LARGE), b"secret" in sealed) == (True, False)
    blob_store.put(file, [sealed[: MIB + 16]])
    with pytest.raises(VerificationError):
        store.read("t", "run/a", digest(LARGE))
    sql("UPDATE evalledger.content SET wrapped_key = NULL WHERE owner = 'run/a'")
    store.remove_destroyed_files()
    assert not blob_store.has(file)


def test_a_failed_upload_leaves_no_parts_in_the_bucket(s3):
    def failing():
        yield bytes(20 * MIB)
        raise OSError("the source failed")

    with pytest.raises(OSError, match="the source failed"):
        BucketBlobStore(s3.url).put("ab/new", failing())
    assert s3.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", []) == []


@pytest.mark.parametrize("url", ["ledgers", "https://ledgers/a", "s3://", "s3://ledgers/../a", "s3://me:pw@ledgers"])
def test_a_malformed_url_is_bad_input(url):
    with pytest.raises(BadInputError, match="s3://bucket/prefix"):
        BucketBlobStore(url)
