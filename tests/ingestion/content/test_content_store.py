"""The content store encrypts what it is given, and checks it on every read."""

import io

import pytest

from evalledger_ingestion.content.store import ContentStore
from evalledger_kernel.canonical import digest
from evalledger_schemas.errors import BadInputError, RefusedError, VerificationError

SMALL = b"a secret answer"
LARGE = SMALL * 200_000


def files(home):
    return [path for path in home.content.rglob("*") if path.is_file()]


@pytest.mark.parametrize("data", [b"", SMALL, LARGE], ids=len)
def test_content_comes_back_whole_and_rests_encrypted(ledger, home, sql, data):
    ledger.put("run/a", [data, data])
    ledger.put_file("run/b", digest(data), io.BytesIO(data))
    assert [ledger.content.read("default", owner, digest(data)) for owner in ("run/a", "run/b")] == [data, data]
    at_rest = [path.read_bytes() for path in files(home)]
    at_rest += [stored for (stored,) in sql("SELECT ciphertext FROM evalledger.content") if stored]
    assert len(at_rest) == 2
    assert not any(SMALL in stored for stored in at_rest)


def test_an_upload_with_another_digest_leaves_nothing(ledger, home):
    with pytest.raises(RefusedError, match="do not have the digest"):
        ledger.put_file("run/a", digest(SMALL), io.BytesIO(LARGE))
    assert (files(home), ledger.content.sizes("default", "run/a", [digest(SMALL)])) == ([], {})


@pytest.mark.parametrize("damage", [lambda data: b"x" + data[1:] + b"x", lambda data: data[: (1 << 20) + 16]])
def test_a_changed_or_shortened_object_is_refused_on_reading(ledger, home, damage):
    ledger.put("run/a", [LARGE])
    (file,) = files(home)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(VerificationError):
        ledger.content.read("default", "run/a", digest(LARGE))


def test_an_object_cannot_be_read_with_another_key(ledger, home):
    ledger.put("run/a", [SMALL])
    with pytest.raises(VerificationError):
        ContentStore(ledger.database, home.content, bytes(32)).read("default", "run/a", digest(SMALL))


def test_an_object_cannot_be_moved_to_another_owner(ledger, sql):
    ledger.put("run/a", [SMALL])
    sql("UPDATE evalledger.content SET owner = 'run/b'")
    with pytest.raises(VerificationError):
        ledger.content.read("default", "run/b", digest(SMALL))


@pytest.fixture
def destroyed_for_one_run(ledger, sql):
    for owner in ("run/a", "run/b"):
        ledger.put(owner, [SMALL])
    sql("UPDATE evalledger.content SET wrapped_key = NULL WHERE owner = 'run/a'")


def test_destroying_a_key_cannot_be_undone_by_uploading(ledger, destroyed_for_one_run):
    ledger.put("run/a", [SMALL])
    with pytest.raises(BadInputError, match="erased"):
        ledger.content.read("default", "run/a", digest(SMALL))


def test_destroying_one_runs_key_spares_another_run(ledger, destroyed_for_one_run):
    assert ledger.content.read("default", "run/b", digest(SMALL)) == SMALL
