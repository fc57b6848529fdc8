"""The contract with eventsourcing's recorders: their tables, their statements and the private hooks that we call."""

import subprocess
import sys

import pytest
from eventsourcing.persistence import IntegrityError, StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore, PostgresTrackingRecorder
from psycopg.conninfo import conninfo_to_dict

from evalledger_ingestion.store import log
from evalledger_ingestion.store.recorders import CursorRecorder
from tests.support.paths import MIXED
from tests.support.streams import Stream, payload_of, rows


@pytest.fixture
def stock_datastore(database_url):
    """Makes the library's own datastore, with its own connections, for a schema."""

    def of_schema(schema):
        where = conninfo_to_dict(database_url)
        address = (where["dbname"], where["host"], where["port"], where["user"], "")
        stores.append(PostgresDatastore(*address, schema=schema, originator_id_type="text"))
        return stores[-1]

    stores = []
    yield of_schema
    for store in stores:
        store.close()


@pytest.fixture
def stream(ledger):
    appended = Stream().sealed().upload(ledger)
    ledger.append(appended.lines)
    return appended


@pytest.fixture
def cursors(ledger):
    return CursorRecorder(ledger.database.connection, "view_cursors")


def lines_of(ledger, stream):
    return list(log.stream_lines(ledger.database, "default", f"run/{stream.run}"))


def test_the_stock_recorder_reads_what_we_wrote(ledger, stream, stock_datastore):
    stock = PostgresApplicationRecorder(stock_datastore("evalledger"), events_table_name="events")
    originator = f"default/run/{stream.run}"
    written = [StoredEvent(originator, seq, payload_of(line)["type"], line) for seq, line in enumerate(stream.lines, 1)]
    assert stock.select_events(originator) == ledger.database.events.select_events(originator) == written


def test_our_migration_makes_the_table_that_the_recorder_would(ledger, stock_datastore, sql):
    PostgresApplicationRecorder(stock_datastore("public"), events_table_name="events").create_table()
    columns = """
        SELECT column_name, data_type, is_nullable FROM information_schema.columns
        WHERE table_name = 'events' AND table_schema = %s ORDER BY ordinal_position
    """
    assert sql(columns, ["evalledger"]).fetchall() == sql(columns, ["public"]).fetchall() != []


@pytest.mark.parametrize("spare", [-1, 0, 1])
def test_a_stream_is_read_whole_wherever_its_pages_end(ledger, monkeypatch, spare):
    stream = Stream().sealed(rows(*"PPP"), chunk=1).upload(ledger)
    ledger.append(stream.lines)
    monkeypatch.setattr(log, "_STREAM_PAGE", len(stream.lines) + spare)
    assert lines_of(ledger, stream) == stream.lines


def test_an_event_with_no_position_is_not_read_as_part_of_its_stream(ledger, stream, sql):
    planted = [f"default/run/{stream.run}", len(stream.lines) + 1, stream.lines[-1]]
    sql("INSERT INTO evalledger.events VALUES (%s, %s, '', %s)", planted)
    assert lines_of(ledger, stream) == stream.lines


def test_an_event_whose_bytes_are_gone_is_read_as_empty_and_not_skipped(ledger, stream, sql):
    sql("UPDATE evalledger.events SET state = NULL WHERE state = %s", [stream.lines[-1]])
    assert lines_of(ledger, stream) == [*stream.lines[:-1], b""]


def test_the_stock_tracking_recorder_reads_the_projectors_position(ledger, stream, stock_datastore):
    stock = PostgresTrackingRecorder(stock_datastore("evalledger"), tracking_table_name="view_cursors")
    ledger.projector.catch_up("default")
    assert stock.max_tracking_id("default") == ledger.writer.size()


def test_a_cursor_is_rolled_back_with_the_callers_transaction(ledger, cursors):
    with ledger.database.autocommit() as sql:
        with sql.connection.transaction(force_rollback=True):
            cursors.advance(sql, "another", 5)
            assert cursors.position(sql, "another") == 5
        assert cursors.position(sql, "another") == 0


@pytest.mark.parametrize("position", [4, 5])
def test_a_cursor_only_moves_forward(ledger, cursors, position):
    with ledger.database.transaction() as sql:
        cursors.advance(sql, "another", 5)
        with pytest.raises(IntegrityError):
            cursors.advance(sql, "another", position)


def printed_by(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_a_command_that_only_lists_runs_does_not_load_the_library(cli):
    cli("import", MIXED)
    cli("runs")
    program = """
import atexit, sys
from evalledger._cli.main import main
atexit.register(lambda: print("psycopg" in sys.modules, "eventsourcing" in sys.modules))
sys.exit(main(["runs"]))
"""
    assert printed_by(program).splitlines()[-1] == "True False"


def test_loading_the_library_leaves_the_drivers_warnings_on():
    program = """
import logging, evalledger_ingestion.store.recorders
print(logging.getLogger("psycopg.pool").isEnabledFor(logging.WARNING))
"""
    assert printed_by(program) == "True\n"
