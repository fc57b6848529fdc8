"""Reports and attestations, as other people's programs read them."""

import base64
import csv
import json
import subprocess
from pathlib import Path

import pytest
from junitparser import JUnitXml

from tests.support.paths import CANCELLED, program, write
from tests.support.releases import imported, policy

FILES = ("--junit", "r.xml", "--markdown", "r.md", "--csv", "r.csv")
HOSTILE = ["=cmd|' /C calc'!A0", "<b>@everyone</b> [x](y) | `z`", 'a,"b"\x01]]>']


def junit():
    (suite,) = JUnitXml.fromfile("r.xml")
    cases = [(case.name, [type(result).__name__ for result in case.result]) for case in suite]
    assert suite.tests == len(cases)
    assert [suite.failures, suite.errors] == [
        sum(kinds == [kind] for _, kinds in cases) for kind in ("Failure", "Error")
    ]
    return dict(cases)


def sheet():
    with Path("r.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_runs_reports_are_read_back_with_users_text_as_text(either):
    assert imported(either, "--+", *FILES, names=HOSTILE).exit == 1
    assert list(junit().values()) == [["Failure"], ["Failure"], ["Failure"], []]
    assert f"{HOSTILE[1]} (row 1)" in junit()
    assert [(row["case"][:5], row["state"], row["cost_usd"]) for row in sheet()] == [
        ("'=cmd", "failed", ""), ("<b>@e", "failed", ""), ('a,"b"', "passed", ""),
    ]  # fmt: skip
    markdown = Path("r.md").read_text()
    assert markdown.startswith("### FAIL")
    assert "- **`<b>@everyone</b> [x](y) | 'z'`** failed" in markdown


def test_a_report_is_red_whenever_the_gate_is_not_a_pass(cli):
    cli("import", CANCELLED, "--gate", policy({"passRate": {"min": 0}}))
    assert cli("report", *FILES).exit == 0
    assert (junit()["gate"], any("planned rows" in name for name in junit())) == (["Error"], True)
    assert (cli("report").exit, cli("report", "--csv", "r.xml/r.csv").exit) == (2, 2)


@pytest.mark.slow
def test_a_comparisons_reports_name_cases_only_to_those_who_may_read_them(remote, team, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    runs = [
        imported(remote, marks, names=["marked-1", "marked-2", "marked-3"]).data["runId"] for marks in ("+-+", "-+")
    ]
    assert remote("compare", *runs, *FILES).exit == 1
    assert junit() == {"gate": ["Failure"], "marked-1": ["Failure"], "marked-3": ["Error"], "marked-2": []}
    assert [row["state"] for row in sheet()] == ["regressed", "vanished", "improved"]
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("viewer"))
    for command in (["compare", *runs], ["report", runs[1]]):
        told = remote(*command, *FILES).out + "".join(Path(name).read_text() for name in FILES[1::2])
        assert ("marked" in told, len(sheet()) > 1) == (False, True)


def test_cosign_verifies_an_attestation_offline_and_refuses_an_altered_one(either, tmp_path):
    run = imported(either, "++").data
    made = either("attest", "--out", "a.json").data
    predicate, digest = made["statement"]["predicate"], made["statement"]["subject"][0]["digest"]["sha256"]
    assert (predicate["verdict"], predicate["mayShip"], predicate["run"]) == ("pass", True, run["runId"])

    def verifies(file, subject=digest):
        command = [program("cosign"), "verify-blob-attestation", "--key", made["publicKeyFile"], "--signature", file]
        command += ["--type", "urn:evalledger:decision:v1", "--digest", subject, "--digestAlg", "sha256"]
        done = subprocess.run([*command, "--insecure-ignore-tlog"], env={"HOME": str(tmp_path)}, capture_output=True)
        return b"Verified OK" in done.stderr and not done.returncode

    envelope = json.loads(Path("a.json").read_bytes())
    forged = base64.b64encode(base64.b64decode(envelope["payload"]).replace(b'"pass"', b'"fail"')).decode()
    write("forged.json", json.dumps(envelope | {"payload": forged}))
    assert [verifies("a.json"), verifies("a.json", "0" * 64), verifies("forged.json")] == [True, False, False]
    imported(either, "+-")
    assert either("attest").data["statement"]["predicate"]["mayShip"] is False


def test_a_report_of_a_pass_is_green_and_marks_the_failures_that_it_allows(cli):
    assert imported(cli, "+-", "--gate", policy({"passRate": {"min": 0.5}}), *FILES).exit == 0
    assert junit() == {"gate": [], "c1 (row 1)": ["Skipped"], "c0 (row 0)": []}


def test_an_unnamed_case_goes_by_its_key_and_its_row(cli):
    runs = []
    for output in ("ok", "no"):
        file = write(f"{output}.jsonl", json.dumps({"input": "a private question", "output": output, "expected": "ok"}))
        runs.append(cli("import", file, "--scorer", "equals", "--expect-cases", 1).data["runId"])
    name = f"{cli('show').data['rows'][0]['case']} (row 0)"
    for command in (["report"], ["compare", *runs]):
        cli(*command, *FILES)
        texts = [Path(file).read_text() for file in FILES[1::2]]
        assert [(name in text, "private" in text) for text in texts] == [(True, False)] * 3
