"""Erasing and expiring the files of uploaded suites."""

import shutil
from contextlib import closing

import pytest

from evalledger._home import now
from evalledger_api.operations.session import Session
from evalledger_ingestion.control import suites
from evalledger_kernel.canonical import digest
from evalledger_schemas.api import ClaimRequest
from evalledger_schemas.base import time_after
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.releases import ProposalRequest
from tests.support.ledger import TeamLedger
from tests.support.paths import FIXTURES
from tests.support.releases import STEPS, take_steps
from tests.support.server import problem
from tests.support.streams import HOST
from tests.support.suites import shell
from tests.support.uploads import archive, closed_run, upload, version
from tests.tools.verify.test_released_formats import write_keys

OWN, SHARED, LARGE = b"its own", b"in both", b"large" * 20_000


def days_later(monkeypatch, days):
    monkeypatch.setattr("evalledger._local.ledger.now", lambda: time_after(now(), days * 86_400))


def test_a_suite_goes_with_its_last_run_and_leaves_what_other_versions_have(cli, ledger, stored, blobs):
    workflow = upload(ledger.api, own=OWN, shared=SHARED, large=LARGE)
    first, second = closed_run(ledger.api, workflow), closed_run(ledger.api, workflow)
    other = closed_run(ledger.api, upload(ledger.api, shared=SHARED))
    assert (cli("erase", first, "--yes").exit, stored(OWN, SHARED, LARGE)) == (0, {OWN, SHARED, LARGE})
    assert (cli("erase", second, "--yes").exit, stored(OWN, SHARED, LARGE), blobs()) == (0, {SHARED}, [])
    refused = cli("retry", second).error
    assert (refused["code"], "`large` and 1 more" in refused["message"]) == ("content_erased", True)
    assert (cli("erase", other, "--yes").exit, stored(SHARED), cli("audit").exit) == (0, set(), 0)


@pytest.mark.slow
def test_an_erased_suite_can_be_uploaded_and_run_again(cli, sandbox):
    folder = shell("")
    run = cli("run", folder, "--managed").data["runId"]
    erased = cli("erase", run, "--suite", "--yes").data
    assert digest((folder / "cases.csv").read_bytes()) in erased["erased"]
    assert (cli("show", run).data["erased"], cli("retry", run).error["code"]) == (False, "content_erased")
    assert cli("erase", run, "--suite", "--yes").data["repeated"]
    assert cli("run", folder, "--managed").exit == 0


@pytest.mark.slow
def test_a_suite_with_an_erased_file_cannot_be_run_again(cli, sandbox):
    folder = shell("")
    run = cli("run", folder, "--managed").data["runId"]
    assert cli("erase", run, "--file", "./cases.csv", "--yes").exit == 0
    refused = cli("run", folder, "--managed").error
    assert (refused["code"], "`cases.csv`" in refused["message"]) == ("content_erased", True)


def test_a_version_is_not_erased_under_a_queued_run(cli, ledger, stored):
    workflow = upload(ledger.api, own=OWN, shared=SHARED)
    upload(ledger.api, shared=SHARED)
    run = ledger.api.runs.request(workflow, "suite").run_id
    assert cli("erase", workflow, "--yes").error["code"] == "run_open"
    ledger.api.runs.cancel(run)
    done = cli("erase", workflow, "--yes").data
    assert (done["erased"], done["kept"], stored(OWN, SHARED)) == ([digest(OWN)], [digest(SHARED)], {SHARED})


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([], "usage"),
        (["--file", "own"], "usage"),
        (["latest", "--suite", "--row", 0], "usage"),
        (["latest", "--file", "absent"], "file_not_found"),
        (["--file", digest(b"absent")], "file_not_found"),
        ([digest(b"absent")], "workflow_not_found"),
    ],
)
def test_a_mistaken_erasure_erases_nothing(cli, ledger, stored, arguments, code):
    closed_run(ledger.api, upload(ledger.api, own=OWN))
    assert (cli("erase", *arguments, "--yes").error["code"], stored(OWN)) == (code, {OWN})


@pytest.mark.slow
def test_a_leaked_file_goes_from_every_version_and_a_queued_run_says_so(team, remote):
    first, second = upload(team.admin, key=LARGE), upload(team.admin, renamed=LARGE, own=OWN)
    queued = team.admin.runs.request(second, "suite").run_id
    assert remote("erase", first, "--file", "key", "--yes").data["erased"] == [digest(LARGE)]
    assert team.admin.retention.erase_file(digest(LARGE)).repeated
    again = team.http("POST", "/api/v1/workflows", content=archive(version(third=LARGE), LARGE).read())
    assert problem(again) == (410, "content_erased")
    with closing(team.host(HOST, "managed")) as worker:
        assert worker.claim(ClaimRequest(lease="0" * 32, can_execute=True)).run == queued
        with pytest.raises(BadInputError, match="`renamed`"):
            list(worker.suite(queued))
    assert (team.admin.runs.get(queued).cause, remote("audit").exit) == ("suite_erased", 0)
    assert team.admin.retention.erase_suite(second).erased == [digest(OWN)]


