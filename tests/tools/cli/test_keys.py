"""Retiring, revoking and rotating keys, on a local ledger and through a server."""

import shutil
import stat
from base64 import b64encode
from pathlib import Path

import pytest

from evalledger_host.keyfiles import load_or_create_signer, public_pem
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_schemas.control import HostEnrolled, KeyRotated
from evalledger_schemas.errors import RefusedError
from tests.support.paths import ALL_PASS_LINES, MIXED, write
from tests.support.streams import HOST, OTHER_HOST, TIME, Stream


def passing(cli, out, *options):
    data = cli("import", ALL_PASS_LINES, "--expect-cases", 7, *options).data
    assert data["gate"]["verdict"] == "pass"
    cli("export", "--out", out)
    return data


def test_a_retired_key_signs_no_more_and_its_history_stays_good(either, home):
    run = passing(either, "bundle")
    assert either("host", "retire", run["host"]).data["status"] == "retired"
    assert either("host", "enrol", home.public_host_key).error["code"] == "already_exists"
    assert (either("show").data["gate"]["verdict"], either("verify", "bundle").data["notChecked"]) == ("pass", [])
    Path("bundle/checkpoint").unlink()
    assert "before" in either("verify", "bundle").data["notChecked"][1]
    assert either("audit").data["tainted"] == []


def test_a_home_whose_key_is_retired_is_not_authorised(either, home):
    either("host", "retire", home.public_host_key)
    answer = either("import", MIXED)
    assert (answer.exit, answer.error["code"]) == (4, "key_inactive")


@pytest.mark.slow
def test_revoking_taints_the_runs_from_its_index_on_and_no_others(either):
    earlier = passing(either, "earlier")
    later = passing(either, "later", "--gate", write("gate.yaml", "rules: [{passRate: {min: 0.5}}]"))
    seal = later["position"] - 1

    def tainted():
        return [run["tainted"] for run in either("runs").data["runs"]]

    assert either("host", "revoke", later["host"], "--from", 10**6).error["code"] == "out_of_range"
    either("host", "revoke", later["host"], "--from", seal + 1)
    assert (tainted(), either("verify", "later").exit) == ([False, False], 0)
    either("host", "revoke", later["host"], "--from", seal)
    assert either("host", "revoke", later["host"], "--from", seal + 1).data["distrustedFrom"] == seal
    shown = either("show")
    assert (tainted(), shown.data["gate"]["verdict"], shown.codes) == ([True, False], "inconclusive", ["tainted"])
    assert "tainted" in either.text("runs").out
    assert (either("audit").data["tainted"], either("rebuild").exit, tainted()) == ([later["runId"]], 0, [True, False])
    assert (either("verify", "later").error["code"], either("verify", "earlier").data["runId"]) == (
        "tainted",
        earlier["runId"],
    )
    Path("earlier/checkpoint").unlink()
    assert either("verify", "earlier").error["code"] == "tainted"


def test_a_run_is_tainted_by_its_former_host_too(ledger):
    ledger.enrol(OTHER_HOST.public_key, "developer")
    stream = Stream().measured().upload(ledger)
    ledger.append(stream.lines)
    ledger.assign(stream.run, OTHER_HOST.key_id)
    ledger.append(stream.handed_to(OTHER_HOST).decided().lines)
    ledger.api.hosts.revoke(HOST.key_id)
    assert ledger.find(stream.run).tainted
    with pytest.raises(RefusedError) as raised:
        ledger.append(Stream().sealed().upload(ledger).lines)
    assert raised.value.code == "key_inactive"


def test_rotating_a_host_key_keeps_its_scope_and_retires_the_old_one(either):
    old, new = (write(f"{name}.pem", public_pem(key.public_key)) for name, key in (("old", HOST), ("new", OTHER_HOST)))
    either("host", "enrol", old, "--scope", "ci")
    assert either("host", "rotate", HOST.key_id, new).exit == 0
    listed = {host["keyId"]: (host["scope"], host["status"]) for host in either("host", "list").data["hosts"]}
    assert (listed[HOST.key_id], listed[OTHER_HOST.key_id]) == (("ci", "retired"), ("ci", "active"))


def test_a_weak_unknown_or_malformed_host_key_is_bad_input(either):
    new = write("new.pem", public_pem(OTHER_HOST.public_key))
    either("host", "enrol", new, "--scope", "ci")
    weak = write("weak.pem", public_pem(b64encode(b"\1" + bytes(31)).decode()))
    for arguments in (
        ["enrol", weak],
        ["enrol", MIXED],
        ["retire", "x" * 43],
        ["revoke", "nonsense"],
        ["rotate", new, new],
    ):
        assert either("host", *arguments).exit == 2, arguments


