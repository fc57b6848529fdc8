"""An append is one transaction, locks only its own team's log, and leaves no gap in that log's positions."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from evalledger_ingestion.admission import appends
from evalledger_ingestion.admission.appends import Append
from evalledger_ingestion.admission.streams import StreamRow
from evalledger_ingestion.store import log
from evalledger_kernel.events.envelope import read_admitted
from tests.support.streams import Stream, rows

HEAD = StreamRow(1, "a hash", None)


def new_events():
    return list(map(read_admitted, Stream().sealed().lines))


def insert(ledger, sql, team, events):
    return appends.insert(ledger.database, sql, team, Append({}, {}, events))


@pytest.fixture
def tables(sql):
    return lambda: [sorted(sql(f"TABLE evalledger.{name}")) for name in ("events", "positions", "logs", "streams")]


def test_an_append_is_unseen_until_its_commit(ledger, sql):
    size = ledger.writer.size()
    count = "SELECT count(*) FROM evalledger.events"
    with ledger.database.transaction() as ours:
        assert insert(ledger, ours, "default", new_events()) == size
        assert sql(count).fetchone() == (size,)
    assert sql(count).fetchone() == (size + 8,)


def test_an_open_append_of_one_team_does_not_hold_up_anothers(ledger):
    with ledger.database.transaction() as held:
        insert(ledger, held, "default", new_events())
        with ledger.database.transaction() as other:
            other.execute("SET LOCAL lock_timeout = '1s'")
            assert insert(ledger, other, "another", new_events()) == 0
        with ledger.database.autocommit() as sql:
            assert len(log.events_after(sql, "another", 0, 100)) == 8


def test_an_open_append_holds_up_the_next_of_its_own_team(ledger):
    with ledger.database.transaction() as held, ledger.database.transaction() as other:
        insert(ledger, held, "default", new_events())
        other.execute("SET LOCAL lock_timeout = '50ms'")
        with pytest.raises(psycopg.errors.LockNotAvailable), other.connection.transaction():
            insert(ledger, other, "default", new_events())


def test_a_tailing_reader_misses_nothing_while_its_team_and_another_append(ledger):
    teams = ["default", "another"] * 3
    streams = [list(map(read_admitted, Stream().sealed(rows(*"P" * 40), chunk=1).lines)) for _ in teams]

    def write(team, events):
        placed = []
        for event in events:
            with ledger.database.transaction() as sql:
                placed.append((insert(ledger, sql, team, [event]) + 1, event.line))
        return placed

    position = ledger.writer.size()
    tailed = []
    with ThreadPoolExecutor(len(teams)) as pool:
        writers = [pool.submit(write, team, events) for team, events in zip(teams, streams, strict=True)]
        is_last_read = False
        while not is_last_read:
            is_last_read = all(writer.done() for writer in writers)
            with ledger.database.autocommit() as sql:
                tailed += log.entries_after(sql, "default", tailed[-1].position if tailed else position, 1_000)
    assert tailed == sorted(entry for writer in writers[::2] for entry in writer.result())
    assert [entry.position for entry in tailed] == list(range(position + 1, position + 1 + 3 * len(streams[0])))


def test_an_append_whose_events_cannot_be_inserted_changes_no_table(ledger, tables):
    before = tables()
    twice = new_events() * 2
    with ledger.database.autocommit() as sql, pytest.raises(psycopg.errors.UniqueViolation):
        appends.insert(ledger.database, sql, "default", Append({}, {"run/new": HEAD}, twice))
    assert tables() == before


def test_an_append_that_was_checked_against_another_head_changes_no_table(ledger, tables):
    before = tables()
    append = Append({"run/new": HEAD}, {"run/new": HEAD}, new_events())
    with ledger.database.autocommit() as sql:
        assert appends.insert(ledger.database, sql, "default", append) is None
    assert tables() == before


@pytest.mark.parametrize("size", [2**15 - 1, 2**31 - 1])
def test_a_log_grows_past_the_range_of_small_integers(ledger, sql, size):
    sql("UPDATE evalledger.logs SET size = %s", [size])
    assert ledger.append(Stream().sealed().upload(ledger).lines)[-1].position == ledger.writer.size() == size + 8
