"""`show`, `compare`, `report` and `logs` on bundles: what a ledger would say, of what was verified."""

import csv
import json
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from evalledger._backend.bundles.api import BundleApi
from evalledger._backend.connection import open_api
from evalledger._local.verification import open_with_trust
from evalledger_kernel.paging import all_items
from evalledger_schemas.errors import BadInputError, VerificationError
from tests.support.grading_driver import assertion, plan
from tests.support.paths import FIXTURES, write
from tests.support.releases import NO_REGRESSION, imported, matrix, policy, refusal
from tests.support.suites import workflow

ONLY_IN_A_LEDGER = ("position", "standing")


def without(data, *names):
    return {name: value for name, value in data.items() if name not in names}


def exported(cli, run, name):
    assert cli("export", run, "--out", name).exit == 0
    cli("trust", "export", "--out", f"{name}.json")
    return name, "--trust", f"{name}.json"


@pytest.fixture
def regressed(embedded):
    """Writes main.zip and pr.zip with no ledger. The second breaks `refund`, and mends `greeting`."""
    names = ["greeting", "refund", "address"]
    old = imported(embedded, "-++", "--bundle-only", "--out", "main.zip", names=names)
    options = ["--gate", policy(NO_REGRESSION), "--baseline", "main.zip", "--bundle-only", "--out", "pr.zip"]
    new = imported(embedded, "+-+", *options, names=names)
    return old.data["runId"], new.data["runId"]


@pytest.mark.slow
def test_a_graded_run_that_was_decided_again_reads_as_it_does_in_its_ledger(grading_driver, elsewhere):
    cli = grading_driver.cli
    grading_driver.save(assertion("polite", "/output", "equals", value="please"))
    runs = []
    for outputs in (("please", "please", "now", "please"), ("please", "now", "please", "now")):
        grading_driver.answers(*outputs)
        grading_driver.grade(plan("polite"))
        runs.append(grading_driver.run)
    old, new = runs
    assert (
        cli("gate", new, "--gate", policy({"regressions": {"max": 0, "score": "polite"}}), "--baseline", old).exit == 1
    )
    bundle = exported(cli, new, "new")

    for options in ((), ("--all",), ("--limit", 1)):
        shown = elsewhere("show", *bundle, *options).data
        assert without(shown, *ONLY_IN_A_LEDGER, "bundles") == without(
            cli("show", new, *options).data, *ONLY_IN_A_LEDGER
        )
    host, grader = shown["bundles"][0]["signers"]
    assert host == shown["host"] != grader
    in_ledger, in_bundle = cli.text("show", new).out.splitlines(), elsewhere.text("show", *bundle).out.splitlines()
    differing = {line.split()[0] for line in set(in_ledger) ^ set(in_bundle)}
    assert differing - {"`evalledger"} == {"position", "verified"}

    for decision in ((), ("--decision", new[:8])):
        cli("report", new, *decision, "--csv", "ledger.csv")
        assert elsewhere("report", *bundle, *decision, "--csv", "bundle.csv").exit == 0
        assert Path("bundle.csv").read_text() == Path("ledger.csv").read_text()

    expected = cli("compare", old, new)
    assert (expected.exit, expected.data["counts"]["regressed"]) == (1, 2)
    for baseline in (exported(cli, old, "old")[0], old[:8]):
        compared = elsewhere("compare", baseline, *bundle)
        assert (compared.exit, without(compared.data, "bundles")) == (1, expected.data)

    with open_api() as ledger, open_with_trust(Path("new"), [], None) as opened, closing(BundleApi([opened])) as api:
        for passed in (True, False):
            options = {"passed": passed, "answers": True, "graded_by": grading_driver.last, "limit": 1}
            listed = partial(all_items, pass_id=grading_driver.last, passed=passed, limit=1)
            assert list(listed(api.passes.executions)) == list(listed(ledger.passes.executions))
            assert list(all_items(api.runs.rows, new, **options)) == list(all_items(ledger.runs.rows, new, **options))


def test_variants_are_named_as_in_the_ledger(cli, elsewhere):
    run = cli("import", *matrix({"a": "++-", "b": "+--"}), "--out", "run.zip").data["runId"]
    shown = elsewhere("show", "run.zip").data
    assert without(shown, *ONLY_IN_A_LEDGER, "bundles") == without(cli("show", run).data, *ONLY_IN_A_LEDGER)
    variants = ("--variants", *(variant["label"] for variant in shown["variants"]))
    compared = elsewhere("compare", "run.zip", *variants).data
    assert (compared["counts"]["regressed"], without(compared, "bundles")) == (1, cli("compare", run, *variants).data)


@pytest.mark.slow
def test_logs_prints_what_the_ledger_would(cli, elsewhere, sandbox):
    write("suite/run.sh", 'echo a warning >&2; printf "id,passed\\na,true\\n" > "$EVALLEDGER_RESULTS"')
    suite = workflow({"framework": "command", "command": ["sh", "run.sh"]}, expect_cases=1)
    run = cli("run", suite, "--out", "run.zip").data["runId"]
    assert "a warning" in cli.text("logs", run).out
    assert elsewhere.text("logs", "run.zip").out == cli.text("logs", run).out
    assert refusal(elsewhere("logs", "run.zip", "--attempt", 2)) == (2, "attempt_not_found")


