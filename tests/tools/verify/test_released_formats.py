"""What a release wrote must open for ever. The files of `fixtures/format-*` are never made again."""

import hashlib
import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from evalledger._client import archives
from evalledger_host.grants.config import read_config
from evalledger_ingestion.admission.batches import Admission
from tests.support.paths import FIXTURES, MIXED, REPOSITORY, write
from tests.support.streams import payload_of

RELEASED = FIXTURES / "format-1"
MANIFEST = json.loads((RELEASED / "bundle" / "manifest.json").read_bytes())


@pytest.mark.parametrize("trust", [("--key", RELEASED / "host.pub.pem"), ("--trust", RELEASED / "trust.json")])
def test_a_released_bundle_verifies(embedded, trust):
    answer = embedded("verify", RELEASED / "bundle", *trust)
    assert (answer.exit, answer.data["gate"]["verdict"], len(answer.codes)) == (0, "fail", 7)
    assert "10 rows against the native result, read again" in answer.data["checked"]


def test_the_same_files_still_pin_to_the_same_workflow_version(embedded):
    data = embedded("import", MIXED, "--gate", RELEASED / "gate.yaml", "--bundle-only").data
    assert data["workflow"] == MANIFEST["workflow"]


def test_a_released_bundle_is_published_and_projected(ledger, sql, any_date):
    sql("TRUNCATE evalledger.events, evalledger.positions, evalledger.logs, evalledger.streams")
    admission = Admission(ledger.database, ledger.content)
    opening, *keys = (line.encode() for line in json.loads((RELEASED / "trust.json").read_bytes())["keys"])
    admission.open_log("default", opening)
    admission.append("default", keys)
    archives.publish(ledger.api, RELEASED / "bundle")
    assert ledger.find(MANIFEST["run"]).counts.passed == 7


