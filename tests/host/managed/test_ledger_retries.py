"""A worker keeps its work, and what it has paid for, while the ledger is briefly unavailable."""

import errno
import io
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from evalledger import UnavailableError
from evalledger._client.archives import request_import
from evalledger_api.operations.grading_session import GradingSession
from evalledger_api.operations.host_session import HostSession
from evalledger_host.managed.ledger_retries import LedgerRetries, RetryingHostApi
from evalledger_host.runs.imports import import_settings, prepare_import
from evalledger_ingestion.control import leases
from evalledger_ingestion.embedded.server import embedded_postgres
from evalledger_ingestion.store.database import Database
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_schemas.api import ClaimRequest
from tests.support.grading_driver import plan, validator
from tests.support.ledger import TeamLedger
from tests.support.paths import MIXED
from tests.support.streams import HOST

pytestmark = pytest.mark.slow

AWAY = UnavailableError("database_unavailable", "cannot reach the database")
FULL = UnavailableError("disk_full", "the database's disk is full")
NO_BUCKET = UnavailableError("bucket_unavailable", "cannot reach the content bucket")
NO_SPACE = OSError(errno.ENOSPC, "No space left on device")


def failing(monkeypatch, owner, name, error, after_it_is_done, when=lambda: True):
    """Makes the method's next two calls fail, once `when` is true. Returns the errors that are still to come."""
    method, left = getattr(owner, name), [error, error]

    def call(*given):
        if not (left and when()):
            return method(*given)
        if after_it_is_done:
            method(*given)
        raise left.pop()

    monkeypatch.setattr(owner, name, call)
    return left


@pytest.mark.parametrize(
    ("owner", "name", "error", "after_it_is_done"),
    [
        (HostSession, "append", AWAY, False),
        (HostSession, "append", AWAY, True),
        (HostSession, "append", FULL, False),
        (GradingSession, GradingSession.store_evidence.__name__, AWAY, True),
        (GradingSession, GradingSession.store_evidence.__name__, NO_SPACE, False),
        (GradingSession, GradingSession.store_evidence.__name__, NO_BUCKET, False),
        (GradingSession, GradingSession.store_spans.__name__, NO_SPACE, False),
    ],
)
def test_a_worker_beside_the_database_loses_no_paid_result(
    grading_driver, tool, monkeypatch, owner, name, error, after_it_is_done
):
    grading_driver.save(validator())
    grading_driver.answers("yes", "bad")
    left = failing(monkeypatch, owner, name, error, after_it_is_done, when=lambda: tool.calls)
    grading_driver.grade(plan("sources"))
    assert (left, grading_driver.outcomes(), len(tool.calls), grading_driver.spent()) == ([], ["1", "0"], 2, "0.004")
    assert grading_driver.is_sound()


@pytest.mark.parametrize("download", ["suite", "content"])
def test_a_download_that_the_bucket_breaks_off_starts_again_and_uses_no_takeover(ledger, monkeypatch, download):
    left, run = [NO_BUCKET, NO_BUCKET], "0" * 32

    def breaks_off(*_):
        yield b"first "
        if left:
            raise left.pop()
        yield b"second"

    monkeypatch.setattr(HostSession, download, breaks_off)
    api = RetryingHostApi(ledger.local.host_api(), LedgerRetries(Event(), print))
    blocks = api.suite(run) if download == "suite" else api.content(run, digest(b""))
    assert (b"".join(blocks), left) == (b"first second", [])


def test_a_file_is_sent_again_from_its_start(ledger, monkeypatch):
    data, owner, told = b"result" * 20_000, run_owner("0" * 32), []
    put_file, left = HostSession.put_file, [NO_SPACE]

    def runs_out_of_room(session, owner, name, source):
        if left:
            source.read(1_000)
            raise left.pop()
        put_file(session, owner, name, source)

    monkeypatch.setattr(HostSession, "put_file", runs_out_of_room)
    source = io.BytesIO(data)
    RetryingHostApi(ledger.local.host_api(), LedgerRetries(Event(), told.append)).put_file(owner, digest(data), source)
    assert (left, ledger.local.ledger.content.read("default", owner, digest(data))) == ([], data)
    assert told == ["Waiting: the disk cannot be written to: No space left on device"]


@pytest.mark.parametrize(
    ("error", "seconds", "is_stopping"),
    [
        (FULL, 0, False),
        (FULL, 300, True),
        (UnavailableError("content_unavailable", "it is gone"), 300, False),
        (OSError(errno.EACCES, "Permission denied"), 300, False),
    ],
)
def test_retries_end_when_time_is_up_or_the_worker_stops_or_the_error_is_lasting(
    monkeypatch, error, seconds, is_stopping
):
    monkeypatch.setattr("evalledger_host.managed.ledger_retries.RETRY_SECONDS", seconds)
    stopping, errors = Event(), [error]
    if is_stopping:
        stopping.set()

    def call():
        if errors:
            raise errors.pop()

    with pytest.raises(type(error)) as raised:
        LedgerRetries(stopping, print)(call)()
    assert raised.value is error


def test_a_lease_that_ran_out_while_the_database_was_down_gets_another_term(home):
    def claimed(ledger, lease, seconds, run=None):
        asked = ClaimRequest(lease=lease * 32, can_execute=False, run=run)
        claim = leases.claim(ledger.writer, HOST.key_id, asked, seconds)
        return claim.run if claim else None

    with embedded_postgres(home.postgres) as url, closing(Database(url)) as database:
        ledger = TeamLedger(home, database)
        ledger.enrol(HOST.public_key, "managed")
        prepared = prepare_import([MIXED], import_settings(None, None, None, "1"), Path.cwd())
        run = request_import(ledger.api, prepared).run_id
        assert claimed(ledger, "a", 0) == run
    with embedded_postgres(home.postgres) as url, closing(Database(url)) as database:
        ledger = TeamLedger(home, database)
        assert claimed(ledger, "b", 600) is None
        assert claimed(ledger, "c", 0) == run
        assert claimed(ledger, "d", 600, run) == run
