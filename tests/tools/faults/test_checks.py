"""Each of the harness's checks holds for a sound ledger, and fails for one that was tampered with."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random
from threading import Event

import pytest

from evalledger import LedgerError
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.log.checkpoint import Checkpoint
from faults import clients, suites
from faults.checks import Checks
from faults.hosts import RecordingHost
from faults.observations import Observations, ViolationError
from tests.support.cli import eventually
from tests.support.grading_driver import plan, validator
from tests.support.streams import HOST

pytestmark = pytest.mark.slow

FINISHING = Event()
FINISHING.set()


def record(team, observations):
    host = RecordingHost(team.server.internal_url, team.name, HOST, observations, Random(0))
    with closing(host.client):
        host.record_a_run(FINISHING)


def read(team, observations, name="reader"):
    clients.read(team.admin, observations, Random(0), name, FINISHING)


@pytest.fixture
def checks(team):
    """The checks for a team in which a host has recorded a run and a reader has seen it."""
    team.admin.hosts.enrol(HOST.public_key, "developer")
    observations = Observations()
    record(team, observations)
    read(team, observations)
    server = team.server
    return Checks(
        team.admin, server.url, team.admin_token, server.database_url, Path("auditor").resolve(), observations, {}
    )


def fails(check, words):
    with pytest.raises(ViolationError, match=words):
        check()


def rewrite(team, position, as_position):
    """Overwrites the event at `position` with the one at `as_position`."""
    stored = "notification_id = (SELECT notification_id FROM evalledger.positions WHERE team = %s AND position = %s)"
    query = f"UPDATE evalledger.events SET state = (SELECT state FROM evalledger.events WHERE {stored}) WHERE {stored}"
    assert team.server.sql(query, [team.name, as_position, team.name, position]) == 1


def test_an_event_that_is_lost_or_doubled_is_found(checks, team):
    check, last = checks.acknowledged_events_are_there_once, checks.observations.receipts[-1][1].position
    check()
    team.server.sql("DELETE FROM evalledger.positions WHERE team = %s AND position = %s", [team.name, last])
    fails(check, f"is not at position {last}")
    rewrite(team, last - 1, last - 2)
    fails(check, "is in the log 2 times")


def test_a_run_that_nobody_was_told_of_is_found(checks, team):
    record(team, Observations())
    fails(checks.acknowledged_events_are_there_once, "the runs are not those")


def test_a_lost_file_or_answer_is_found_even_after_it_was_once_read(checks, team):
    check, observations = checks.acknowledged_objects_are_readable, checks.observations
    check()
    ((run, result_file),) = observations.result_files.items()
    observations.result_files[run] = "sha256:" + "0" * 64
    fails(check, "does not name the result file")
    observations.result_files[run] = result_file
    team.server.sql("DELETE FROM evalledger.content WHERE team = %s AND digest = %s", [team.name, result_file])
    with pytest.raises(LedgerError):
        check()
    team.server.sql("DELETE FROM evalledger.content WHERE team = %s AND owner = %s", [team.name, f"run/{run}"])
    fails(check, "has lost an answer")


def test_a_verdict_that_a_run_did_not_earn_is_found(checks, team, sandbox):
    check, observations = checks.runs_have_the_verdicts_that_they_earned, checks.observations
    team.worker("worker")
    Path("suite").mkdir()
    suites.have_a_suite_run(team.admin, observations, Random(1), Path("suite"))
    ((run, suite),) = observations.suites.items()
    assert suite.should_pass
    check()
    checks.acknowledged_objects_are_readable()
    observations.suites[run] = replace(suite, should_pass=False, outputs=["another"])
    fails(check, "earned a fail in the sandbox, and is pass")
    fails(checks.acknowledged_objects_are_readable, "passed with other answers")
    observations.suites[run] = suite
    observations.killed_attempts.add((suite.name, 1))
    fails(check, "is a pass, though its last attempt was cut short")


def test_a_log_that_contradicts_a_checkpoint_is_found(checks, team):
    check, seen = checks.no_checkpoint_contradicts_an_earlier_one, checks.observations.checkpoints["reader"]
    record(team, checks.observations)
    read(team, checks.observations)
    check()
    seen.append(seen[0])
    fails(check, "saw the log shrink")
    seen[-1] = Checkpoint.sign(Signer(bytes(32)), seen[1].origin, seen[1].size, seen[1].root)
    fails(check, "is not signed")
    seen.pop()
    rewrite(team, seen[0].size, seen[0].size - 1)
    fails(check, f"contradicts the checkpoint of {seen[0].size} ")


@pytest.mark.parametrize(
    ("tampering", "table"),
    [
        ("DELETE FROM evalledger.view_rows WHERE team = %s AND native_index = 3", "view_rows"),
        ("UPDATE evalledger.streams SET hash = 'other' WHERE team = %s AND starts_with(stream, 'run/')", "streams"),
    ],
)
def test_what_a_rebuild_changes_is_found(checks, team, tampering, table):
    checks.projections_equal_a_rebuild()
    assert team.server.sql(tampering, [team.name]) == 1
    fails(checks.projections_equal_a_rebuild, f"a rebuild changed {table}")
    checks.projections_equal_a_rebuild()


def test_a_reader_notices_a_view_that_is_behind_or_has_changed(checks, team):
    observations = checks.observations
    ((run, view),) = observations.sealed_views.items()
    observations.sealed_views[run] = view.model_copy(update={"attempts": 2})
    fails(lambda: read(team, observations), "changed")
    fails(checks.projections_equal_a_rebuild, "a reader was shown")
    observations.progress[HOST.key_id] = run, len(observations.recorded[run]) + 1
    fails(lambda: read(team, observations), "rows after")
    line, receipt = observations.receipts[-1]
    observations.receipts.append((line, receipt.model_copy(update={"position": receipt.position + 1})))
    fails(lambda: read(team, observations), "came after a receipt")


def test_an_audit_that_fails_is_found(checks, team):
    checks.audit_passes()
    team.server.sql("DELETE FROM evalledger.view_rows WHERE team = %s AND native_index = 3", [team.name])
    fails(checks.audit_passes, "audit exited 5.*projection_mismatch")


def test_a_call_that_is_made_twice_or_not_accounted_for_is_found(served, checks, team, tool):
    served.save(validator("paid"))
    served.worker()
    clients.have_answers_graded(team.admin, checks.observations, Random(0), Path.cwd())
    ((run, answers),) = checks.observations.graded.items()
    check, made = checks.no_call_is_paid_for_twice, Counter(call["answer"] for call in tool.calls)
    for calls, words in [
        (Counter(), "never called"),
        (made + Counter(answers[:1]), "called 2 times"),
        (made - Counter(answers[:1]), "scored with no call"),
        (made + Counter(["another"]), "with no permit"),
    ]:
        checks.calls = calls
        fails(check, words)
    checks.calls = made
    check()
    again = team.admin.passes.request(run, {"plan": plan(enrichment="paid")})
    eventually(lambda: team.admin.passes.get(again.pass_id).closed)
    fails(check, "the ledger has spent")
    checks.calls = Counter(call["answer"] for call in tool.calls)
    fails(check, "called 2 times")
