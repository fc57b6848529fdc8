"""A ledger with a bucket: moving to it, holding every process to it, and its outages."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalledger._home import Home
from evalledger_api.operations.retention import sweep
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import SUITE_FILES
from evalledger_schemas.errors import UnavailableError
from tests.support.ledger import TeamLedger
from tests.support.paths import FIXTURES, MIXED, write
from tests.support.suites import long_answers
from tests.support.uploads import closed_run, upload
from tests.tools.verify.test_released_formats import write_keys

pytestmark = pytest.mark.slow

LONG = "an answer that is too long for the database " * 2_000


def large_import(cli, padding=100_000):
    """Imports a run whose native file is too large for the database."""
    return cli("import", write("large.json", MIXED.read_bytes() + b" " * padding))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exports_whole(cli, run):
    out = f"bundle-{len(list(Path().glob('bundle-*')))}"
    return cli("export", run, "--out", out).exit == 0 and cli("verify", out).data["notChecked"] == []


def another_home(home, monkeypatch):
    shutil.copytree(home.keys, "second/keys")
    monkeypatch.setenv("EVALLEDGER_HOME", "second")
    return Home.from_environment()


def test_files_and_journal_move_to_the_bucket_by_themselves_and_a_copy_brings_them_home(cli, home, s3, monkeypatch):
    kept, erased = (large_import(cli, padding).data["runId"] for padding in (100_000, 100_001))
    cli("erase", erased, "--yes")
    before = files(home.content)
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", s3.url)
    assert exports_whole(cli, kept)
    assert (len(before), before.items() < s3.objects(s3.url).items(), files(home.content)) == (2, True, {})

    monkeypatch.delenv("EVALLEDGER_CONTENT_URL")
    for name, data in s3.objects(s3.url).items():
        write(home.content / name, data)
    assert exports_whole(cli, kept)
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", f"{s3.url}-renamed")
    assert (exports_whole(cli, kept), files(home.content)) == (True, {})


def test_a_released_ledger_keeps_its_evidence_when_a_bucket_is_set(in_bucket, cli, sql, home):
    released = FIXTURES / "format-4"
    sql((released / "database.sql").read_text())
    write_keys(home.keys)
    shutil.copytree(released / "content", home.content)
    assert cli("audit").exit == 0
    assert "tool:orders/look_up" in cli("evidence", "latest", "--all").out
    assert files(released / "content").items() < in_bucket.objects(in_bucket.url).items()
    assert (cli("export", "--out", "bundle").exit, cli("verify", "bundle").exit) == (0, 0)


def test_a_home_without_the_files_cannot_be_the_first_to_use_the_bucket(cli, home, s3, monkeypatch):
    run = large_import(cli).data["runId"]
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", s3.url)
    with monkeypatch.context() as elsewhere:
        another_home(home, elsewhere)
        assert (cli("runs").error["code"], s3.objects(s3.url)) == ("content_store_mismatch", {})
    assert cli("doctor").exit == 0
    monkeypatch.setenv("EVALLEDGER_HOME", "second")
    assert exports_whole(cli, run)


@pytest.mark.parametrize("url", ["", "{}-other"])
def test_a_process_with_no_bucket_or_another_one_is_refused_and_stores_nothing(in_bucket, cli, home, monkeypatch, url):
    assert cli("runs").exit == 0
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", url.format(in_bucket.url))
    refused = large_import(cli)
    assert (refused.exit, refused.error["code"]) == (6, "content_store_mismatch")
    assert (files(home.content), in_bucket.objects(f"{in_bucket.url}-other")) == ({}, {})


def test_a_process_that_was_running_before_the_move_neither_stores_erases_nor_forgets_a_file(
    cli, ledger, home, s3, sql, monkeypatch
):
    run = large_import(cli).data["runId"]
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", s3.url)
    cli("runs")
    native = digest(Path("large.json").read_bytes())
    for attempt in (
        lambda: ledger.put("run/a", [bytes(100_000)]),
        lambda: ledger.content.read("default", f"run/{run}", native),
        lambda: ledger.api.runs.erase(run),
    ):
        with pytest.raises(UnavailableError, match="set EVALLEDGER_CONTENT_URL"):
            attempt()
    ((file,),) = sql("UPDATE evalledger.content SET wrapped_key = NULL WHERE digest = %s RETURNING file", [native])
    ledger.content.remove_destroyed_files()
    assert (files(home.content), file in s3.objects(s3.url)) == ({}, True)
    cli("runs")
    assert file not in s3.objects(s3.url)


def test_a_process_with_another_content_key_is_refused_at_its_start_or_its_first_write(cli, ledger, home, monkeypatch):
    other = another_home(home, monkeypatch)
    write(other.keys / "content.key", os.urandom(32))
    early = TeamLedger(other, ledger.database)
    ledger.put("run/a", [b"first"])
    for data in (b"small", bytes(100_000)):
        with pytest.raises(UnavailableError, match=r"another key than this home's keys/content\.key"):
            early.put("run/b", [data])
    refused = cli("import", MIXED)
    assert (refused.exit, refused.error["code"], files(other.content)) == (6, "content_key_mismatch", {})
    assert (cli("doctor").exit, cli("runs").exit) == (6, 0)


def test_an_outage_is_never_taken_for_a_lost_object_and_the_same_request_works_afterwards(
    in_bucket, relay, grading_driver, ledger
):
    grading_driver.answers(LONG)
    data = os.urandom(3 << 20)
    ledger.put("run/a", [data])
    attempts = [
        (1 << 20, lambda: ledger.put("run/b", [data]) or ledger.content.read("default", "run/b", digest(data))),
        (1 << 20, lambda: ledger.content.read("default", "run/a", digest(data))),
        (0, lambda: ledger.api.runs.answer(grading_driver.run, 0).answer),
    ]
    for passed, attempt in attempts:
        relay.cut(after=passed)
        with pytest.raises(UnavailableError, match="cannot reach the content bucket") as raised:
            attempt()
        assert (raised.value.code, relay.url in raised.value.message) == ("bucket_unavailable", False)
        relay.mend()
        assert attempt()


def test_an_outage_is_not_taken_for_missing_evidence(in_bucket, relay, ledger):
    spans = [{"traceId": "a" * 32, "spanId": "1" * 16, "name": "long"}]
    spans[0]["attributes"] = [{"key": f"k{n}", "value": {"stringValue": LONG[:16_000]}} for n in range(8)]
    ledger.store_spans(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode(), True)
    relay.cut()
    with pytest.raises(UnavailableError, match="cannot reach the content bucket"):
        ledger.api.traces.page("a" * 32)
    relay.mend()
    assert [one.unavailable for one in ledger.api.traces.page("a" * 32).items] == [None]


def test_an_erasure_in_an_outage_destroys_the_keys_is_not_acknowledged_and_is_finished_later(
    in_bucket, relay, cli, ledger, sql
):
    run = large_import(cli).data["runId"]
    ((file,),) = sql("SELECT file FROM evalledger.content WHERE owner = %s AND file IS NOT NULL", [f"run/{run}"])
    relay.cut()
    with pytest.raises(UnavailableError, match="cannot reach the content bucket"):
        ledger.api.runs.erase(run)
    assert sql("SELECT count(wrapped_key) FROM evalledger.content WHERE owner LIKE 'run/%'").fetchone() == (0,)
    relay.mend()
    sweep(ledger.local.ledger, "default")
    names = in_bucket.objects(in_bucket.url)
    assert (file in names, [name.rpartition("/")[2] for name in names if "erasures" in name]) == (False, [f"{run}.run"])


def test_doctor_tries_the_bucket_and_names_what_is_wrong_with_it(in_bucket, cli, monkeypatch):
    def finding():
        (found,) = (check for check in cli("doctor").data["checks"] if check["name"] == "bucket")
        return f"{found['status']}: {found['message']}"

    assert finding().startswith("ok: ")
    assert not any(name.startswith("probes") for name in in_bucket.objects(in_bucket.url))
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", "s3://versioned")
    in_bucket.client.create_bucket(Bucket="versioned")
    in_bucket.client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    assert finding().startswith("warning: s3://versioned keeps old versions")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    assert finding() == "failed: the content bucket answered SignatureDoesNotMatch to PutObject"


def test_boto3_is_imported_only_for_a_bucket(cli):
    script = "import sys; from evalledger._cli.main import main; sys.exit(main(['runs']) or 'boto3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_missing_boto3_is_explained(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "evalledger_ingestion.content.bucket", raising=False)
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", "s3://ledgers")
    assert "extra `s3`" in cli("runs").error["message"]


def test_suite_erasure_and_the_sweep_delete_only_their_own_objects(in_bucket, relay, cli, ledger, sql):
    erased, barred, unused, kept = (letter * 100_000 for letter in (b"e", b"b", b"u", b"k"))
    first = closed_run(ledger.api, upload(ledger.api, erased=erased, kept=kept))
    second = closed_run(ledger.api, upload(ledger.api, barred=barred, kept=kept))
    upload(ledger.api, unused=unused, kept=kept)
    query = "SELECT file FROM evalledger.content WHERE digest = %s"
    names = {data: sql(query, [digest(data)]).fetchone()[0] for data in (erased, barred, unused, kept)}

    def left():
        objects = in_bucket.objects(in_bucket.url)
        return {data for data, name in names.items() if name in objects}

    assert left() == {erased, barred, unused, kept}
    assert (cli("erase", first, "--suite", "--yes").exit, left()) == (0, {barred, unused, kept})
    assert (cli("erase", second, "--file", "barred", "--yes").exit, left()) == (0, {unused, kept})
    sql("UPDATE evalledger.unswept SET touched_at = touched_at - interval '25 hours'")
    relay.cut()
    with pytest.raises(UnavailableError):
        sweep(ledger.local.ledger, "default")
    relay.mend()
    assert (cli("runs").exit, left(), cli("audit").exit) == (0, {kept}, 0)
    assert ledger.content.read("default", SUITE_FILES, digest(kept)) == kept


def test_long_answers_are_in_the_bucket_once_and_an_erased_one_is_not(in_bucket, cli):
    def stored_answers():
        return sum(map(len, in_bucket.objects(in_bucket.url).values())) // 100_000

    run = cli("import", long_answers(100_000)[0]).data["runId"]
    assert (stored_answers(), exports_whole(cli, run)) == (10, True)
    assert cli("erase", run, "--row", "3", "--yes").exit == 0
    assert (stored_answers(), cli("export", run, "--out", "after").exit, cli("verify", "after").exit) == (9, 0, 0)