def test_a_run_with_more_rows_than_a_page_is_reported_whole(embedded, elsewhere):
    imported(embedded, "+-" * 501, "--bundle-only", "--out", "run.zip")
    assert elsewhere("report", "run.zip", "--csv", "report.csv").exit == 0
    states = [row["state"] for row in csv.DictReader(Path("report.csv").read_text().splitlines())]
    assert states == ["failed"] * 501 + ["passed"] * 501


def test_a_bundle_alone_says_what_regressed(regressed, elsewhere):
    old, _ = regressed
    Path("main.zip").unlink()
    assert elsewhere("report", "pr.zip", "--markdown", "report.md").exit == 0
    assert any("refund" in line and "regressed" in line for line in Path("report.md").read_text().splitlines())
    compared = elsewhere("compare", old[:12], "pr.zip").data
    assert [(case["label"], case["change"]) for case in compared["cases"]] == [
        ("refund", "regressed"),
        ("greeting", "improved"),
    ]
    assert refusal(elsewhere("compare", "pr.zip", old)) == (2, "not_in_bundle")


@pytest.mark.parametrize("run", ["latest", "0123abcd"])
def test_a_ledgers_run_is_not_compared_with_a_bundle(regressed, elsewhere, run):
    answer = elsewhere("compare", run, "pr.zip")
    assert refusal(answer) == (2, "not_in_bundle")
    assert f"evalledger export {run}" in answer.error["message"]


def test_nothing_is_shown_of_a_bundle_that_does_not_verify(embedded, elsewhere):
    imported(embedded, "+-", "--bundle-only", "--out", "good")
    altered = shutil.copytree("good", Path("altered"))
    next((altered / "artifacts" / "sha256").iterdir()).write_text("{}")
    another_key = ("--key", FIXTURES / "format-1" / "host.pub.pem")
    for command in (["show"], ["logs"], ["report", "--csv", "x.csv"], ["compare", "good"], ["check", "--gate", "x"]):
        assert refusal(elsewhere(*command, altered)) == (5, "artifact_altered")
        assert refusal(elsewhere(*command, "good", *another_key)) == (5, "unknown_key")
    assert not Path("x.csv").exists()


def test_files_that_change_after_verifying_are_not_shown(embedded):
    run = imported(embedded, "+-", "--bundle-only", "--out", "bundle").data["runId"]
    with open_with_trust(Path("bundle"), [], None) as opened, closing(BundleApi([opened])) as api:
        Path("bundle/events.jsonl").write_text("")
        Path("bundle/answers.jsonl").write_text("{}")
        assert [shown.row.outcome for shown in api.runs.rows(run).items] == ["failed", "passed"]
        with pytest.raises(VerificationError):
            api.runs.answer(run, 0)
        with pytest.raises(BadInputError, match="needs a ledger"):
            api.runs.erase(run)


def test_a_bundle_without_content_shows_cases_by_key(embedded, elsewhere):
    imported(embedded, "+-", "--bundle-only", "--out", "bundle", names=["first", "private"])
    manifest = json.loads(Path("bundle/manifest.json").read_text())
    manifest["artifacts"] = dict.fromkeys(manifest["artifacts"], "omitted")
    Path("bundle/manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree("bundle/artifacts")
    Path("bundle/answers.jsonl").unlink()
    (row,) = elsewhere("show", "bundle").data["rows"]
    text = elsewhere.text("show", "bundle").out
    assert (row["label"], row["case"] in text, "not checked" in text) == (None, True, True)
    assert elsewhere("report", "bundle", "--csv", "report.csv").exit == 0
    assert row["case"] in Path("report.csv").read_text()


def test_a_path_is_never_taken_for_a_run_nor_a_run_for_a_path(cli):
    in_ledger = imported(cli, "+").data["runId"]
    for name in ("latest", in_ledger[:8]):
        in_bundle = imported(cli, "-", "--bundle-only", "--out", name).data["runId"]
        assert (cli("show", name).data["runId"], cli("show", f"./{name}").data["runId"]) == (in_ledger, in_bundle)
    imported(cli, "-", "--bundle-only", "--out", "decade")
    assert "write ./decade" in cli("show", "decade").error["message"]
    assert refusal(cli("show", "missing.zip")) == (2, "not_a_bundle")
    assert refusal(cli("show", "latest", "--key", cli("host", "key").data["file"])) == (2, "usage")


def test_gate_takes_a_bundle_as_its_baseline(cli):
    old = imported(cli, "++", "--bundle-only", "--out", "main.zip").data["runId"]
    new = imported(cli, "+-").data["runId"]
    answer = cli("gate", "latest", "--gate", policy(NO_REGRESSION), "--baseline", "main.zip")
    assert (answer.exit, answer.data["runId"], answer.data["baseline"]) == (1, new, old)
