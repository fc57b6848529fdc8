"""Admission appends a batch whole if every event obeys the rules, and otherwise changes nothing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from evalledger_api.operations.host_session import HostSession
from evalledger_host.keyfiles import load_or_create_signer
from evalledger_host.recording.heartbeat import holding_lease, new_lease
from evalledger_ingestion.admission import appends, batches
from evalledger_ingestion.control import leases
from evalledger_ingestion.store import log
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.events.envelope import EventAuthor, read_admitted
from evalledger_schemas.control import HostEnrolled
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import WorkflowCompleted
from tests.support.streams import (
    ANSWER,
    BREAKAGES,
    HOST,
    NATIVE,
    OTHER_DIGEST,
    OTHER_HOST,
    TIME,
    Stream,
    altered,
    payload_of,
    pin,
    resign,
    rows,
)


@pytest.fixture
def append(ledger):
    return lambda lines: ledger.admission.append("default", lines)


@pytest.fixture
def stream(ledger):
    return Stream().sealed().upload(ledger)


def logged(ledger, team="default"):
    with ledger.database.transaction() as sql:
        return log.entries_after(sql, team, 0, 10**6)


@pytest.fixture
def refused(ledger, append, sql):
    """Appends lines that must be refused and change nothing, and returns the refusal's code and line."""

    def refusal(lines):
        before = logged(ledger), sorted(sql("SELECT * FROM evalledger.streams"))
        with pytest.raises(RefusedError) as raised:
            append(lines)
        assert (logged(ledger), sorted(sql("SELECT * FROM evalledger.streams"))) == before
        return raised.value.code, raised.value.line

    return refusal


def test_a_log_opens_with_its_origin_and_keys(ledger):
    entries = logged(ledger)
    assert [payload_of(entry.line)["type"] for entry in entries[:3]] == ["log.opened", "host.enrolled", "host.enrolled"]


def test_lines_are_stored_unchanged_where_their_receipts_say(ledger, append, stream):
    receipts = append(stream.lines)
    entries = logged(ledger)
    assert [(receipt.position, line) for receipt, line in zip(receipts, stream.lines, strict=True)] == entries[3:]
    assert [receipt.hash for receipt in receipts] == [read_admitted(line).hash for line in stream.lines]


def test_one_bad_line_refuses_the_whole_batch_by_line_and_code(stream, refused, append):
    first, second, third, *rest = stream.lines
    for code, breakage in BREAKAGES.items():
        assert refused([first, second, breakage(third), *rest]) == (code, 3)
    assert len(append(stream.lines)) == len(stream.lines)


def test_a_batch_may_reach_its_limit_of_events_and_not_pass_it(stream, refused, append):
    assert len(append(stream.lines[:1] * 1_000)) == 1_000
    assert refused(stream.lines[:1] * 1_001) == ("too_large", 1_001)


def test_a_batch_may_reach_its_limit_of_bytes_and_not_pass_it(refused):
    assert refused([b"x" * 65_535] * 128) == ("malformed", 1)
    assert refused([b"x" * 65_535] * 128 + [b""]) == ("too_large", 129)


def test_nothing_follows_the_seal(stream, refused, append):
    append(stream.lines)
    assert refused(stream.add(WorkflowCompleted()).lines[-1:]) == ("illegal_transition", 1)


def test_a_host_key_cannot_sign_control_events(ledger, refused):
    head = ledger.admission.history("default").heads["control/keys"]
    enrolment = HostEnrolled(public_key=OTHER_HOST.public_key, scope="managed")
    assert refused([EventAuthor(HOST, "default", "control/keys").sign(enrolment, head, TIME).line]) == ("wrong_host", 1)


def test_the_control_key_cannot_sign_a_hosts_events(ledger, home, refused):
    by_control = Stream(signer=load_or_create_signer(home.keys / "control.pem")).sealed().upload(ledger)
    assert refused(by_control.lines) == ("wrong_host", 1)


def test_a_host_cannot_claim_a_scope_above_its_enrolment(ledger, refused, append):
    assert refused(Stream().sealed(scope="managed").upload(ledger).lines) == ("wrong_host", 2)
    ledger.enrol(OTHER_HOST.public_key, "managed")
    assert append(Stream(signer=OTHER_HOST).sealed(scope="managed").upload(ledger).lines)


def test_a_key_counts_only_in_the_team_that_enrolled_it(ledger):
    with pytest.raises(RefusedError) as raised:
        ledger.admission.append("another", Stream(team="another").sealed().lines)
    assert raised.value.code == "unknown_key"


def test_sending_again_returns_the_first_receipts(ledger, stream, append, refused):
    first = append(stream.lines[:4])
    whole = append([*stream.lines[2:], stream.lines[-1]])
    assert whole[:2] == first[2:]
    assert append(stream.lines) == first[:2] + whole[:-1]
    assert append(stream.lines[1:2]) == first[1:2]
    assert [entry.line for entry in logged(ledger)[3:]] == stream.lines
    assert refused([altered(stream.lines[1], time="2025-01-01T00:00:00Z")]) == ("conflict", 1)


