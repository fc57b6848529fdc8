"""Admission goes by what the database has at the time, whoever else wrote to it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from evalledger_ingestion.admission.batches import Admission
from evalledger_ingestion.store import log
from tests.ingestion.appending import OPENING, opened, outcome_of
from tests.support.cli import eventually
from tests.support.server import problem
from tests.support.streams import HOST, OTHER_DIGEST, OTHER_HOST, Stream, altered, payload_of, rows


def test_a_row_whose_answer_was_never_uploaded_is_refused(ledger):
    line, size = opened(ledger).lines[OPENING], ledger.writer.size()
    (row,) = payload_of(line)["data"]["rows"]
    assert outcome_of(ledger.append, [altered(line, data={"rows": [row | {"answer": OTHER_DIGEST}]})]) == (
        "artifact_missing",
        1,
    )
    assert outcome_of(ledger.append, [line]) == [size + 1]


def test_appends_and_assignments_by_another_process_are_seen_at_once(ledger):
    stream, size = opened(ledger, 4), ledger.writer.size()
    other, lines = Admission(ledger.database, ledger.content), stream.lines[OPENING:]
    other.append("default", lines[:1])
    assert outcome_of(ledger.append, lines[1:2]) == [size + 2]
    other.append("default", lines[2:3])
    assert outcome_of(ledger.append, [altered(lines[2], time="2025-01-01T00:00:00Z")]) == ("conflict", 1)
    assert outcome_of(ledger.append, lines[2:3]) == [size + 3]
    ledger.admission = other
    ledger.enrol(OTHER_HOST.public_key, "developer")
    ledger.assign(stream.run, OTHER_HOST.key_id)
    assert outcome_of(ledger.append, lines[3:]) == ("wrong_host", 1)


def test_a_key_that_another_process_revoked_appends_nothing_and_gets_no_receipt(team, cli, monkeypatch):
    lines = team.stream(rows(*"PPP"), chunk=1).lines
    assert team.ingest(lines[: OPENING + 1]).status_code == 200
    for name, value in {"DATABASE_URL": team.server.database_url, "HOME": team.server.home, "TEAM": team.name}.items():
        monkeypatch.setenv(f"EVALLEDGER_{name}", str(value))
    assert cli("host", "revoke", HOST.key_id).exit == 0
    for sent in (lines[OPENING + 1 : OPENING + 2], lines[:1]):
        assert problem(team.ingest(sent)) == (403, "key_inactive")


def test_an_event_that_a_restore_took_away_can_be_sent_again(ledger, sql):
    line, size = opened(ledger).lines[OPENING], ledger.writer.size()
    tables = ("events", "positions", "logs", "streams")
    for table in tables:
        sql(f"CREATE TEMPORARY TABLE old_{table} AS TABLE evalledger.{table}")
    assert outcome_of(ledger.append, [line]) == [size + 1]
    for table in tables:
        sql(f"DELETE FROM evalledger.{table}; INSERT INTO evalledger.{table} TABLE old_{table}")
    assert outcome_of(ledger.append, [line]) == [size + 1]


def test_a_sender_appends_only_its_own_events_and_only_while_its_key_is_active(ledger, sql):
    stream, unsent = opened(ledger), Stream().measured().upload(ledger)
    send = partial(ledger.admission.append, "default", sender=HOST.key_id)
    ledger.enrol(OTHER_HOST.public_key, "developer")
    assert outcome_of(send, [altered(stream.lines[OPENING], OTHER_HOST)]) == ("wrong_host", 1)
    ledger.api.hosts.revoke(HOST.key_id)
    assert outcome_of(send, [b"not an event"]) == ("key_inactive", None)
    sql("DELETE FROM evalledger.streams")
    assert outcome_of(send, unsent.lines) == ("unknown_key", None)


def test_every_receipt_of_many_writers_names_its_own_place(ledger):
    streams = [opened(ledger, 20).lines[OPENING:] for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        placed = pool.map(lambda lines: [(ledger.append([line])[0].position, line) for line in lines], streams)
        placed = sorted(pair for own in placed for pair in own)
    with ledger.database.autocommit() as sql:
        assert log.entries_after(sql, "default", placed[0][0] - 1, 1_000) == placed


def test_appends_behind_a_long_write_hold_one_connection_between_them(ledger, sql, monkeypatch):
    lines = [opened(ledger).lines[OPENING] for _ in range(ledger.database.pool.max_size)]
    size = ledger.writer.size()
    write, arrived = ledger.admission._write_in_one_statement, []
    monkeypatch.setattr(ledger.admission, "_write_in_one_statement", lambda *given: arrived.append(1) or write(*given))
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with ThreadPoolExecutor(len(lines)) as pool, ledger.database.transaction() as held:
        log.lock(held, "default")
        answers = [pool.submit(outcome_of, ledger.append, [line]) for line in lines]
        eventually(lambda: len(arrived) == len(lines) and sql(waiting).fetchone() == (1,))
        assert ledger.writer.size() == size
    assert sorted(answer.result()[0] for answer in answers) == list(range(size + 1, size + 1 + len(lines)))