def write_keys(folder):
    """Each key is the first letter of its name, 32 times."""
    for name in ("host", "control", "log", "recovery"):
        key = Ed25519PrivateKey.from_private_bytes(name[:1].encode() * 32)
        write(folder / f"{name}.pem", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    write(folder / "content.key", b"k" * 32)


def restore(released, sql, home):
    """Loads a release's database, and gives the home its keys and content."""
    sql((released / "database.sql").read_text())
    write_keys(home.keys)
    shutil.copytree(released / "content", home.content)


def test_a_released_database_is_migrated_whole_and_gains_checkpoints(cli, sql, home):
    """`database.sql` is a dump of a ledger that the release made, and `content` its files."""
    restore(RELEASED, sql, home)
    before = sql("TABLE evalledger.events").fetchall()
    assert cli("migrate").data["applied"] == [2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
    shown = cli("show").data
    assert (shown["counts"]["passed"], shown["rows"][0]["label"]) == (7, "T07")
    assert (cli("audit").data["logSize"], sql("TABLE evalledger.events").fetchall()) == (10, before)
    assert cli("trust", "rotate", "log", "--recovery-key", home.keys / "recovery.pem").exit == 0
    assert cli("export", "--out", "bundle").exit == cli("verify", "bundle").exit == 0
    again = cli("import", MIXED).data  # Today's reader makes a run of its own.
    assert (again["alreadyRecorded"], again["counts"]) == (False, shown["counts"])
    assert cli("compare", shown["runId"], again["runId"]).codes == ["baseline_outdated"]


def test_a_released_export_with_every_control_event_is_audited_and_its_bundle_verifies(embedded):
    released = FIXTURES / "format-2"
    audited = embedded("audit", released / "log", "--trust", released / "trust.json").data
    assert (audited["runs"], audited["decisions"], len(audited["tainted"])) == (3, 2, 1)
    verified = embedded("verify", released / "bundle", "--trust", released / "trust.json").data
    assert (verified["gate"]["verdict"], verified["managed"], verified["notChecked"]) == ("pass", True, [])
    types = {payload_of(line)["type"] for line in (released / "log" / "log.jsonl").read_bytes().splitlines()}
    assert (
        sum(
            kind.partition(".")[0] not in ("workflow", "framework", "artifact", "measurements", "gate")
            for kind in types
        )
        == 16
    )


def test_a_released_remote_run_with_metered_calls_verifies_and_its_files_mean_the_same(embedded):
    released = FIXTURES / "format-3"
    verified = embedded("verify", released / "bundle", "--key", released / "host.pub.pem").data
    assert (verified["metered"]["calls"], verified["cost"]["coverage"]) == (2, "complete")
    assert "2 rows against the native result, read again" in verified["checked"]
    assert embedded("validate", released / "suite").data["workflow"] == verified["workflow"]
    assert read_config(released / "config.yaml").teams["default"].max_usd == "5"


def test_a_released_export_with_passes_labels_and_a_baseline_is_audited_and_its_bundle_verifies(embedded):
    released = FIXTURES / "format-4"
    audited = embedded("audit", released / "log", "--trust", released / "trust.json").data
    assert (audited["runs"], audited["decisions"]) == (2, 3)
    verified = embedded("verify", released / "bundle", "--trust", released / "trust.json").data
    assert [reason["code"] for reason in verified["ownDecision"]["gate"]["reasons"]] == ["review_pending"]
    assert verified["gate"]["verdict"] == verified["decisions"][-1]["gate"]["verdict"] == "pass"


def test_a_released_database_keeps_its_evidence_labels_and_proposals(cli, sql, home):
    released = FIXTURES / "format-4"
    restore(released, sql, home)
    for _ in ("as stored", "as rebuilt"):
        assert cli("check", "latest", "--gate", released / "gate.yaml").exit == 0
        assert "tool:orders/look_up" in cli("evidence", "latest", "--all").out
        assert [one["comment"] for one in cli("label", "list").data["labels"]] == ["read and agreed"]
        assert [one["phase"] for one in cli("proposal", "list").data["proposals"]] == ["reviewed"]
        assert cli("audit").exit == cli("rebuild").exit == 0


def test_released_bundles_with_gate_method_4_verify_and_their_workflow_files_mean_the_same(embedded):
    released = FIXTURES / "format-5"
    assert embedded("audit", released / "log", "--trust", released / "trust.json").data["decisions"] == 2
    verified = embedded("verify", released / "bundle", "--trust", released / "trust.json")
    assert (verified.codes, verified.data["counts"]["passed"]) == (["grader_changed"], 3)
    assert embedded("pack", released / "suite").data["workflow"] == verified.data["workflow"]
    offline = embedded("verify", released / "offline-bundle", "--key", released / "host.pub.pem").data
    assert (offline["gate"]["verdict"], offline["counts"]["passed"]) == ("pass", 7)


def test_a_released_ledger_with_a_journal_of_erasures_opens_whole_and_takes_new_events(
    cli, sql, home, monkeypatch, any_date
):
    released = FIXTURES / "format-5"
    restore(released, sql, home)
    size = len((released / "log" / "log.jsonl").read_bytes().splitlines())
    assert cli("audit", "--trust", released / "trust.json").data["logSize"] == size
    _, first = (run["runId"] for run in cli("runs").data["runs"])
    assert [row["label"] is None for row in cli("show", first, "--all").data["rows"]].count(True) == 1
    monkeypatch.setenv("EVALLEDGER_CONFIG", str(released / "suite" / "config.yaml"))
    assert cli("evaluator", "import", released / "suite" / "evaluators.yaml").data["new"] == []
    assert cli("publish", released / "offline-bundle").exit == 0
    assert cli("audit").data["runs"] == 3


def test_released_bundles_with_gate_method_5_and_several_variants_verify_and_their_files_mean_the_same(embedded):
    released = FIXTURES / "format-6"
    trust = ("--trust", released / "trust.json")
    assert embedded("audit", released / "log", *trust).data["decisions"] == 4
    verified = embedded("verify", released / "bundle", *trust)
    assert (verified.data["ownDecision"]["gate"]["verdict"], verified.data["notChecked"]) == ("pass", [])
    assert verified.codes == ["pass_rate_below_min", "regressions_above_max"]
    assert sorted(figure["observed"] for figure in verified.data["gate"]["figures"]) == ["0.6", "1"]
    executed = embedded("verify", released / "suite-bundle", *trust).data
    assert embedded("pack", released / "suite").data["workflow"] == executed["workflow"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("0001_ledger", "c11dc479f9ef0212"),
        ("0002_team_server", "66fba4431bab6eb7"),
        ("0003_grading", "ac7024cf6522b75c"),
        ("0004_console", "e07cdd34b27b4779"),
        ("0005_append", "755a9c1a5f6a2cc2"),
        ("0007_recorders", "e44b216ecd919029"),
        ("0008_label_requests", "b36e4ae394db7130"),
        ("0009_host_keys", "873ca178b7e8e41a"),
        ("0010_shared_texts", "f5efdb3bff438d7f"),
    ],
)
def test_a_released_migration_is_never_edited(name, start):
    script = REPOSITORY / f"ingestion/evalledger_ingestion/store/migrations/{name}.sql"
    assert hashlib.sha256(script.read_bytes()).hexdigest()[:16] == start


def test_a_released_run_with_partly_priced_calls_verifies(embedded):
    released = FIXTURES / "format-7"
    verified = embedded("verify", released / "metered-bundle", "--key", released / "metered-host.pub.pem").data
    assert (verified["metered"]["calls"], verified["cost"]) == (2, {"knownUsd": "0.062", "coverage": "partial"})


def test_a_released_ledger_that_the_recorders_wrote_opens_and_takes_new_events(cli, sql, home, any_date):
    released = FIXTURES / "format-8"
    restore(released, sql, home)
    shown = cli("show").data
    assert (shown["counts"]["passed"], shown["rows"][0]["label"]) == (7, "T07")
    assert cli("publish", FIXTURES / "format-5" / "offline-bundle").exit == 0
    assert cli("audit", "--trust", released / "trust.json").data["runs"] == 2
