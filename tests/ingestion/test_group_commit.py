"""Appends that share a commit each get the answer that they would have got alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg

from evalledger_ingestion.admission import appends
from evalledger_ingestion.store import log
from tests.ingestion.appending import OPENING, opened, outcome_of
from tests.support.cli import eventually
from tests.support.streams import OTHER_DIGEST, altered, payload_of


def test_appends_that_wait_share_one_commit_and_a_rival_or_a_bad_one_harms_no_other(ledger, monkeypatch):
    firsts = [opened(ledger).lines[OPENING] for _ in range(5)]
    (row,) = payload_of(firsts[4])["data"]["rows"]
    rival = altered(firsts[1], time="2027-01-01T00:00:00Z")
    unfounded = altered(firsts[4], data={"rows": [row | {"answer": OTHER_DIGEST}]})
    insert, groups, go, size = appends.insert, [], threading.Event(), ledger.writer.size()

    def held(database, sql, team, append):
        groups.append(len(append.events))
        go.wait(60)
        return insert(database, sql, team, append)

    monkeypatch.setattr(appends, "insert", held)
    sent, answers = [*firsts[:4], rival, unfounded], []
    with ThreadPoolExecutor(len(sent)) as pool:
        for line in sent:
            answers.append(pool.submit(outcome_of, ledger.append, [line]))
            eventually(lambda: groups and len(ledger.admission._committer._queues["default"]) == len(answers))
        go.set()
    answers = [answer.result() for answer in answers]
    assert groups[:2] == [1, 4]
    assert (answers[5], ("conflict", 1) in (answers[1], answers[4])) == (("artifact_missing", 1), True)
    with ledger.database.autocommit() as sql:
        stored = dict(log.entries_after(sql, "default", size, 100))
    assert stored == {answer[0]: line for answer, line in zip(answers, sent, strict=True) if isinstance(answer, list)}
    assert sorted(stored) == list(range(size + 1, size + 5))


def in_one_group(ledger, monkeypatch, sent):
    """Sends the lines so that all but the first share a commit, and returns the answers to those."""
    insert, go, answers = appends.insert, threading.Event(), []
    monkeypatch.setattr(appends, "insert", lambda *given: go.wait(60) and insert(*given))
    with ThreadPoolExecutor(len(sent)) as pool:
        for line in sent:
            answers.append(pool.submit(outcome_of, ledger.append, [line]))
            eventually(lambda: len(ledger.admission._committer._queues["default"]) == len(answers))
        go.set()
    return answers[1:]


def test_an_append_is_not_sent_back_to_be_checked_again_for_the_fault_of_another(ledger, monkeypatch):
    first, good, last = (opened(ledger).lines[OPENING] for _ in range(3))
    (row,) = payload_of(last)["data"]["rows"]
    unfounded = altered(last, data={"rows": [row | {"answer": OTHER_DIGEST}]})
    snapshot, read, size = ledger.admission.snapshot, set(), ledger.writer.size()
    monkeypatch.setattr(ledger.admission, "snapshot", lambda team, names: read.update(names) or snapshot(team, names))
    answers = in_one_group(ledger, monkeypatch, [first, unfounded, good])
    assert [answer.result() for answer in answers] == [("artifact_missing", 1), [size + 2]]
    assert (payload_of(last)["stream"] in read, payload_of(good)["stream"] in read) == (True, False)


def test_the_databases_error_for_one_append_reaches_no_other(ledger, sql, monkeypatch):
    sent, size = [opened(ledger).lines[OPENING] for _ in range(3)], ledger.writer.size()
    taken = log.originator("default", payload_of(sent[1])["stream"])
    sql("INSERT INTO evalledger.events VALUES (%s, %s)", [taken, OPENING + 1])
    faulty, good = in_one_group(ledger, monkeypatch, sent)
    assert isinstance(faulty.exception(), psycopg.errors.UniqueViolation)
    assert good.result() == [size + 2]


def test_every_receipt_of_many_writers_names_its_own_place(ledger):
    streams = [opened(ledger, 20).lines[OPENING:] for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        placed = pool.map(lambda lines: [(ledger.append([line])[0].position, line) for line in lines], streams)
        placed = sorted(pair for own in placed for pair in own)
    with ledger.database.autocommit() as sql:
        assert log.entries_after(sql, "default", placed[0][0] - 1, 1_000) == placed
