"""`doctor`, and what a home's first use sets up."""

import stat

import pytest

from tests.support.paths import write
from tests.support.suites import shell


def test_first_use_sets_up_the_team_and_private_keys(cli, home):
    checks = {check["name"]: check for check in cli("doctor").data["checks"]}
    assert checks["database"]["message"].endswith("team default has 2 events")
    assert home.host_key.read_text().startswith("-----BEGIN PRIVATE KEY-----")
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.keys.iterdir()} == {0o600}


def test_doctor_warns_of_an_open_key_and_a_missing_sandbox(cli, home, monkeypatch):
    cli("doctor")
    home.host_key.chmod(0o644)
    monkeypatch.setenv("PATH", "/nowhere")
    answer = cli("doctor")
    warned = [check["name"] for check in answer.data["checks"] if check["status"] == "warning"]
    assert (answer.exit, {"key", "sandbox"} <= set(warned)) == (0, True)


def test_doctor_fails_on_a_damaged_key(cli, home):
    cli("doctor")
    home.host_key.write_text("damaged")
    assert cli("doctor").exit == 6


@pytest.mark.parametrize(
    ("setting", "complaint", "is_named"),
    [
        ("1\n", "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", True),
        ("1\n", "bwrap: setting up uid map: Permission denied", True),
        ("1\n", "bwrap: Creating new namespace failed: No space left on device", False),
        ("0\n", "bwrap: setting up uid map: Permission denied", False),
        (None, "bwrap: setting up uid map: Permission denied", False),
    ],
)
def test_apparmors_restriction_is_named_where_it_is_the_likely_cause(
    cli, monkeypatch, tmp_path, setting, complaint, is_named
):
    write("bin/bwrap", f"#!/bin/sh\necho '{complaint}' >&2; exit 1\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("evalledger_host.sandbox.bubblewrap._APPARMOR_SETTING", tmp_path / "setting")
    if setting:
        write("setting", setting)
    (check,) = (check for check in cli("doctor").data["checks"] if check["name"] == "sandbox")
    for message in (check["message"], cli("run", shell("")).error["message"]):
        assert complaint in message
        remedies = ("bwrap-userns-restrict", "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0")
        assert [remedy in message for remedy in remedies] == [is_named, is_named]
