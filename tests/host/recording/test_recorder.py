"""Recording rows in batches, each of which is signed while the one before it is stored."""

import threading
from itertools import count

import pytest

from evalledger_host.recording import recorder as recording
from evalledger_host.results.run_results import read_results
from evalledger_host.runs.imports import import_attempt, import_settings, prepare_import
from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.errors import UnavailableError
from evalledger_schemas.events import MeasurementsProjected
from tests.support.paths import MIXED


class Store:
    """Keeps the rows that it is sent, and insists that their answers came first."""

    def __init__(self, before_rows=lambda: None):
        self.before_rows = before_rows
        self.digests = set()
        self.rows = []

    def put(self, owner, documents):
        self.digests.update(map(digest, documents))

    def put_file(self, owner, name, source):
        self.digests.add(name)

    def append(self, lines):
        for body in (read_admitted(line).body for line in lines):
            if isinstance(body, MeasurementsProjected):
                self.before_rows()
                assert {row.answer for row in body.rows} <= self.digests
                self.rows += body.rows


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Imports ten rows into a store, one to an event and one event to a batch."""
    monkeypatch.setattr(recording, "_FLUSH_EVENTS", 1)
    monkeypatch.setattr(recording, "_CHUNK_BYTES", 1_200)

    def record(store, on_signing=lambda: None):
        def clock():
            on_signing()
            return "2026-01-01T00:00:00Z"

        prepared = prepare_import([MIXED], import_settings(None, None, None, None), tmp_path)
        host = recording.SigningHost(Signer(bytes(32)), "default", "developer", clock, print)
        recorder = recording.Recorder(host, store, "0" * 32, prepared.workflow)
        recorder.open(prepared.workflow.import_opening(prepared.key, None, None))
        with read_results(prepared.files, prepared.workflow.version.suite) as results:
            import_attempt(recorder, prepared.files, results)

    return record


@pytest.mark.parametrize("large", [1, 1 << 16])
def test_every_row_is_stored_once_and_after_its_answer(record, monkeypatch, large):
    monkeypatch.setattr(recording, "_LARGE_DOCUMENT_BYTES", large)
    store = Store()
    record(store)
    assert sorted(row.index for row in store.rows) == list(range(10))


def test_the_next_batch_is_signed_while_one_is_stored_and_a_failure_stops_the_signing(record):
    signings = count(1)
    second_row_is_signed = threading.Event()

    def on_signing():
        if next(signings) == 7:  # Five events come before the rows.
            second_row_is_signed.set()

    def fail():
        assert second_row_is_signed.wait(30)
        raise UnavailableError("disk_full", "the disk is full")

    threads = set(threading.enumerate())
    with pytest.raises(UnavailableError, match="the disk is full"):
        record(Store(fail), on_signing)
    assert next(signings) == 8
    assert set(threading.enumerate()) <= threads
