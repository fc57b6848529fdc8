"""`--baseline BUNDLE`: without a ledger, on machines with empty homes, and with one."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from evalledger_kernel.events.envelope import read_admitted
from tests.support.grading_driver import assertion, plan
from tests.support.paths import write
from tests.support.releases import NO_REGRESSION, imported, is_sound, policy, refusal
from tests.support.suites import shell

TRUSTED = ("--key", "host.pub.pem")


@pytest.fixture
def job(embedded, monkeypatch):
    """A function that imports marks into a bundle, in an empty home. A fork's job has no secret."""
    embedded("host", "key", "--out", "host.pem")

    def run(marks, out, *options, is_fork=False, rule=NO_REGRESSION, **more):
        with monkeypatch.context() as patch:
            patch.setenv("EVALLEDGER_HOME", f"home of {out}")
            patch.setenv("EVALLEDGER_HOST_KEY", "" if is_fork else Path("host.pem").read_text())
            return imported(embedded, marks, "--gate", policy(rule), "--bundle-only", "--out", out, *options, **more)

    return run


def context_runs(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {read_admitted(line).header.run for line in archive.read("context.jsonl").splitlines()}


def test_a_regression_is_blocked_reported_and_recomputed_elsewhere(embedded, job):
    main = job("++--", "main.zip", names=["refund", "leak", "a", "b"])
    assert main.codes == ["baseline_missing"]
    options = ("--baseline", "main.zip", "--markdown", "gate.md", "--junit", "gate.xml", "--csv", "gate.csv")
    branch = job("+-++", "run.zip", *options, names=["refund", "leak", "a", "b"])
    assert (branch.exit, branch.data["baseline"]) == (1, main.data["runId"])
    assert "leak" in Path("gate.md").read_text()
    assert not list(Path().glob("home of */postgres"))
    Path("main.zip").unlink()
    verified = embedded("verify", "run.zip", *TRUSTED)
    assert verified.data["gate"] == branch.data["gate"]


def test_a_bundle_has_its_baselines_events_but_not_its_answers_or_its_baseline(embedded, job):
    job("++", "first.zip")
    second = job("++", "second.zip", "--baseline", "first.zip")
    assert job("++", "third.zip", "--baseline", "second.zip").exit == 0
    assert context_runs("third.zip") == {second.data["runId"]}
    with zipfile.ZipFile("second.zip") as baseline, zipfile.ZipFile("third.zip") as own:
        assert not [name for name in set(baseline.namelist()) & set(own.namelist()) if name.startswith("artifacts/")]
        assert set(baseline.read("answers.jsonl").splitlines()).isdisjoint(own.read("answers.jsonl").splitlines())
    assert embedded("verify", "third.zip", *TRUSTED).exit == 0


def test_a_fork_needs_the_baselines_key_and_its_bundle_needs_both(embedded, job):
    main = job("++", "main.zip")
    assert refusal(job("++", "run.zip", "--baseline", "main.zip", is_fork=True)) == (5, "unknown_key")
    assert job("++", "run.zip", "--baseline", "main.zip", *TRUSTED, is_fork=True).exit == 0
    fork = ("--key", "home of run.zip/keys/host.pub.pem")
    assert refusal(embedded("verify", "run.zip", *TRUSTED)) == (5, "unknown_key")
    assert refusal(embedded("verify", "run.zip", *fork)) == (5, "unknown_key")
    checked = embedded("verify", "run.zip", *TRUSTED, *fork).data["checked"]
    assert any(main.data["runId"] in line and main.data["host"] in line for line in checked)


def test_a_bad_baseline_stops_the_command_before_the_suite_is_read(embedded, job):
    job("++", "main")
    events = Path("main/events.jsonl")
    events.write_bytes(b"".join(events.read_bytes().splitlines(keepends=True)[:-1]))
    options = ("run", "no-such-suite", "--bundle-only", "--out", "run.zip", *TRUSTED, "--baseline")
    answer = embedded(*options, "main")
    assert refusal(answer) == (5, "not_sealed")
    assert "the baseline main" in answer.error["message"]
    assert refusal(embedded(*options, "absent.zip")) == (2, "not_a_bundle")
    assert not Path("run.zip").exists()


def test_a_baseline_without_its_content_will_do(job):
    job("++", "main")
    manifest = json.loads(Path("main/manifest.json").read_text())
    write("main/manifest.json", json.dumps(manifest | {"artifacts": dict.fromkeys(manifest["artifacts"], "omitted")}))
    shutil.rmtree("main/artifacts")
    Path("main/answers.jsonl").unlink()
    assert job("+-", "run.zip", "--baseline", "main", "--markdown", "gate.md").exit == 1


def test_a_baseline_of_other_cases_or_with_rows_missing_cannot_give_a_pass(job):
    job("++", "other.zip", names=["x", "y"])
    assert job("++", "one.zip", "--baseline", "other.zip").codes == ["no_common_cases"]
    job("++", "short.zip", "--expect-cases", 3)
    assert job("++", "two.zip", "--baseline", "short.zip").codes == ["baseline_incomplete"]


def test_a_policy_that_compares_nothing_leaves_the_baseline_out_and_says_so(embedded, job):
    job("++", "main.zip")
    answer = job("++", "run.zip", "--baseline", "main.zip", rule={"passRate": {"min": "1"}})
    assert (answer.exit, answer.data["baseline"]) == (0, None)
    assert "No rule of the policy reads a baseline" in answer.err
    assert embedded("verify", "run.zip", *TRUSTED).exit == 0


@pytest.mark.parametrize("bundle", ["main.zip", "run.zip"])
def test_a_report_never_replaces_a_bundle(job, bundle):
    job("++", "main.zip")
    assert refusal(job("++", "run.zip", "--baseline", "main.zip", "--markdown", bundle)) == (2, "usage")
    assert zipfile.is_zipfile("main.zip")


def test_what_can_be_a_runs_id_is_never_a_path(job):
    job("++", "cafe")
    answer = job("++", "run.zip", "--baseline", "cafe")
    assert refusal(answer) == (2, "usage")
    assert "./cafe" in answer.error["message"]
    assert job("++", "run.zip", "--baseline", "./cafe").exit == 0


@pytest.mark.slow
def test_a_ledger_takes_the_baseline_in_if_it_knows_its_signer(cli, job):
    main = job("++", "main.zip").data["runId"]
    options = ("--gate", policy(NO_REGRESSION), "--baseline", "main.zip", *TRUSTED)
    refused = imported(cli, "+-", *options)
    assert "--bundle-only" in refused.error["message"]
    assert cli("runs").data["runs"] == []
    cli("host", "enrol", "host.pub.pem")
    for _ in range(2):
        answer = imported(cli, "+-", *options)
        assert (answer.exit, answer.data["baseline"]) == (1, main)
    assert is_sound(cli, answer.data["runId"])


def test_a_server_takes_the_baseline_in(remote, team, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_TEAM", team.name)
    remote("host", "enrol", remote("host", "key").data["file"])
    gate = ("--gate", policy(NO_REGRESSION))
    main = imported(remote, "++", *gate, "--bundle-only", "--out", "main.zip").data["runId"]
    answer = imported(remote, "+-", *gate, "--baseline", "main.zip")
    assert (answer.exit, answer.data["baseline"]) == (1, main)


def test_a_graded_run_of_a_ledger_is_a_baseline_under_its_trust_file(grading_driver):
    cli = grading_driver.cli
    grading_driver.save(assertion("has-output", "/output"))
    grading_driver.answers({"output": "a", "passed": True})
    graded = grading_driver.grade(plan("has-output"))["passId"]
    cli("export", "--out", "main.zip")
    cli("trust", "export")
    options = ("--gate", policy(NO_REGRESSION), "--bundle-only", "--out", "run.zip", "--markdown", "gate.md")
    answer = grading_driver.answers(
        {"output": "b", "passed": False}, options=(*options, "--baseline", "main.zip", "--trust", "trust.json")
    )
    assert answer.exit == 1
    with zipfile.ZipFile("run.zip") as archive:
        assert any(graded in read_admitted(line).header.stream for line in archive.read("context.jsonl").splitlines())
    assert cli("verify", "run.zip", "--trust", "trust.json").data["gate"] == answer.data["gate"]


@pytest.mark.slow
def test_a_suite_is_run_against_a_bundle(embedded, sandbox):
    options = ("--gate", policy(NO_REGRESSION), "--bundle-only", "--out")
    embedded("run", shell("true"), *options, "main.zip")
    broken = shell('case "$case" in *c2*) echo wrong; exit;; esac')
    answer = embedded("run", broken, *options, "run.zip", "--baseline", "main.zip", "--markdown", "gate.md")
    assert answer.exit == 1
    assert "c2" in Path("gate.md").read_text()
    assert embedded("verify", "run.zip").data["gate"] == answer.data["gate"]
