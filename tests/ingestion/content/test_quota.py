"""The limit on a team's storage."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from evalledger_ingestion.content.quota import Quota
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import UnavailableError
from tests.support.grading_driver import judge, plan
from tests.support.paths import MIXED
from tests.support.server import WITHOUT_A_WORKER, problem
from tests.support.streams import Stream
from tests.support.uploads import archive, closed_run, upload, version

MIB = 1 << 20
SPANS = {"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "ab" * 16, "spanId": "cd" * 8}]}]}]}


def is_refused(act):
    with pytest.raises(UnavailableError, match="may store") as raised:
        act()
    return raised.value.code == "storage_full"


@pytest.mark.slow
def test_a_full_team_takes_nothing_new_but_closes_its_runs_and_erases(serve, database_url, embedded, monkeypatch):
    server = serve(database_url, *WITHOUT_A_WORKER, "--team-storage-mb", 1)
    with closing(server.first_team()) as team, closing(team.host()) as host, closing(server.new_team()) as other:
        monkeypatch.setenv("EVALLEDGER_SERVER", server.url)
        monkeypatch.setenv("EVALLEDGER_TOKEN", team.admin_token)
        embedded("host", "enrol", embedded("host", "key").data["file"])
        embedded("import", MIXED, "--bundle-only", "--out", "bundle")
        imported = PinnedWorkflow.read(Path("bundle/workflow.json").read_bytes())
        finishing, runaway = (team.stream() for _ in range(2))
        host.append([*finishing.lines[:2], *runaway.lines[:2]])

        too_much = archive(version(a=b"a" * (MIB // 2), b=b"b" * (MIB // 2)), b"a" * (MIB // 2), b"b" * (MIB // 2))
        assert problem(team.http("POST", "/api/v1/workflows", content=too_much.read())) == (507, "storage_full")
        assert team.admin.retention.storage().used_bytes < MIB // 2
        workflow = upload(team.admin, filler=b"f" * (MIB - 5_000))
        filler = closed_run(team.admin, workflow)
        host.put(run_owner(finishing.run), [b"r" * 100_000])

        assert is_refused(lambda: upload(team.admin, small=b"small"))
        assert is_refused(lambda: team.admin.runs.retry(filler))
        assert is_refused(lambda: team.admin.transfers.request_import(archive(imported, b"x", folder="results")))
        assert is_refused(lambda: host.put(run_owner(Stream().run), [b"for a run not yet opened"]))
        assert team.http("POST", "/v1/traces", json=SPANS).status_code == 507
        assert embedded("publish", "bundle").error["code"] == embedded("import", MIXED).error["code"] == "storage_full"
        upload(other.admin, small=b"small")

        host.append(finishing.lines[2:])
        assert is_refused(lambda: host.put(run_owner(runaway.run), [b"r" * MIB]))
        assert (team.admin.runs.get(finishing.run).sealed, team.admin.runs.get(runaway.run).cause) == (
            True,
            "storage_full",
        )
        assert "stored    1.1 MiB of 1.0 MiB" in embedded.text("retention", "show").out
        assert embedded("erase", filler, "--yes").exit == 0
        assert embedded("publish", "bundle").exit == 0


def test_a_server_has_a_limit_by_default(team):
    assert team.admin.retention.storage().limit_bytes == 100 << 30


def test_a_home_has_no_limit_unless_one_is_set(cli, monkeypatch):
    assert cli("retention", "show").data["storage"] == {"usedBytes": 0, "limitBytes": None}
    monkeypatch.setenv("EVALLEDGER_TEAM_STORAGE_MB", "3")
    assert cli("retention", "show").data["storage"]["limitBytes"] == 3 * MIB


def test_large_uploads_that_arrive_together_never_pass_the_limit(ledger, blobs):
    ledger.content.quota = Quota(MIB)

    def store(number):
        with suppress(UnavailableError):
            ledger.put(f"run/{number}", [bytes([number]) * 300_000])

    store(0)
    with ThreadPoolExecutor(8) as hosts:
        list(hosts.map(store, range(1, 17)))
    assert 1 <= len(blobs()) <= 3
    assert ledger.api.retention.storage().used_bytes == 300_000 * len(blobs())


def test_the_count_follows_concurrent_uploads_repeats_and_erasures(ledger, sql):
    ledger.content.quota = Quota(100 * MIB)

    def act(seed):
        chance = random.Random(seed)
        data = bytes([chance.randrange(60)]) * chance.choice([10, 1_000, 70_000])
        ledger.put("run/a", [data, b"%d" % seed])
        if chance.random() < 0.2:
            sql("UPDATE evalledger.content SET wrapped_key = NULL WHERE digest = %s", [digest(data)])

    with ThreadPoolExecutor(4) as hosts:
        list(hosts.map(act, range(200)))
    ((readable,),) = sql("SELECT sum(size) FROM evalledger.content WHERE wrapped_key IS NOT NULL")
    assert ledger.api.retention.storage().used_bytes == readable
    assert len(sql("TABLE evalledger.usage").fetchall()) <= 101


def test_a_full_team_pays_for_no_new_grading_pass(grading_driver, cli, ledger, monkeypatch):
    grading_driver.save(judge())
    grading_driver.answers("yes")
    ledger.put("run/filler", [bytes(MIB)])
    monkeypatch.setenv("EVALLEDGER_TEAM_STORAGE_MB", "1")
    assert (
        cli("grade", grading_driver.run, "--plan", grading_driver.file(plan("judge"))).error["code"] == "storage_full"
    )
    assert cli("show", grading_driver.run).data["selectedPass"] is None
