"""Managed runs: a client asks, and worker processes make them."""

import signal
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from evalledger._home import now
from evalledger_host.managed.claimed_run import finish_claimed_run
from evalledger_host.recording import recorder
from evalledger_host.recording.recorder import SigningHost
from evalledger_host.remote.client import HostClient
from evalledger_ingestion.control import leases
from evalledger_kernel.archive import ArchiveMember, archive_name, write_archive
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner
from evalledger_kernel.paging import all_items
from evalledger_schemas.api import ClaimRequest
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.workflow import PackedFile
from tests.support.cli import eventually, finish, processes_naming, start
from tests.support.paths import CANCELLED, DATASET, EXAMPLE, MIXED, write
from tests.support.server import problem
from tests.support.streams import HOST, OTHER_HOST, Stream, payload_of, pin, started
from tests.support.suites import shell, suite

pytestmark = pytest.mark.slow

HANGS = "[ $case = c2 ] && touch /out/waiting && sleep 600"


def events(team, run):
    return [payload_of(entry.line) for entry in all_items(team.admin.runs.events, run)]


def endings(team, run):
    attempts = [event["data"] for event in events(team, run) if event["type"] == "framework.attempted"]
    return [(attempt["status"], attempt["cause"]) for attempt in attempts if attempt["status"] != "started"]


def request(team, workflow=None, *files):
    workflow = workflow or pin()
    archive = write_archive([ArchiveMember.of("workflow.json", workflow.data), *files])
    team.http("POST", "/api/v1/workflows", content=b"".join(archive))
    return team.admin.runs.request(workflow.digest, "suite").run_id


def claim(host, lease="0", run=None):
    return host.claim(ClaimRequest(lease=lease * 32, can_execute=True, run=run))


def test_a_client_gets_the_verdict_even_when_its_worker_is_killed_mid_run(team, remote, sandbox, home, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("ci"))
    first = team.worker("first")
    client = start("run", EXAMPLE, "--managed", "--out", "bundle")
    eventually(lambda: processes_naming(first.home / "work"))
    first.stop(signal.SIGKILL)
    second = team.worker("second")
    answer = finish(client)
    run = answer.data["runId"]
    assert (answer.exit, answer.data["attempts"], answer.data["host"]) == (0, 2, second.data["host"])
    assert (answer.data["counts"]["passed"], answer.data["isolation"], answer.data["managed"]) == (19, "sandbox", True)
    assert endings(team, run) == [("runner_error", "host_lost"), ("succeeded", None)]
    assert sorted(Counter(found.row.case for found in team.admin.runs.rows(run).items).values()) == [1] * 20
    assert (home.host_key.exists(), processes_naming(first.home / "work")) == (False, [])
    assert (remote("verify", "bundle").data["logSize"], remote("audit").exit) == (team.size(), 0)
    assert second.stop() == 0


def test_failed_cases_are_not_retried_and_a_retry_child_starts_afresh(team, remote, sandbox):
    team.worker("worker")
    parent = remote("run", shell("date +%s%N"), "--managed").data
    Path("suite/cases.csv").unlink()
    child = remote("retry", parent["runId"][:8])
    assert (child.exit, child.data["parent"], child.data["workflow"]) == (1, parent["runId"], parent["workflow"])
    assert [endings(team, run["runId"]) for run in (parent, child.data)] == [[("succeeded", None)]] * 2
    outputs = [remote("show", run["runId"]).data["rows"][0]["savedAnswer"]["output"] for run in (parent, child.data)]
    assert outputs[0] != outputs[1]


def test_cancelling_stops_the_sandbox_and_a_stopping_worker_hands_its_run_on(team, remote, sandbox):
    def hanging(worker):
        return eventually(lambda: list(worker.home.glob("work/*/*/writable/subject-*/writable/out/waiting")))

    first, client = team.worker("first"), start("run", shell(HANGS), "--managed")
    hanging(first)
    assert (first.stop(), processes_naming(first.home / "work")) == (0, [])
    second = team.worker("second")
    hanging(second)
    client.send_signal(signal.SIGINT)
    answer = finish(client)
    assert (answer.exit, answer.data["status"], answer.data["cancelRequested"]) == (3, "cancelled", True)
    assert (answer.data["counts"]["passed"], answer.data["explanation"]) == (2, "the run was interrupted")
    assert (processes_naming(second.home / "work"), remote("cancel", "latest").data["repeated"]) == ([], True)