def test_concurrent_duplicates_and_conflicts_leave_one_history(ledger, append):
    def attempt(lines):
        try:
            return append(lines)
        except RefusedError as error:
            return error.code

    for _ in range(5):
        stream = Stream().sealed().upload(ledger)
        rival = resign([payload_of(line) | {"time": "2025-01-01T00:00:00Z"} for line in stream.lines])
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(attempt, [stream.lines, rival] * 3))
        kept = list(log.stream_lines(ledger.database, "default", f"run/{stream.run}"))
        winners, losers = (answers[0::2], answers[1::2]) if kept == stream.lines else (answers[1::2], answers[0::2])
        assert kept in (stream.lines, rival)
        assert (winners, losers) == ([append(kept)] * 3, ["conflict"] * 3)


def test_positions_have_no_gaps_whatever_rolls_back_or_interleaves(ledger, append, stream, monkeypatch):
    insert = appends.insert

    def rolled_back(database, sql, *arguments):
        with sql.connection.transaction():
            return insert(database, sql, *arguments) / 0

    with monkeypatch.context() as patched:
        patched.setattr(appends, "insert", rolled_back)
        with pytest.raises(ZeroDivisionError):
            append(stream.lines)
    streams = [stream, *(Stream().sealed().upload(ledger) for _ in range(3))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda one: [append([line]) for line in one.lines], streams))
    assert [entry.position for entry in logged(ledger)] == list(range(1, 4 + 4 * len(stream.lines)))


def test_a_run_changes_hands_only_by_a_recorded_assignment(ledger, append, refused):
    ledger.enrol(OTHER_HOST.public_key, "developer")
    stream = Stream().measured().upload(ledger)
    receipts = append(stream.lines)
    by_former = stream.author.sign(stream.replay.decision(), stream.replay.head, TIME).line
    stream.author = replace(stream.author, signer=OTHER_HOST)
    by_new = stream.add(stream.replay.decision(), WorkflowCompleted()).lines[-2:]
    assert refused(by_new) == ("wrong_host", 1)

    ledger.assign(stream.run, OTHER_HOST.key_id)
    assert refused([by_former]) == ("wrong_host", 1)
    assert append(stream.lines)[:-2] == receipts
    view = ledger.find(stream.run)
    assert (view.host, view.sealed) == (OTHER_HOST.key_id, True)


def test_an_unattended_run_is_abandoned_and_can_never_pass(ledger, append, refused):
    stream = Stream().sealed(rows("P")).upload(ledger)
    append(stream.lines[:-1])
    with holding_lease(HostSession(ledger.local.ledger, "default", HOST.key_id), stream.run, new_lease()):
        ledger.abandon_unattended(HOST.key_id)
    leases.abandon_unattended(ledger.writer, HOST.key_id, attended=[stream.run])
    view = ledger.find(stream.run)
    assert (view.sealed, view.gate.verdict, view.gate.reasons[0].code) == (False, "inconclusive", "run_not_sealed")

    ledger.abandon_unattended(HOST.key_id)
    assert refused(stream.lines[-1:]) == ("illegal_transition", 1)
    view = ledger.find(stream.run)
    assert (view.status, view.gate.verdict) == ("abandoned", "inconclusive")


def test_content_comes_before_the_event_that_names_it(ledger, append, refused, stream):
    """The same bytes, uploaded for another run, do not count."""
    bare = Stream({"rules": [{"passRate": {"min": "0.5"}}]}).sealed()
    assert refused(bare.lines) == ("artifact_missing", 1)
    ledger.put(definition_owner(bare.workflow.digest), [bare.workflow.data])
    assert refused(bare.lines) == ("artifact_missing", 3)
    ledger.put(run_owner(bare.run), [NATIVE])
    assert refused(bare.lines) == ("artifact_missing", 6)
    ledger.put(run_owner(bare.run), [ANSWER])
    assert append(bare.lines)


def test_the_first_event_must_describe_the_workflow_that_it_names(stream, refused):
    lenient = pin({"rules": [{"passRate": {"min": 0}}]}).policy
    lie = altered(stream.lines[0], data=payload_of(stream.lines[0])["data"] | {"policy": lenient})
    assert refused([lie]) == ("wrong_workflow", 1)


@pytest.mark.parametrize("already_stored", [0, 3, 6])
def test_a_well_signed_wrong_decision_is_refused(stream, append, refused, already_stored):
    append(stream.lines[:already_stored])
    data = payload_of(stream.lines[6])["data"]
    assert data["verdict"] == "fail"
    lies = [
        {"verdict": "pass", "reasons": []},
        {"reasons": [data["reasons"][0] | {"observed": "0.99"}]},
        {"policy": OTHER_DIGEST},
        {"inputs": []},
    ]
    for lie in lies:
        batch = [*stream.lines[already_stored:6], altered(stream.lines[6], data=data | lie)]
        assert refused(batch) == ("decision_mismatch", len(batch))


def test_an_append_reads_nothing_of_its_stream_and_a_decision_reads_it_once(ledger, append, sql, monkeypatch):
    stream = Stream().sealed(rows(*"P" * 300), chunk=1).upload(ledger)
    append(stream.lines[:10])
    state_size = "SELECT length(state) FROM evalledger.streams WHERE stream LIKE 'run/%'"
    (early,) = sql(state_size).fetchone()
    append(stream.lines[10:-3])
    reread = []
    monkeypatch.setattr(batches, "read_admitted", lambda line: reread.append(line) or read_admitted(line))
    append(stream.lines[-3:-2])
    assert reread == []
    assert sql(state_size).fetchone()[0] <= early
    append(stream.lines[-2:])
    assert reread == stream.lines[:-2]
