"""Format 9 must open for ever: commits, tags, slices, quarantines, ZIP bundles, and the pytest and command runners."""

import zipfile

import pytest

from evalledger_schemas.bundle import Manifest
from tests.support.paths import FIXTURES
from tests.tools.verify.test_released_formats import restore

RELEASED = FIXTURES / "format-9"
TRUST = ("--trust", RELEASED / "trust.json")
SOURCE = {
    "commit": "1b97deb4e7b5c606d394101e44733611839728da",
    "branch": "faster",
    "repository": "example.org/team/agent",
    "pullRequest": None,
    "dirty": False,
    "asserted": False,
}
# The code, the rule, the observed value and the bound of each reason that `suite` got against its baseline.
REASONS = [
    ("pass_rate_below_min", 1, "0.8", "0.9"),
    ("pass_rate_below_min", 2, "0.666666666666", "0.75"),
    ("regressions_above_max", 3, "1", "0"),
    ("ratio_above_max", 5, "1.869565217391", "1.2"),
    ("mean_non_inferior_undecided", 4, "7", "73"),
]


def reasons_of(gate):
    return [(reason["code"], reason["rule"], reason["observed"], reason["bound"]) for reason in gate["reasons"]]


@pytest.fixture
def restored(cli, sql, home):
    """The command line on the released database, with its keys and content."""
    restore(RELEASED, sql, home)
    return cli


def test_a_released_zip_bundle_verifies_against_the_baseline_that_it_holds(embedded):
    verified = embedded("verify", RELEASED / "bundle.zip", "--key", RELEASED / "host.pub.pem").data
    gate = verified["gate"]
    assert (gate["verdict"], reasons_of(gate), verified["source"]) == ("fail", REASONS, SOURCE)
    assert (gate["reasons"][1]["group"], gate["quarantine"]["cases"]) == ("959a45d44e6fcf58", [0])
    assert "8 rows against the native result, read again" in verified["checked"]


def test_a_released_pytest_run_verifies(embedded):
    verified = embedded("verify", RELEASED / "pytest-bundle.zip", *TRUST).data
    assert (verified["framework"], verified["gate"]["verdict"], verified["source"]) == ("pytest", "pass", SOURCE)
    assert "2 rows against the native result, read again" in verified["checked"]


def test_a_released_junit_import_verifies_with_the_labels_of_another_run(embedded):
    verified = embedded("verify", RELEASED / "agreement-bundle.zip", *TRUST)
    assert (verified.data["framework"], verified.codes) == ("junit", ["agreement_not_shown"])
    assert "2 rows against the native result, read again" in verified.data["checked"]


@pytest.mark.parametrize(("bundle", "gates"), [("bundle.zip", []), ("pytest-bundle.zip", ["release"])])
def test_a_released_manifest_names_its_governed_gates(bundle, gates):
    manifest = zipfile.Path(RELEASED / bundle, "manifest.json").read_bytes()
    assert Manifest.model_validate_json(manifest).governed_gates == gates


@pytest.mark.parametrize(("suite", "bundle"), [("suite", "bundle.zip"), ("pytest-suite", "pytest-bundle.zip")])
def test_a_released_suite_still_packs_to_the_same_workflow_version(embedded, suite, bundle):
    verified = embedded("verify", RELEASED / bundle, *TRUST).data
    assert embedded("pack", RELEASED / suite).data["workflow"] == verified["workflow"]


def test_a_released_log_is_audited(embedded):
    audited = embedded("audit", RELEASED / "log", *TRUST).data
    assert (audited["logSize"], audited["runs"], audited["decisions"], audited["tainted"]) == (72, 5, 5, [])


def test_a_released_database_shows_its_tags_and_commits(restored):
    for _ in ("as stored", "as rebuilt"):
        shown = restored("show", "latest", "--all").data
        assert (shown["managed"], shown["source"]) == (True, SOURCE | {"asserted": True})
        assert reasons_of(shown["gate"]) == REASONS
        tags = {row["label"]: row["savedAnswer"]["tags"] for row in shown["rows"]}
        assert (tags["c1"]["category"], tags["c1"]["language"]) == (["safety"], ["de"])
        assert [run["source"]["branch"] for run in restored("runs", "--branch", "main").data["runs"]] == ["main"]
        assert restored("audit", *TRUST).exit == restored("rebuild").exit == 0


def test_a_released_database_takes_new_events(restored, any_date):
    published = restored("publish", RELEASED / "bundle.zip")
    assert published.exit == 0, published.out
    decided = restored("gate", "latest", "--gate", RELEASED / "suite" / "gate.yaml").data
    assert reasons_of(decided["gate"]) == REASONS
    audited = restored("audit", *TRUST).data
    assert (audited["runs"], audited["decisions"]) == (6, 7)


def test_a_run_is_erased_from_a_released_database_and_keeps_its_verdict(restored):
    assert restored("erase", "latest", "--yes").exit == 0
    shown = restored("show", "latest", "--all").data
    assert ([row["label"] for row in shown["rows"]], reasons_of(shown["gate"])) == ([None] * 8, REASONS)
    assert restored("export", "--out", "erased.zip").exit == restored("verify", "erased.zip", *TRUST).exit == 0
    assert restored("audit", *TRUST).exit == 0
