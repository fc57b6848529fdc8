"""What holds for every command: usage errors, --json, --config and exit codes."""

import subprocess
from pathlib import Path

import pytest

from evalledger._cli.commands import run_list
from tests.support.cli import EVALLEDGER
from tests.support.paths import MIXED, write


@pytest.mark.parametrize(
    "arguments", [["import"], ["runs", "--nonsense"], ["import", MIXED, "--expect-cases", "0"], ["rnu"], []]
)
def test_bad_usage_exits_2_with_one_json_object(embedded, arguments):
    answer = embedded(*arguments)
    assert (answer.exit, set(answer.json), answer.error["code"]) == (2, {"ok", "command", "error"}, "usage")
    assert embedded.text(*arguments).exit == 2


def test_json_may_come_before_the_command(cli):
    answer = cli.text("--json", "runs")
    assert (answer.exit, answer.json["ok"], answer.json["command"]) == (0, True, "runs")


def test_reading_a_failed_run_exits_0(cli):
    cli("import", MIXED)
    answer = cli("show", "latest")
    assert (answer.exit, answer.json["ok"], answer.json["command"]) == (0, True, "show")


def test_config_names_the_settings_file_for_that_command_alone(embedded):
    file = write("other.yaml", "teams: {}")
    assert Path(embedded("config", "check", "--config", file).data["file"]).name == "other.yaml"
    assert embedded("config", "check").error["code"] == "config_not_found"


@pytest.mark.parametrize("reference", ["latest", "abc", "%", "'; DROP TABLE x; --", ""])
def test_a_run_that_is_not_there_is_bad_input(cli, reference):
    answer = cli("show", reference)
    assert (answer.exit, answer.error["code"]) == (2, "run_not_found")


def test_an_internal_error_exits_6_without_a_traceback(embedded, monkeypatch):
    monkeypatch.setattr(run_list, "open_api", lambda: 1 / 0)
    answer = embedded.text("runs")
    assert (answer.exit, "ZeroDivisionError" in answer.err, "Traceback" in answer.err) == (6, True, False)


@pytest.mark.slow
def test_output_that_cannot_be_written_exits_6_and_not_with_a_verdict():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*EVALLEDGER, "import", MIXED, "--bundle-only"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, "Traceback" in done.stderr) == (6, False)


@pytest.mark.parametrize(("name", "value"), [("SERVER", "ledger.example"), ("TEAM", "../x")])
def test_a_setting_that_cannot_be_honoured_is_refused(embedded, monkeypatch, name, value):
    monkeypatch.setenv(f"EVALLEDGER_{name}", value)
    answer = embedded("import", MIXED)
    assert (answer.exit, f"EVALLEDGER_{name}" in answer.error["message"]) == (2, True)