def test_a_file_that_is_erased_during_its_upload_does_not_stay(ledger, stored, monkeypatch):
    upload(ledger.api, key=OWN)
    allow_again = suites.allow_reupload

    def erased_first(writer, digests):
        ledger.api.retention.erase_file(digest(OWN))
        allow_again(writer, digests)

    monkeypatch.setattr(suites, "allow_reupload", erased_first)
    with pytest.raises(BadInputError, match="for good"):
        upload(ledger.api, again=OWN)
    assert stored(OWN) == set()


@pytest.mark.parametrize("option", ["--suites", "--runs"])
def test_suites_expire_unless_a_queued_run_or_a_proposal_has_them(cli, ledger, home, stored, monkeypatch, option):
    contents = old, queued, proposed, used = b"old", b"queued", b"proposed", b"used"
    closed_run(ledger.api, upload(ledger.api, file=old))
    ledger.api.runs.request(upload(ledger.api, file=queued), "suite")
    ledger.api.proposals.propose(ProposalRequest(gate="default", workflow=upload(ledger.api, file=proposed)))
    days_later(monkeypatch, 400)
    assert (cli("runs").exit, stored(*contents)) == (0, {old, queued, proposed})

    upload(TeamLedger(home, ledger.database).api, file=used)
    assert cli("retention", "set", option, "30d").error["code"] == "usage"
    assert "suites    kept for 30d" in cli.text("retention", "set", option, "30d", "--yes").out
    assert (cli("runs").exit, stored(*contents), cli("audit").exit) == (0, {queued, proposed, used}, 0)


@pytest.mark.slow
def test_a_gates_active_suite_outlasts_its_last_run_expiry_and_the_sweep(cli, ledger, sql, stored, monkeypatch):
    author = Session.of_token(ledger.local.ledger, ledger.local.first_administrator())

    def activate(workflow):
        asked = ProposalRequest(policy=ledger.api.runs.workflow(workflow).policy, workflow=workflow)
        made = author.proposals.propose(asked)
        assert take_steps(cli, {"id": made.id, "digest": made.digest}, *STEPS).exit == 0

    active = upload(ledger.api, file=OWN)
    activate(active)
    upload(ledger.api, file=SHARED)
    assert (cli("erase", closed_run(ledger.api, active), "--yes").exit, stored(OWN, SHARED)) == (0, {OWN, SHARED})
    sql("UPDATE evalledger.unswept SET touched_at = touched_at - interval '25 hours'")
    assert (cli("runs").exit, stored(OWN, SHARED)) == (0, {OWN})
    assert cli("retention", "set", "--suites", "30d", "--yes").exit == 0
    with monkeypatch.context() as later:
        days_later(later, 400)
        assert (cli("runs").exit, stored(OWN)) == (0, {OWN})

    activate(upload(ledger.api, file=LARGE))
    days_later(monkeypatch, 400)
    assert (cli("runs").exit, stored(OWN, LARGE), cli("audit").exit) == (0, {LARGE}, 0)


def test_a_restored_database_loses_erased_files_again(cli, ledger, sql, stored):
    workflow = upload(ledger.api, own=OWN, shared=SHARED, key=b"key")
    upload(ledger.api, shared=SHARED, key=b"key")
    tables = ("events", "logs", "positions", "streams", "content", "suites")
    for table in tables:
        sql(f"CREATE TABLE backup_{table} AS TABLE evalledger.{table}")
    ledger.api.retention.erase_suite(workflow)
    ledger.api.retention.erase_file(digest(b"key"))
    size = ledger.writer.size()
    for table in tables:
        sql(f"DELETE FROM evalledger.{table}; INSERT INTO evalledger.{table} TABLE backup_{table}")
    assert stored(OWN, SHARED, b"key") == {OWN, SHARED, b"key"}
    assert (cli("runs").exit, stored(OWN, SHARED, b"key"), ledger.writer.size()) == (0, {SHARED}, size)
    with pytest.raises(BadInputError, match="for good"):
        upload(ledger.api, key=b"key")
    upload(ledger.api, own=OWN)
    assert (cli("runs").exit, stored(OWN)) == (0, {OWN})


def test_the_files_that_an_earlier_release_stored_survive_a_sweep_and_are_erased(cli, sql, home):
    released = FIXTURES / "format-4"
    sql((released / "database.sql").read_text())
    write_keys(home.keys)
    shutil.copytree(released / "content", home.content)
    readable = "SELECT owner, digest FROM evalledger.content WHERE wrapped_key IS NOT NULL ORDER BY 1, 2"
    before = sql(readable).fetchall()
    runs = cli("runs").data["runs"]
    sql("UPDATE evalledger.unswept SET touched_at = now() - interval '2 days'")
    assert cli("runs").exit == cli("runs").exit == 0
    assert (sql("TABLE evalledger.unswept").fetchall(), sql(readable).fetchall()) == ([], before)
    files = {name for owner, name in before if owner == "definition/files"}
    versions = {name for (name,) in sql("SELECT workflow FROM evalledger.suites")} | {runs[0]["workflow"]}
    erased = {name for one in versions for name in cli("erase", one, "--yes").data["erased"]}
    assert (len(files), erased, cli("audit").exit) == (5, files, 0)
