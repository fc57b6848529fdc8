"""What a release wrote must open for ever. The files of `fixtures/format-1` are never made again."""

import hashlib
import json

import pytest

from evalledger_ingestion.admission.admit import Admission
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_projections import runs
from evalledger_projections.projector import Projector
from tests.support.places import FIXTURES, MIXED, REPOSITORY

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


def test_a_released_log_is_admitted_and_projected(ledger, sql):
    sql("TRUNCATE evalledger.events, evalledger.positions, evalledger.logs, evalledger.streams")
    admission, bundle = Admission(ledger.database, ledger.content), RELEASED / "bundle"
    opening, *keys = (line.encode() for line in json.loads((RELEASED / "trust.json").read_bytes())["keys"])
    admission.open_log("default", opening)
    admission.append("default", keys)
    ledger.put(definition_owner(MANIFEST["workflow"]), [(bundle / "workflow.json").read_bytes()])
    ledger.put(run_owner(MANIFEST["run"]), [path.read_bytes() for path in bundle.glob("artifacts/sha256/*")])
    admission.append("default", (bundle / "events.jsonl").read_bytes().splitlines())
    Projector(ledger.database, "default").reach()
    with ledger.database.transaction() as ours:
        assert runs.find(ours, "default", MANIFEST["run"]).counts.passed == 7


def test_a_released_migration_is_never_edited():
    script = REPOSITORY / "ingestion/evalledger_ingestion/store/migrations/0001_ledger.sql"
    assert hashlib.sha256(script.read_bytes()).hexdigest()[:16] == "c11dc479f9ef0212"
