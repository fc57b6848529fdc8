"""The first release that erased suites' files wrote `fixtures/format-7`, which is never made again."""

import hashlib
import shutil

import pytest

from evalledger_kernel.canonical import digest
from tests.support.paths import FIXTURES, MIXED, REPOSITORY
from tests.support.streams import payload_of
from tests.tools.verify.test_released_formats import write_keys

RELEASED = FIXTURES / "format-7"


@pytest.fixture
def released(sql, home):
    sql((RELEASED / "database.sql").read_text())
    write_keys(home.keys)
    shutil.copytree(RELEASED / "content", home.content)


def test_a_released_log_with_erased_files_is_audited(embedded):
    events = [payload_of(line) for line in (RELEASED / "log" / "log.jsonl").read_bytes().splitlines()]
    erased = [event["data"]["digests"] for event in events if event["type"] == "files.erased"]
    assert erased == [[digest(b"its own")], [digest(b"leaked")]]
    assert embedded("audit", RELEASED / "log", "--trust", RELEASED / "trust.json").data["logSize"] == len(events)


def test_a_released_ledger_keeps_its_suites_their_erasures_and_its_count(released, cli, blobs):
    whole, leaky, erased = (run["runId"] for run in cli("runs").data["runs"])
    before = cli("retention", "show").data
    assert (before["suites"], len(blobs())) == (36_500 * 86_400, 1)
    assert "`key`, erased from this ledger for good" in cli("retry", leaky).error["message"]
    assert "`own`" in cli("retry", erased).error["message"]
    assert (cli("erase", whole, "--suite", "--yes").data["kept"], blobs()) == ([digest(b"in both")], [])
    assert cli("retention", "show").data["storage"]["usedBytes"] == before["storage"]["usedBytes"] - 70_000
    assert cli("audit", "--trust", RELEASED / "trust.json").exit == 0


def test_a_released_ledger_is_upgraded_and_its_runs_are_projected_again(released, cli, sql):
    before = {run for (run,) in sql("SELECT run FROM evalledger.view_runs")}
    assert cli("migrate").data["applied"] == [7, 8, 9, 10, 11]
    assert {run["runId"] for run in cli("runs").data["runs"]} == before
    assert len(before) == 3
    assert sql("SELECT max(notification_id) FROM evalledger.view_cursors").fetchone()[0] >= 13


def test_an_upgraded_ledger_takes_and_projects_new_events(released, cli):
    run = cli("import", MIXED).data["runId"]
    assert cli("show", run).data["counts"]["passed"] == 7
    assert cli("audit", "--trust", RELEASED / "trust.json").exit == 0


def test_the_released_migration_is_never_edited():
    script = REPOSITORY / "ingestion/evalledger_ingestion/store/migrations/0006_storage.sql"
    assert hashlib.sha256(script.read_bytes()).hexdigest()[:16] == "e21c3b7f82cdf812"
