"""The contract with eventsourcing's private hooks."""

import psycopg
import pytest
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict

from evalledger_ingestion.admission import recorder
from evalledger_kernel.events.envelope import read_admitted
from tests.support.streams import Stream


@pytest.fixture
def stock(database_url):
    def of_schema(schema):
        where = conninfo_to_dict(database_url)
        address = (where["dbname"], where["host"], where["port"], where["user"], "")
        stores.append(PostgresDatastore(*address, schema=schema, originator_id_type="text"))
        return PostgresApplicationRecorder(stores[-1], events_table_name="events")

    stores = []
    yield of_schema
    for store in stores:
        store.close()


def test_the_stock_recorder_reads_what_we_wrote(ledger, stock):
    stream = Stream().sealed().upload(ledger)
    ledger.append(stream.lines)
    events = stock("evalledger").select_events(f"default/run/{stream.run}")
    assert [(event.originator_version, event.state) for event in events] == list(enumerate(stream.lines, 1))


def test_our_migration_makes_the_table_that_the_recorder_would(ledger, stock, sql):
    stock("public").create_table()
    columns = """
        SELECT column_name, data_type, is_nullable FROM information_schema.columns
        WHERE table_name = 'events' AND table_schema = %s ORDER BY ordinal_position
    """
    assert sql(columns, ["evalledger"]).fetchall() == sql(columns, ["public"]).fetchall() != []


def test_an_insert_holds_the_table_lock_and_is_unseen_until_our_commit(ledger, sql):
    size, count = ledger.plane.size(), "SELECT count(*) FROM evalledger.events"
    with ledger.database.transaction() as ours:
        assert (
            recorder.insert(ours, "default", recorder.Append({}, {}, list(map(read_admitted, Stream().sealed().lines))))
            == size
        )
        assert sql(count).fetchone() == (size,)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            sql("DO $$ BEGIN LOCK evalledger.events IN ROW EXCLUSIVE MODE NOWAIT; END $$")
    assert sql(count).fetchone() == (size + 8,)


@pytest.mark.parametrize("size", [2**15 - 1, 2**31 - 1])
def test_a_log_grows_past_the_range_of_small_integers(ledger, sql, size):
    sql("UPDATE evalledger.logs SET size = %s", [size])
    assert ledger.append(Stream().sealed().upload(ledger).lines)[-1].position == ledger.plane.size() == size + 8
