"""`doctor`, and what a home's first use sets up."""

import stat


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