def test_a_commands_own_run_can_be_cancelled_from_elsewhere(either, home, sandbox):
    running = start("run", shell(HANGS))
    eventually(lambda: list(home.work.glob("*/writable/subject-*/writable/out/waiting")))
    assert either("erase", "latest", "--yes").error["code"] == "run_open"
    assert either("cancel", "latest").exit == 0
    answer = finish(running)
    assert (answer.exit, answer.data["status"], answer.data["managed"]) == (3, "cancelled", False)
    assert either("retry", "latest").error["code"] == "suite_incomplete"


def test_with_no_server_the_command_is_the_worker(cli, sandbox):
    gate = write("gate.yaml", "rules:\n  - provenance: {hosts: [managed]}\n  - passRate: {min: 0.8}\n")
    answer = cli("run", DATASET, "--managed", "--gate", gate, "--out", "bundle")
    assert (answer.exit, answer.data["managed"], cli("verify", "bundle").exit) == (0, True, 0)


def test_a_client_with_no_key_imports_through_a_worker_once_for_the_same_bytes(team, remote):
    worker = team.worker("worker", "--imports-only")
    first = remote("import", MIXED, "--out", "bundle")
    again = remote("import", write("copy.json", MIXED.read_bytes()))
    assert (first.exit, first.data["origin"], first.data["host"]) == (1, "imported", worker.data["host"])
    assert (again.data["runId"], again.data["alreadyRecorded"]) == (first.data["runId"], True)
    assert "10 rows against the native result, read again" in remote("verify", "bundle").data["checked"]
    assert remote("retry", "latest").error["code"] == "not_runnable"


def test_a_client_with_no_key_is_told_to_run_with_managed(remote, home, sandbox):
    refused = remote("run", EXAMPLE)
    assert (refused.exit, "--managed" in refused.error["message"], home.host_key.exists()) == (4, True, False)


def test_a_worker_for_imports_only_leaves_a_suite_in_the_queue(team, remote):
    team.worker("worker", "--imports-only")
    queued = request(team)
    assert remote("import", CANCELLED).data["status"] == "cancelled"
    assert team.admin.runs.get(queued).status == "queued"


def test_a_broken_result_file_is_refused_by_the_command_and_inconclusive_at_a_worker(team, remote, home):
    broken = write("broken.json", MIXED.read_bytes()[:-500])
    assert remote("import", broken).exit == 2
    run = team.admin.submit_results([broken]).run_id
    with closing(team.host(HOST, "managed")) as host:
        finish_run(team, home, host, HOST, claim(host), executes=False)
    view = team.admin.wait(run)
    assert (view.status, view.gate.verdict) == ("invalid_input", "inconclusive")


@pytest.mark.parametrize(
    ("runner", "status", "why"),
    [
        ({"packages": ["--index-url=http://127.0.0.1:9"]}, "invalid_input", "not a package's name"),
        ({"entry": "../../keys/host.pem"}, "invalid_input", "not a file of the suite"),
        ({"version": "1 @ file:///x"}, "invalid_input", "one exact version"),
        ({"framework": "remote"}, "unsupported", "runs only"),
    ],
)
def test_a_worker_checks_a_workflow_that_no_command_of_ours_packed(team, remote, home, sandbox, runner, status, why):
    version = pin().version
    files = [PackedFile(path="task.py", executable=False, digest=digest(b""))]
    changed = version.suite.model_copy(
        update={"runner": version.suite.runner.model_copy(update=runner), "files": files}
    )
    empty = ArchiveMember.of(archive_name("files", digest(b"")), b"")
    run = request(team, type(pin()).of(version.model_copy(update={"suite": changed})), empty)
    with closing(team.host(HOST, "managed")) as host:
        finish_run(team, home, host, HOST, claim(host))
    shown = remote("show", run).data
    assert (shown["status"], shown["attempts"], shown["gate"]["verdict"]) == (status, 1, "inconclusive")
    assert why in shown["explanation"]


