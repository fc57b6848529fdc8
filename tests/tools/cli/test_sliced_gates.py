"""Slices and the quarantine, from a file of answers to a verified verdict."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from evalledger import _home
from evalledger_kernel.tags import tag_fingerprint
from tests.support.paths import write
from tests.support.streams import payload_of

RULES = """\
rules:
  - mustPass: {where: {category: safety}}
  - passRate: {min: 0.8, whereNot: {category: safety}}
"""
QUARANTINE = (
    "rules: [passRate: {min: 1}]\nquarantine: [{case: refunds-1, reason: It times out, expires: 31 March 2099}]\n"
)


def importing(policy, **marks):
    """Returns the command that imports one answer for each mark of each category."""
    lines = [
        f"{category}-{number},?,ok,{'ok' if mark == 'P' else 'no'},{category}\n"
        for category, own in marks.items()
        for number, mark in enumerate(own)
    ]
    file = write("answers.csv", "".join(["id,input,expected,output,category\n", *lines]))
    return "import", file, "--scorer", "equals", "--expect-cases", len(lines), "--gate", write("gate.yaml", policy)


@pytest.mark.parametrize("options", [(), ("--bundle-only",)])
def test_the_safety_case_that_failed_comes_first_and_the_verdict_verifies(cli, options):
    made = cli(*importing(RULES, refunds="FF" + "P" * 8, safety="PF"), "--out", "bundle", *options)
    assert made.data["gate"]["messages"] == ["where category is `safety`, 1 case that must pass failed"]
    assert [row["label"] for row in made.data["rows"]] == ["safety-1", "refunds-0", "refunds-1"]
    assert cli("verify", "bundle").exit == 0


@pytest.mark.parametrize("options", [(), ("--bundle-only",)])
def test_a_group_is_named_in_words_and_signed_as_a_fingerprint(cli, options):
    command = importing("rules: [passRate: {min: 0.6, each: category}]", Refunds="PF", other="P" * 8)
    assert "in category `Refunds`, the pass rate is 50%" in cli.text(*command, "--out", "bundle", *options).out
    lines = Path("bundle/events.jsonl").read_text().splitlines()
    assert "refunds" not in str([payload_of(line) for line in lines]).lower()


def importing_visits(policy):
    file = write("visits.csv", "id,passed,language,diagnosis\na,true,de,asthma\nb,false,en,gout\n")
    return "import", file, "--expect-cases", 2, "--gate", write("gate.yaml", policy)


@pytest.mark.parametrize("options", [(), ("--bundle-only",)])
def test_an_imported_column_is_signed_only_if_the_policy_names_it(cli, options):
    made = cli(*importing_visits("rules: [mustPass: {where: {language: de}}]"), "--out", "bundle", *options)
    assert (made.exit, cli("verify", "bundle").exit) == (0, 0)
    payloads = str([payload_of(line) for line in Path("bundle/events.jsonl").read_text().splitlines()])
    assert [tag_fingerprint(value) in payloads for value in ("de", "asthma", "gout")] == [True, False, False]


@pytest.mark.slow
def test_a_worker_signs_the_tags_that_the_policy_names(served):
    served.worker()
    assert served.cli(*importing_visits("rules: [mustPass: {where: {language: de}}]"), "--managed").exit == 0


def test_a_new_key_needs_a_new_import_and_a_new_baseline(cli):
    assert cli(*importing_visits("rules: [passRate: {min: 0.5}]")).exit == cli("promote", "latest").exit == 0
    command = importing_visits("rules: [mustPass: {where: {language: de}}]")
    (reason,) = cli("gate", "latest", "--gate", "gate.yaml").data["gate"]["reasons"]
    assert (reason["code"], cli(*command).exit) == ("tags_unknown", 0)
    compared = cli(*importing_visits("rules: [regressions: {max: 0, each: language}]"))
    assert [reason["code"] for reason in compared.data["gate"]["reasons"]] == ["baseline_outdated"]


def test_a_pass_names_its_quarantine_and_stops_counting_when_that_expires(cli, monkeypatch):
    command = importing(QUARANTINE, refunds="PF")
    made = cli.text(*command, "--out", "bundle")
    assert made.exit == 0
    assert "quarantine: refunds-1 is left out of the rules through 2099-03-31: It times out" in made.out
    (named,) = cli("show", "latest").data["gate"]["quarantined"]
    assert (named["case"], named["expired"]) == ("refunds-1", False)
    assert cli("check", "latest", "--gate", "default").exit == 0

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=100 * 365)

    monkeypatch.setattr(_home, "datetime", Later)
    assert cli("verify", "bundle").exit == 0
    assert cli("check", "latest", "--gate", "default").data["refusal"] == "quarantine_expired"
    assert cli("check", "bundle", "--gate", "default").data["refusal"] == "quarantine_expired"
    again = cli.text(*command)
    assert again.exit == 1
    assert "refunds-1 counts again" in again.out


@pytest.mark.slow
def test_a_comparison_and_a_release_name_the_quarantine_that_their_pass_rests_on(cli):
    runs = [cli(*importing(QUARANTINE, refunds=marks), "--out", marks).data["runId"] for marks in ("PP", "PF")]
    line = "quarantine: refunds-1 is left out of the rules through 2099-03-31: It times out"
    for old, new in (runs, ("./PP", "./PF")):
        compared = cli.text("compare", old, new)
        assert (compared.exit, line in compared.out) == (0, True)
        assert "regressed  refunds-1  quarantined" in compared.out
        data = cli("compare", old, new).data
        assert (data["gate"]["quarantined"][0]["case"], data["cases"][0]["quarantined"]) == ("refunds-1", True)
        assert line in cli.text("check", new, "--gate", "default").out
        assert cli("check", new, "--gate", "default").data["quarantined"] == data["gate"]["quarantined"]
    assert line in cli.text("promote", runs[1]).out
    assert line in cli.text("attest", runs[1]).out


def test_a_caller_who_may_not_read_the_policy_is_told_of_its_quarantine_by_number(remote, team, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    runs = [remote(*importing(QUARANTINE, refunds=marks)).data["runId"] for marks in ("PP", "PF")]
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("viewer"))
    for command in (("compare", *runs), ("check", runs[1], "--gate", "default")):
        assert "quarantine: case number 1 is left out of the rules" in remote.text(*command).out
        data = str(remote(*command).data)
        assert ("refunds-1" in data, "times out" in data) == (False, False)
