"""What makes appends quick changes no answer: remembered streams, shared commits, and signatures checked ahead."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from evalledger._verify.signatures import Signatures
from evalledger_ingestion.admission import recorder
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
    insert, groups, go, size = recorder.insert, [], threading.Event(), ledger.plane.size()

    def held(sql, team, append):
        groups.append(len(append.events))
        go.wait(60)
        return insert(sql, team, append)

    monkeypatch.setattr(recorder, "insert", held)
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