@pytest.mark.parametrize("role", ["control", "log"])
def test_after_a_rotation_old_and_new_records_verify_and_the_audit_goes_on(either, role):
    passing(either, "before")
    either("trust", "export", "--out", "old.json")
    before = either("trust", "show").data
    assert either("audit").exit == 0
    after = either("trust", "rotate", role).data
    assert [name for name in ("controlKey", "logKey") if before[name] != after[name]] == [f"{role}Key"]
    assert either("team", "add", "new", "--role", "viewer").exit == 0
    assert either("export", "--out", "after").exit == either("audit", "--trust", "old.json").exit == 0
    assert [either("verify", name).data["notChecked"] for name in ("before", "after")] == [[], []]
    assert either("verify", "after", "--trust", "old.json").exit == (5 if role == "log" else 0)


def test_only_the_outgoing_key_or_the_recovery_key_rotates_and_a_replaced_key_is_dead(ledger, home):
    keys = {name: load_or_create_signer(home.keys / f"{name}.pem") for name in ("control", "log", "recovery")} | {
        "host": HOST
    }

    def refusal(signer, body):
        head = ledger.writer.history().heads["control/keys"]
        with pytest.raises(RefusedError) as raised:
            ledger.append([EventAuthor(keys[signer], "default", "control/keys").sign(body, head, TIME).line])
        return raised.value.code

    enrolment = HostEnrolled(public_key=OTHER_HOST.public_key, scope="managed")
    for role, signer in (("log", "control"), ("control", "log"), ("log", "host"), ("control", "host")):
        assert refusal(signer, KeyRotated(role=role, public_key=OTHER_HOST.public_key, by=None)) == "wrong_host"
    assert refusal("recovery", enrolment) == refusal("log", enrolment) == "wrong_host"
    assert refusal("control", KeyRotated(role="control", public_key=HOST.public_key, by=None)) == "illegal_transition"
    ledger.api.log.rotate("control")
    assert refusal("control", enrolment) == "key_inactive"


def test_the_recovery_key_replaces_lost_keys_and_what_the_old_log_key_signed_stops_counting(cli, home):
    passing(cli, "before")
    cli("trust", "rotate", "log")
    shutil.move(home.keys / "recovery.pem", "offline.pem")
    for role in ("control", "log"):
        for path in home.keys.glob(f"{role}*.pem"):
            path.unlink()
    assert cli("team", "add", "new", "--role", "viewer").exit == cli("trust", "rotate", "control").exit == 4
    assert cli("trust", "rotate", "control", "--recovery-key", home.host_key).error["code"] == "invalid_key"
    for role in ("control", "log"):
        assert cli("trust", "rotate", role, "--recovery-key", "offline.pem").exit == 0
    assert cli("team", "add", "new", "--role", "viewer").exit == cli("audit").exit == 0
    assert cli("verify", "before").error["code"] == "bad_proof"
    assert cli("export", "--out", "again").exit == cli("verify", "again").exit == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.keys.iterdir()} == {0o600}
    assert not (home.keys / "recovery.pem").exists()


def test_context_that_a_stolen_control_key_signed_counts_only_where_a_proof_places_it(cli, home):
    cli("import", MIXED, "--managed")
    cli("trust", "rotate", "control", "--recovery-key", home.keys / "recovery.pem")
    assert cli("export", "--out", "bundle").exit == cli("verify", "bundle").exit == 0
    Path("bundle/checkpoint").unlink()
    assert cli("verify", "bundle").error["code"] == "tainted"


def test_no_two_teams_share_a_key(cli, monkeypatch):
    first = cli("trust", "show").data
    monkeypatch.setenv("EVALLEDGER_TEAM", "second")
    assert not set(first.values()) & set(cli("trust", "show").data.values())


def test_a_home_does_not_forget_a_revocation_that_its_database_has_lost(cli, sql):
    cli("host", "revoke", passing(cli, "bundle")["host"])
    sql("DELETE FROM evalledger.events WHERE topic = 'host.revoked'")
    cli("runs")
    assert cli("verify", "bundle").error["code"] == "tainted"


def test_a_servers_keys_must_continue_the_ones_first_seen(team, remote, home, shared_server):
    team.recorded()
    assert remote("export", "--out", "first").exit == 0
    (pinned,) = (home.home / "trust" / "servers").iterdir()
    other = shared_server.new_team()
    write(pinned, other.admin.log.trust().model_dump_json())
    other.close()
    assert (remote("export", "--out", "second").error["code"], Path("second").exists()) == ("log_forked", False)


def test_trust_export_does_not_replace_a_file_that_is_no_trust_file(remote):
    assert remote("trust", "export", "--out", write("notes.txt", "mine")).exit == 2
    assert Path("notes.txt").read_text() == "mine"
