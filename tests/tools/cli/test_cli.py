import re
import stat
import subprocess
import sys

import pytest

from evalledger._cli.commands import runs
from tests.support.cli import EVALLEDGER
from tests.support.places import MIXED, shared, write
from tests.support.suites import edited

HOSTILE = "\x1b[2J\x9b31m[bold red]x[/nothing]\u202e\r\n::error::x\0\ud800"


def test_help_imports_no_database_or_web_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *EVALLEDGER[1:], "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in loaded, "verify" in done.stdout) == (0, True, True)
    assert not loaded & {"psycopg", "psycopg_pool", "eventsourcing", "sqlite3", "fastapi", "uvicorn", "httpx2", "http"}


@pytest.mark.parametrize(
    "arguments", [["import"], ["runs", "--nonsense"], ["import", MIXED, "--expect-cases", "0"], ["rnu"], []]
)
def test_bad_usage_exits_2_with_one_json_object(embedded, arguments):
    answer = embedded(*arguments)
    assert (answer.exit, set(answer.json), answer.error["code"]) == (2, {"ok", "command", "error"}, "usage")
    assert embedded.text(*arguments).exit == 2


def test_json_may_come_first_and_reading_a_failed_run_exits_0(cli):
    cli("import", MIXED)
    answer = cli.text("--json", "show", "latest")
    assert (answer.exit, answer.json["ok"], answer.json["command"]) == (0, True, "show")


def test_people_get_the_verdict_its_reasons_the_failing_cases_and_a_next_step(cli):
    out = cli.text("import", MIXED).out
    assert out.startswith("FAIL")
    assert all(
        words in out for words in ("70% of cases, under the minimum of 100%", "T07", "T10", "Next: evalledger show")
    )
    assert " T01" not in out
    assert "T01" in cli.text("show", "--all").out
    assert "and more" in cli.text("show", "--limit", 1).out


def test_show_numbers_each_row_and_erase_names_the_case_of_that_number_before_it_acts(cli):
    cli("import", MIXED)
    (row,) = re.findall("T07 .*  row ([0-9]+)$", cli.text("show").out, re.MULTILINE)
    assert "(case T07" in cli("erase", "latest", "--row", row).error["message"]
    assert cli("erase", "latest", "--row", row, "--yes").exit == 0
    out = cli.text("show").out
    assert (" T07" in out, " T10" in out) == (False, True)  # Without the space, a time of day may match.


def test_erase_names_no_case_to_one_who_may_not_read_it(served, team, monkeypatch):
    run = served.cli("import", MIXED).data["runId"]
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token(permissions=["content.erase"]))
    assert served.cli("erase", run, "--row", 0).error["message"].endswith(f"of run {run} cannot be undone; add --yes")


def test_a_row_that_passed_but_failed_another_score_is_listed_with_it(cli):
    answer = cli.text("import", shared("results/inspect/multi_scorer.eval"), "--scorer", "two_numbers.length")
    assert (answer.exit, "passed   T07  match 0 (failed)" in answer.out, " T01" in answer.out) == (0, True, False)


def test_inputs_are_shown_only_on_request(cli):
    assert "No refund needed" not in cli.text("import", MIXED).out + cli("import", MIXED).out
    assert "No refund needed" in cli.text("show").out
    assert cli("show").data["rows"][0]["savedAnswer"]["input"]["text"].startswith("No refund needed")


def test_an_unknown_cost_is_never_shown_as_zero(cli):
    for out in (cli.text("import", MIXED).out, cli.text("runs").out, cli.text("show").out):
        assert ("unknown" in out, "$" in out) == (True, False)


def test_a_list_says_when_it_was_cut(cli):
    for count in (10, 11):
        cli("import", MIXED, "--expect-cases", count)
    assert [cli("runs", "--limit", limit).data["more"] for limit in (1, 2)] == [True, False]


def test_users_text_reaches_the_terminal_as_text(cli):
    def hostile(document):
        result = document["results"]["results"][6]
        result["testCase"]["description"] = result["response"]["output"] = result["error"] = HOSTILE
        result["namedScores"][HOSTILE] = 1

    file = edited(MIXED, hostile)
    answers = [cli.text("import", file, "--out", "bundle"), cli.text("show"), cli.text("verify", "bundle")]
    answers += [cli.text("show", HOSTILE), cli.text("import", write(HOSTILE[:-2].replace("/", ""), "x"))]
    assert [answer.exit for answer in answers] == [1, 0, 0, 2, 2]
    assert "[bold red]x[/nothing]" in answers[0].out
    for text in (answer.out + answer.err for answer in answers):
        assert not set(text) & set("\x1b\x9b\u202e\r\0")
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())


@pytest.mark.parametrize("reference", ["latest", "abc", "%", "'; DROP TABLE x; --", ""])
def test_a_run_that_is_not_there_is_bad_input(cli, reference):
    answer = cli("show", reference)
    assert (answer.exit, answer.error["code"]) == (2, "run_not_found")


def test_a_fault_of_ours_exits_6_without_a_traceback(embedded, monkeypatch):
    monkeypatch.setattr(runs, "open_api", lambda: 1 / 0)
    answer = embedded.text("runs")
    assert (answer.exit, "ZeroDivisionError" in answer.err, "Traceback" in answer.err) == (6, True, False)


def test_an_answer_that_cannot_be_written_is_not_a_verdict():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*EVALLEDGER, "import", MIXED, "--bundle-only"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, "Traceback" in done.stderr) == (6, False)


def test_first_use_sets_up_the_team_and_private_keys(cli, home):
    checks = {check["name"]: check for check in cli("doctor").data["checks"]}
    assert checks["database"]["message"].endswith("team default has 2 events")
    assert home.host_key.read_text().startswith("-----BEGIN PRIVATE KEY-----")
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.keys.iterdir()} == {0o600}


def test_a_replaced_host_key_is_enrolled_and_the_old_ones_runs_still_verify(cli, home):
    old = cli("import", MIXED, "--out", "bundle").data["host"]
    home.host_key.unlink()
    home.public_host_key.unlink()
    assert cli("import", MIXED, "--expect-cases", 11).data["host"] != old
    assert cli("verify", "bundle", "--trust", home.trust_file).exit == 0


def test_doctor_warns_of_an_open_key_and_a_missing_sandbox_and_fails_on_a_damaged_key(cli, home, monkeypatch):
    cli("doctor")
    home.host_key.chmod(0o644)
    monkeypatch.setenv("PATH", "/nowhere")
    answer = cli("doctor")
    warned = [check["name"] for check in answer.data["checks"] if check["status"] == "warning"]
    assert (answer.exit, {"key", "sandbox"} <= set(warned)) == (0, True)
    home.host_key.write_text("damaged")
    assert cli("doctor").exit == 6


@pytest.mark.parametrize(("name", "value"), [("SERVER", "ledger.example"), ("TEAM", "../x")])
def test_a_setting_that_cannot_be_honoured_is_refused(embedded, monkeypatch, name, value):
    monkeypatch.setenv(f"EVALLEDGER_{name}", value)
    answer = embedded("import", MIXED)
    assert (answer.exit, f"EVALLEDGER_{name}" in answer.error["message"]) == (2, True)
