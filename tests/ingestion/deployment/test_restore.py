"""Backing up and restoring as the manual says. What was erased since the backup does not come back."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import ANY

import psycopg
import pytest

from evalledger import LedgerError
from evalledger._home import Home
from evalledger._local.ledger import LocalLedger, open_database
from evalledger_api.operations.traces import TracesHandler
from evalledger_ingestion.control import work
from evalledger_kernel.content import definition_owner
from evalledger_kernel.events.work import DECISIONS
from tests.conftest import new_database
from tests.ingestion.deployment.conftest import POSTGRES_15
from tests.support.paths import FIXTURES, write
from tests.support.scripted_subject import generate
from tests.support.server import Server
from tests.support.streams import Stream
from tests.tools.verify.test_released_formats import write_keys

pytestmark = pytest.mark.slow


@pytest.fixture
def database_url(postgres_15):
    with new_database(postgres_15) as url:
        yield url


class Backups:
    def __init__(self, url):
        self._url = url

    def _run(self, program, *arguments):
        subprocess.run([POSTGRES_15 / program, "--dbname", self._url, *arguments], check=True, capture_output=True)

    def take(self):
        self._run("pg_dump", "--schema", "evalledger", "--format", "custom", "--file", "ledger.dump")

    def restore(self):
        self._run("psql", "--command", "DROP SCHEMA evalledger CASCADE")
        self._run("pg_restore", "--single-transaction", "ledger.dump")


@pytest.fixture
def backups(cli, database_url):
    return Backups(database_url)


@contextmanager
def unreconciled_ledger():
    """Opens the ledger without the reconciling that a command does first."""
    with open_database(home := Home.from_environment()) as database:
        yield LocalLedger(home, database)


def readable(*markers):
    """Returns those of the markers that are in an object that can still be decrypted."""
    found = set()
    with unreconciled_ledger() as local:
        with local.ledger.database.autocommit() as sql:
            stored = sql.execute("SELECT team, owner, digest FROM evalledger.content").fetchall()
        for row in stored:
            with suppress(LedgerError):
                text = local.ledger.content.read(*row.values())
                found.update(marker for marker in markers if marker.encode() in text)
    return found


def answers(cli, *outputs, options=()):
    lines = "".join(json.dumps({"id": f"c{n}", "input": "q", "output": one}) + "\n" for n, one in enumerate(outputs))
    return cli("import", write("answers.jsonl", lines), "--expect-cases", len(outputs), *options).data["runId"]


def report(trace, name, span="1" * 16):
    """Reports a span as another producer. Returns the number of spans that were refused."""
    spans = [{"traceId": trace, "spanId": span, "name": name}]
    with unreconciled_ledger() as local:
        export = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
        return TracesHandler(local.api.caller).store_export(export.encode(), True).total()


def size():
    with unreconciled_ledger() as local:
        return local.ledger.writer("default").size()


def journal(home):
    return sorted(path for path in home.content.glob("erasures/*/*"))


@pytest.mark.parametrize("blob_store", ["folder", "bucket"])
def test_each_kind_of_erasure_is_made_again_once_and_the_auditor_still_sees_the_restore(
    request, blob_store, backups, cli
):
    if blob_store == "bucket":
        request.getfixturevalue("in_bucket")
    whole, partly = answers(cli, "gone-run"), answers(cli, "gone-answer", "kept-answer", "kept-large" * 9_000)
    report("a" * 32, "gone-trace")
    report("b" * 32, "gone-span")
    report("b" * 32, "kept-span", "2" * 16)
    gone, kept = {"gone-run", "gone-answer", "gone-trace", "gone-span"}, {"kept-answer", "kept-span", "kept-large"}
    backups.take()
    backed_up = size()
    for command in (
        ["erase", whole],
        ["erase", partly, "--row", 0],
        ["trace", "erase", "a" * 32],
        ["trace", "erase", f"{'b' * 32}/{'1' * 16}"],
    ):
        assert cli(*command, "--yes").exit == 0
    assert cli("audit").exit == 0

    backups.restore()
    assert (readable(*gone, *kept), cli("audit").error["code"]) == (gone | kept, "log_rolled_back")
    assert (cli("show", whole).data["erased"], readable(*gone, *kept)) == (True, kept)
    assert (report("a" * 32, "gone-trace", "3" * 16), cli("runs").exit, size()) == (1, 0, backed_up + 4)
    assert (cli("audit").error["code"], cli("audit", "--reset").exit) == ("log_forked", 0)
    assert (cli("export", partly, "--out", "bundle").exit, cli("verify", "bundle").exit) == (0, 0)

    backups.restore()
    assert (cli("runs").exit, readable(*gone, *kept)) == (0, kept)


def test_what_expired_stays_expired_though_the_backup_has_no_retention(backups, cli, home, monkeypatch):
    def at(hours):
        monkeypatch.setattr(
            "evalledger._local.ledger.now", lambda: f"{datetime.now(UTC) + timedelta(hours=hours):%FT%T.%f}Z"
        )

    answers(cli, "old-run")
    for hours, name in enumerate(("oldest", "older", "young")):
        at(10 * hours)
        report(str(hours + 1) * 32, name)
    backups.take()
    for kept_for in ("15h", "5h"):
        assert cli("retention", "set", "--evidence", kept_for, "--runs", kept_for, "--yes").exit == 0
        cli("runs")
    assert sorted(path.name[:8] == "expired." for path in journal(home)) == [False, True]

    backups.restore()
    assert cli("retention", "show").data == {"evidence": None, "runs": None, "suites": None, "storage": ANY}
    assert readable("old-run", "oldest", "older", "young") == {"young"}
    assert cli("trace", "show", "2" * 32).data["spans"][0]["unavailable"] == "evidence_expired"
    once = size()
    assert (cli("runs").exit, size()) == (0, once)


def test_a_run_or_a_decision_that_was_open_in_the_backup_is_abandoned_and_erased(backups, cli, ledger):
    running, deciding = Stream().measured().upload(ledger), Stream().sealed().upload(ledger)
    ledger.append([*running.lines, *deciding.lines])
    policy = deciding.workflow.digest
    decision = DECISIONS + "d" * 32
    ledger.put(definition_owner(policy), [deciding.workflow.data])
    work.request_decision(ledger.writer, deciding.run, decision, policy, None)
    backups.take()
    ledger.append(running.decided().lines)
    work.cancel(ledger.writer, decision)
    for stream in (running, deciding):
        ledger.api.runs.erase(stream.run)

    backups.restore()
    shown = [cli("show", stream.run).data for stream in (running, deciding)]
    assert [(one["status"], one["erased"]) for one in shown] == [("abandoned", True), ("succeeded", True)]
    assert cli("audit").exit == 0


@pytest.mark.parametrize(("what", "left"), [((), set()), (("--row", 0), {"second-answer"})])
def test_a_run_that_the_backup_lacks_is_erased_when_its_bundle_is_published_again(backups, cli, what, left):
    cli("runs")
    backups.take()
    run = answers(cli, "first-answer", "second-answer", options=["--out", "bundle"])
    assert cli("erase", run, *what, "--yes").exit == 0
    backups.restore()
    assert (cli("runs").data["runs"], cli("publish", "bundle").data["repeated"]) == ([], False)
    assert (readable("first-answer", "second-answer"), cli("audit").exit) == (left, 0)


def test_an_erased_runs_traces_stay_erased_though_the_backup_lacks_the_run(
    backups, grading_driver, cli, monkeypatch, sandbox
):
    cli("runs")
    backups.take()
    generate(grading_driver, monkeypatch, "check:a")
    trace = cli("trace", "list").data["spans"][0]["traceId"]
    assert cli("erase", grading_driver.run, "--yes").exit == 0
    backups.restore()
    assert (cli("runs").data["runs"], report(trace, "sent-late"), readable("sent-late")) == ([], 1, set())


def test_a_server_repeats_every_teams_erasures_before_it_listens(backups, cli, home, database_url, monkeypatch):
    with monkeypatch.context() as other:
        other.setenv("EVALLEDGER_TEAM", "other")
        run = answers(cli, "gone-run")
        backups.take()
        cli("erase", run, "--yes")
    backups.restore()
    assert readable("gone-run") == {"gone-run"}
    server = Server(home.home, database_url, "--only", "public")
    try:
        assert readable("gone-run") == set()
    finally:
        server.stop()


def test_a_home_that_cannot_sign_still_destroys_and_leaves_the_event_to_one_that_can(backups, cli, home):
    run = answers(cli, "gone-run")
    backups.take()
    cli("erase", run, "--yes")
    backups.restore()
    shutil.move(home.keys / "control.pem", "control.pem")
    assert (cli("show", run).data["erased"], readable("gone-run")) == (False, set())
    shutil.move("control.pem", home.keys)
    assert cli("show", run).data["erased"]


def test_a_journal_that_is_damaged_or_out_of_reach_stops_a_restored_ledger(backups, cli, home):
    run, other = answers(cli, "gone-run"), answers(cli, "kept-run")
    backups.take()
    cli("erase", run, "--yes")
    backups.restore()
    (entry,) = journal(home)
    sound = entry.read_bytes()
    for name, data in ((entry.name, sound[:-1]), (entry.name, b""), (f"{other}.run", sound)):
        entry.with_name(name).write_bytes(data)
        refused = cli("show", run)
        assert (refused.exit, refused.error["code"]) == (6, "journal_damaged")
        entry.with_name(name).unlink()
    entry.write_bytes(sound)

    (home.content / "erasures").rename("unmounted")
    (home.content / "erasures").symlink_to(Path("disk").resolve())
    assert "a link to a folder that is not there" in cli("show", run).error["message"]
    Path("unmounted").rename("disk")
    assert (cli("runs").exit, readable("gone-run", "kept-run")) == (0, {"kept-run"})


def test_an_erasure_that_the_journal_lacks_is_added_by_the_next_command(backups, cli, home):
    """As after a crash between the two, or an upgrade."""
    run = answers(cli, "gone-run")
    report("a" * 32, "gone-trace")
    backups.take()
    assert cli("erase", run, "--yes").exit == cli("trace", "erase", "a" * 32, "--yes").exit == 0
    shutil.rmtree(home.content / "erasures")
    cli("runs")
    backups.restore()
    assert (cli("runs").exit, readable("gone-run", "gone-trace")) == (0, set())


@pytest.mark.parametrize("release", ["format-1", "format-4"])
def test_a_backup_of_an_earlier_release_is_restored_without_what_was_erased_since(
    server, embedded, home, release, monkeypatch
):
    write_keys(home.keys)
    for is_restored in (False, True):
        with new_database(server) as url:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute((FIXTURES / release / "database.sql").read_text())
            shutil.copytree(FIXTURES / release / "content", home.content, dirs_exist_ok=True)
            monkeypatch.setenv("EVALLEDGER_DATABASE_URL", url)
            assert embedded("erase", "latest", "--yes").data["repeated"] == is_restored
            assert embedded("audit", "--reset").exit == 0


@pytest.mark.parametrize("kept_by", ["a copy", "a link"])
def test_an_embedded_home_is_restored_from_its_copy_with_the_newer_journal(embedded, home, kept_by):
    if kept_by == "a link":
        home.content.mkdir(parents=True)
        (home.content / "erasures").symlink_to(write("another disk/.keep", "").parent.resolve())
    run = answers(embedded, "gone-run" * 9_000)
    its_files = set(home.content.glob("??/*"))
    answers(embedded, "kept-run")
    subprocess.run(["cp", "-a", home.home, "backup"], check=True)
    assert embedded("erase", run, "--yes").exit == 0
    assert embedded("trust", "export", "--out", "seen.json").exit == 0

    home.home.rename("lost")
    subprocess.run(["cp", "-a", "backup", home.home], check=True)
    if kept_by == "a copy":
        subprocess.run(["cp", "-a", "lost/content/erasures", home.content], check=True)
    with open_database(home):  # One start of PostgreSQL serves the rest.
        assert embedded("audit", "--trust", "seen.json").error["code"] == "log_rolled_back"
        assert (embedded("show", run).data["erased"], readable("gone-run", "kept-run")) == (True, {"kept-run"})
        # The answer, the native result, and the long text that they share.
        assert [file.exists() for file in its_files] == [False, False, False]
