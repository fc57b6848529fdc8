"""What makes appends quick changes no answer: remembered streams, shared commits, and signatures checked ahead."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psutil
import psycopg
import pytest

from evalledger._verify.signatures import Signatures
from evalledger_ingestion.admission import appends
from evalledger_ingestion.admission.admit import Admission
from evalledger_ingestion.store import log
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.envelope import authenticate
from tests.support.cli import eventually
from tests.support.server import problem
from tests.support.streams import BREAKAGES, HOST, OTHER_DIGEST, OTHER_HOST, Stream, altered, payload_of, rows

OPENING = 5


def opened(ledger, count=3):
    """Its first lines are in the log, and each of the next has one row."""
    stream = Stream().measured(rows(*"P" * count), chunk=1).upload(ledger)
    ledger.append(stream.lines[:OPENING])
    return stream


def code_of(append, lines):
    try:
        return [receipt.position for receipt in append(lines)]
    except RefusedError as error:
        return error.code, error.line


def test_a_row_whose_answer_was_never_uploaded_is_refused_though_nothing_was_read_first(ledger):
    line, size = opened(ledger).lines[OPENING], ledger.plane.size()
    (row,) = payload_of(line)["data"]["rows"]
    assert code_of(ledger.append, [altered(line, data={"rows": [row | {"answer": OTHER_DIGEST}]})]) == (
        "artifact_missing",
        1,
    )
    assert code_of(ledger.append, [line]) == [size + 1]


def test_what_another_process_has_done_since_counts(ledger):
    stream, size = opened(ledger, 4), ledger.plane.size()
    other, lines = Admission(ledger.database, ledger.content), stream.lines[OPENING:]
    other.append("default", lines[:1])
    assert code_of(ledger.append, lines[1:2]) == [size + 2]
    other.append("default", lines[2:3])
    assert code_of(ledger.append, [altered(lines[2], time="2027-01-01T00:00:00Z")]) == ("conflict", 1)
    assert code_of(ledger.append, lines[2:3]) == [size + 3]
    ledger.admission = other
    ledger.enrol(OTHER_HOST.public_key, "developer")
    ledger.assign(stream.run, OTHER_HOST.key_id)
    assert code_of(ledger.append, lines[3:]) == ("wrong_host", 1)


def test_a_key_that_another_process_revoked_appends_nothing_and_gets_no_receipt(team, cli, monkeypatch):
    lines = team.stream(rows(*"PPP"), chunk=1).lines
    assert team.ingest(lines[: OPENING + 1]).status_code == 200
    for name, value in {"DATABASE_URL": team.server.database_url, "HOME": team.server.home, "TEAM": team.name}.items():
        monkeypatch.setenv(f"EVALLEDGER_{name}", str(value))
    assert cli("host", "revoke", HOST.key_id).exit == 0
    for sent in (lines[OPENING + 1 : OPENING + 2], lines[:1]):
        assert problem(team.ingest(sent)) == (403, "key_inactive")


def test_appends_that_wait_share_one_commit_and_a_rival_or_a_bad_one_harms_no_other(ledger, monkeypatch):
    firsts = [opened(ledger).lines[OPENING] for _ in range(5)]
    (row,) = payload_of(firsts[4])["data"]["rows"]
    rival = altered(firsts[1], time="2027-01-01T00:00:00Z")
    unfounded = altered(firsts[4], data={"rows": [row | {"answer": OTHER_DIGEST}]})
    insert, groups, go, size = appends.insert, [], threading.Event(), ledger.plane.size()

    def held(database, sql, team, append):
        groups.append(len(append.events))
        go.wait(60)
        return insert(database, sql, team, append)

    monkeypatch.setattr(appends, "insert", held)
    sent, answers = [*firsts[:4], rival, unfounded], []
    with ThreadPoolExecutor(len(sent)) as pool:
        for line in sent:
            answers.append(pool.submit(code_of, ledger.append, [line]))
            eventually(lambda: groups and len(ledger.admission._groups._queues["default"]) == len(answers))
        go.set()
    answers = [answer.result() for answer in answers]
    assert groups[:2] == [1, 4]
    assert (answers[5], ("conflict", 1) in (answers[1], answers[4])) == (("artifact_missing", 1), True)
    with ledger.database.reading() as sql:
        stored = dict(log.entries_after(sql, "default", size, 100))
    assert stored == {answer[0]: line for answer, line in zip(answers, sent, strict=True) if isinstance(answer, list)}
    assert sorted(stored) == list(range(size + 1, size + 5))


def in_one_group(ledger, monkeypatch, sent):
    """The answers to all but the first, which holds the others up."""
    insert, go, answers = appends.insert, threading.Event(), []
    monkeypatch.setattr(appends, "insert", lambda *given: go.wait(60) and insert(*given))
    with ThreadPoolExecutor(len(sent)) as pool:
        for line in sent:
            answers.append(pool.submit(code_of, ledger.append, [line]))
            eventually(lambda: len(ledger.admission._groups._queues["default"]) == len(answers))
        go.set()
    return answers[1:]


def test_an_append_is_not_sent_back_to_be_checked_again_for_the_fault_of_another(ledger, monkeypatch):
    first, good, last = (opened(ledger).lines[OPENING] for _ in range(3))
    (row,) = payload_of(last)["data"]["rows"]
    unfounded = altered(last, data={"rows": [row | {"answer": OTHER_DIGEST}]})
    snapshot, read, size = ledger.admission.snapshot, set(), ledger.plane.size()
    monkeypatch.setattr(ledger.admission, "snapshot", lambda team, names: read.update(names) or snapshot(team, names))
    answers = in_one_group(ledger, monkeypatch, [first, unfounded, good])
    assert [answer.result() for answer in answers] == [("artifact_missing", 1), [size + 2]]
    assert (payload_of(last)["stream"] in read, payload_of(good)["stream"] in read) == (True, False)


def test_the_databases_error_for_one_append_reaches_no_other(ledger, sql, monkeypatch):
    sent, size = [opened(ledger).lines[OPENING] for _ in range(3)], ledger.plane.size()
    taken = log.originator("default", payload_of(sent[1])["stream"])
    sql("INSERT INTO evalledger.events VALUES (%s, %s)", [taken, OPENING + 1])
    faulty, good = in_one_group(ledger, monkeypatch, sent)
    assert isinstance(faulty.exception(), psycopg.errors.UniqueViolation)
    assert good.result() == [size + 2]


def test_an_event_that_a_restore_took_away_can_be_sent_again_to_a_process_that_remembers_it(ledger, sql):
    line, size = opened(ledger).lines[OPENING], ledger.plane.size()
    tables = ("events", "positions", "logs", "streams")
    for table in tables:
        sql(f"CREATE TEMPORARY TABLE old_{table} AS TABLE evalledger.{table}")
    assert code_of(ledger.append, [line]) == [size + 1]
    for table in tables:
        sql(f"DELETE FROM evalledger.{table}; INSERT INTO evalledger.{table} TABLE old_{table}")
    assert code_of(ledger.append, [line]) == [size + 1]


def test_remembered_keys_change_no_refusal_and_admit_nothing_by_themselves(ledger, sql):
    stream, unsent = opened(ledger), Stream().measured().upload(ledger)
    send = partial(
        ledger.admission.append, "default", keys=ledger.admission.history("default").keys, sender=HOST.key_id
    )
    ledger.enrol(OTHER_HOST.public_key, "developer")
    assert code_of(send, [altered(stream.lines[OPENING], OTHER_HOST)]) == ("wrong_host", 1)
    ledger.api.hosts.revoke(HOST.key_id)
    assert code_of(send, [b"not an event"]) == ("key_inactive", None)
    sql("DELETE FROM evalledger.streams")
    assert code_of(send, unsent.lines) == ("unknown_key", None)


def test_every_receipt_of_many_writers_names_its_own_place(ledger):
    streams = [opened(ledger, 20).lines[OPENING:] for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        placed = pool.map(lambda lines: [(ledger.append([line])[0].position, line) for line in lines], streams)
        placed = sorted(pair for own in placed for pair in own)
    with ledger.database.reading() as sql:
        assert log.entries_after(sql, "default", placed[0][0] - 1, 1_000) == placed


@pytest.mark.parametrize("code", ["bad_signature", "malformed", "unknown_key", "broken_chain"])
def test_a_bad_line_deep_in_a_large_batch_is_refused_at_its_place(team, code):
    lines = team.stream(rows(*"P" * 120), chunk=1).lines
    answer = team.ingest([*lines[:76], BREAKAGES[code](lines[76]), *lines[77:]])
    assert (problem(answer)[1], answer.json()["line"]) == (code, 77)
    assert team.ingest(lines).status_code == 200


def test_the_other_process_vouches_only_for_good_signatures_and_its_death_loses_nothing():
    lines, keys = Stream().sealed(rows(*"P" * 100), chunk=1).lines, {HOST.key_id: HOST.public_key}
    lines[60] = BREAKAGES["bad_signature"](lines[60])
    before = set(psutil.Process().children())
    with closing(Signatures(10)) as signatures:
        vouched = [key for _, key in signatures.ahead(lines, keys.get)]
        assert vouched == [None if place == 60 else HOST.public_key for place in range(len(lines))]
        (checker,) = set(psutil.Process().children()) - before
        checker.kill()
        again = list(signatures.ahead(lines, keys.get))
    assert (again[0][1], again[60][1], again[-1][1]) == (None, None, HOST.public_key)
    assert authenticate(again[0][0], keys.get).line == lines[0]
    with pytest.raises(RefusedError, match="does not match"):
        authenticate(again[-1][0], lambda key: OTHER_HOST.public_key, again[-1][1])
    assert set(psutil.Process().children()) <= before


def test_what_the_interpreter_prints_as_it_starts_vouches_for_no_signature(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    lines, keys = Stream().sealed(rows(*"P" * 100), chunk=1).lines, {HOST.key_id: HOST.public_key}
    lines[60] = BREAKAGES["bad_signature"](lines[60])
    start, started = subprocess.Popen, []
    monkeypatch.setattr(subprocess, "Popen", lambda *given, **more: started.append(1) or start(*given, **more))
    with closing(Signatures(10)) as signatures:
        assert [key for _, key in signatures.ahead(lines, keys.get)] == [None] * len(lines)
    assert len(started) == 1


def test_signatures_are_left_to_their_reader_where_there_is_no_interpreter_to_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", None)
    lines = Stream().sealed(rows(*"P" * 60), chunk=1).lines
    with closing(Signatures()) as signatures:
        assert [key for _, key in signatures.ahead(lines, lambda key: HOST.public_key)] == [None] * len(lines)
