"""`Client()` with no server uses the home's own ledger, and does the work that it queues."""

import subprocess
import sys

import pytest

import evalledger
from tests.support.cli import processes_naming
from tests.support.paths import MIXED, REPOSITORY, write


@pytest.fixture
def client(cli):
    with evalledger.Client() as opened:
        yield opened


def test_it_reads_the_ledger_of_the_command_line(cli, client):
    recorded = cli("import", MIXED).data["runId"]
    assert client.runs.get("latest").run_id == recorded


def test_submitted_results_are_decided_with_no_worker(cli, client):
    run = client.wait(client.submit_results([MIXED]).run_id)
    assert (run.sealed, run.counts.failed > 0, run.gate.verdict == "pass") == (True, True, False)
    assert cli("show", "latest").data["runId"] == run.run_id


def test_the_same_results_are_decided_again_against_another_baseline(client):
    gate = write("gate.yaml", "name: bot\nrules:\n  - regressions: {max: 0}\n")
    baseline = client.submit_results([MIXED]).run_id
    first = client.wait(client.submit_results([MIXED], gate=gate).run_id)
    second = client.wait(client.submit_results([MIXED], gate=gate, baseline=baseline).run_id)
    assert (second.run_id, first.gate.verdict, second.gate.verdict) == (first.run_id, "inconclusive", "pass")


def test_a_requested_decision_is_made(client):
    run = client.submit_results([MIXED]).run_id
    assert client.decisions.request(run, {}).closed


@pytest.mark.slow
def test_a_submitted_suite_is_run(client, sandbox):
    run = client.wait(client.submit(REPOSITORY / "examples/dataset").run_id)
    assert (run.gate.verdict, run.counts.passed, run.isolation) == ("pass", 4, "sandbox")


def test_a_token_without_a_server_is_refused(home):
    with pytest.raises(evalledger.BadInputError, match="EVALLEDGER_SERVER is not"):
        evalledger.Client(token="evl_default_abc")
    assert not home.home.exists()


def test_a_closed_client_says_so(client):
    client.close()
    with pytest.raises(evalledger.BadInputError, match="closed"):
        client.runs.page()


@pytest.mark.slow
def test_a_program_that_never_closes_its_client_leaves_no_database_running(home):
    program = "import evalledger; client = evalledger.Client(); print(client.runs.page().items)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
    assert [one for one in processes_naming(home.postgres) if "postgres" in one.name()] == []