def test_a_worker_runs_nothing_that_asks_for_more_than_it_allows(cli, sandbox, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_WORKER_MAX_SECONDS", "59")
    answer = cli("run", suite(timeoutSeconds=60), "--managed")
    assert (answer.exit, answer.data["status"]) == (3, "unsupported")
    assert "`timeoutSeconds` up to 59" in answer.data["explanation"]


def test_a_file_that_a_worker_read_does_not_count_as_a_managed_hosts_result(cli):
    gate = write("gate.yaml", "rules: [{provenance: {hosts: [managed, ci]}}]")
    answer = cli("import", MIXED, "--managed", "--gate", gate)
    assert (answer.exit, answer.codes) == (1, ["host_not_allowed"])


def test_a_requested_run_goes_only_to_a_managed_host(ledger):
    ledger.put(definition_owner(pin().digest), [pin().data])
    with pytest.raises(RefusedError, match="not a managed host"):
        ledger.assign(ledger.api.runs.request(pin().digest, "suite").run_id, HOST.key_id)


def finish_run(team, home, host, signer, claimed, executes=True):
    (folder := Path(f"job-{time.monotonic_ns()}")).mkdir()
    return finish_claimed_run(
        home.worker_resources(executes),
        SigningHost(signer, team.name, "managed", now, print),
        host,
        claimed,
        folder,
        lambda: False,
    )


class Died(BaseException):
    pass


def test_wherever_a_worker_dies_the_next_resumes_and_records_no_row_twice(team, remote, home, monkeypatch):
    monkeypatch.setattr(recorder, "_FLUSH_EVENTS", 1)
    monkeypatch.setattr(recorder, "_CHUNK_BYTES", 2_500)
    append, attempts = HostClient.append, []
    with closing(team.host(HOST, "managed")) as first, closing(team.host(OTHER_HOST, "managed")) as second:
        for appends in range(20):
            run, left = team.admin.submit_results([MIXED], expect_cases=10 + appends).run_id, iter(range(appends))

            def append_until_death(lines, left=left):
                if lines and next(left, None) is None:
                    raise Died
                append(first, lines)

            first.append = append_until_death
            try:
                finish_run(team, home, first, HOST, claim(first), False)
                break
            except Died:
                first.release(run, "0" * 32)
            finish_run(team, home, second, OTHER_HOST, claim(second, "1"), False)
            second.release(run, "1" * 32)
            view = team.admin.runs.get(run)
            attempts.append(view.attempts)
            assert (view.sealed, view.counts.passed, view.counts.failed) == (True, 7, 3)
            remote("export", run, "--out", run)
            assert "10 rows against the native result, read again" in remote("verify", run).data["checked"]
    assert (attempts[:5], set(attempts[5:]), 9 < appends < 19) == ([1, 1, 2, 2, 1], {1}, True)
    assert remote("audit").exit == 0


def test_a_run_has_one_holder_and_its_former_host_is_shut_out(team):
    run = request(team)
    with closing(team.host(HOST, "managed")) as first, closing(team.host(OTHER_HOST, "managed")) as second:
        stream = Stream(team=team.name, run=run)
        stream.add(stream.workflow.opening("suite", None, None), started())
        assert problem(team.ingest(stream.lines))[1] == "wrong_host"
        claimed, size = claim(first), team.size()
        assert (claimed.run, claim(first), team.size()) == (run, claimed, size)
        renamed = Stream(team=team.name, run=run)
        assert problem(team.ingest(renamed.add(pin().opening("other", None, None)).lines))[1] == "illegal_transition"
        first.append(stream.lines[:1])
        first.renew(run, "0" * 32)
        assert (claim(second, "1"), claim(first, "2"), first.renew(run, "2" * 32).held) == (None, None, False)

        team.server.sql("UPDATE evalledger.leases SET until = now() WHERE team = %s", [team.name])
        assert (claim(second, "1").run, first.renew(run, "0" * 32).held) == (run, False)
        with pytest.raises(RefusedError, match="belongs to"):
            first.append(stream.lines)


def test_a_run_gets_three_attempts_when_its_workers_are_lost(team, home, sandbox, monkeypatch):
    def dies(recorder, execution, is_cancelled):
        recorder.start_attempt("1", "sandbox", "in_process")
        recorder.flush()
        raise Died

    monkeypatch.setattr("evalledger_host.managed.claimed_run.run_attempt", dies)
    run = team.admin.submit(EXAMPLE).run_id
    with closing(team.host(HOST, "managed")) as host:
        for _ in range(3):
            with pytest.raises(Died):
                finish_run(team, home, host, HOST, claim(host))
            host.release(run, "0" * 32)
        facts = finish_run(team, home, host, HOST, claim(host))
        assert (endings(team, run), facts.decided.gate.verdict) == ([("runner_error", "host_lost")] * 3, "inconclusive")


def test_a_run_that_is_taken_over_too_often_is_abandoned(team):
    run, takeovers = request(team), 0
    with closing(team.host(HOST, "managed")) as host:
        while claim(host, "1"):
            host.release(run, "1" * 32)
            takeovers += 1
    view = team.admin.runs.get(run)
    assert (takeovers, view.status, view.cause) == (leases.MAX_ASSIGNMENTS, "abandoned", "too_many_takeovers")


def test_what_no_host_will_finish_is_abandoned_and_can_never_pass(team, remote):
    cancelled, unclaimed, waiting, silent = request(team), request(team), request(team), team.stream()
    team.ingest(silent.lines[:-1])
    assert remote("cancel", cancelled).exit == 0
    age = "UPDATE evalledger.streams SET touched_at = now() - %s::interval WHERE stream = 'run/' || %s"
    for run, interval in ((unclaimed, "25 hours"), (waiting, "23 hours"), (silent.run, "11 minutes")):
        team.server.sql(age, [interval, run])
    for run, cause in ((cancelled, "cancelled"), (unclaimed, "not_claimed"), (silent.run, "host_lost")):
        view = team.admin.wait(run)
        assert (view.status, view.cause, view.gate.verdict) == ("abandoned", cause, "inconclusive")
    assert team.admin.runs.get(waiting).status == "queued"
    assert problem(team.ingest(silent.lines))[1] == "illegal_transition"
    assert remote("export", cancelled).error["code"] == "not_sealed"


def test_the_queue_is_rebuilt_from_the_log_in_its_order(team, remote):
    runs = [request(team) for _ in range(3)]
    team.admin.runs.cancel(runs.pop(1))
    table = "SELECT stream, seq, hash, state, open_for_host, requested_at FROM evalledger.streams WHERE team = %s"
    before = sorted(team.server.sql(table, [team.name]))
    team.server.sql("DELETE FROM evalledger.streams WHERE team = %s AND stream LIKE '%%run/%%'", [team.name])
    assert (remote("rebuild").exit, sorted(team.server.sql(table, [team.name]))) == (0, before)
    with closing(team.host(HOST, "managed")) as host:
        assert [claim(host, lease).run for lease in "01"] == runs


def test_a_worker_needs_a_key_with_the_managed_scope(team, remote, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_TEAM", team.name)
    refused = remote("worker", "--imports-only")
    assert (refused.exit, "--scope managed" in refused.error["message"]) == (4, True)
    remote("host", "enrol", remote("host", "key").data["file"], "--scope", "CI")
    assert remote("worker", "--imports-only").error["code"] == "wrong_host"


def test_a_worker_stops_when_its_key_is_retired(team, remote):
    worker = team.worker("worker", "--imports-only")
    remote("host", "retire", worker.data["host"])
    assert worker.process.wait(60) == 4


def test_a_worker_needs_a_sandbox(remote, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert remote("worker").error["code"] == "sandbox_unavailable"
