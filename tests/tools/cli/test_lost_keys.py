"""A key that is lost stops the command, and is never replaced without the user's say."""

from pathlib import Path

import pytest

from tests.support.paths import MIXED, write


@pytest.mark.parametrize("name", ["host", "runner"])
def test_a_lost_key_stops_the_command_and_its_public_half_is_kept(embedded, home, name):
    first = embedded(name, "key").data
    private, public = home.keys / f"{name}.pem", Path(first["file"])
    before = public.read_bytes()
    private.unlink()
    answer = embedded(name, "key")
    assert (answer.exit, answer.error["code"], "restore it" in answer.error["message"]) == (2, "key_lost", True)
    assert (private.exists(), public.read_bytes()) == (False, before)
    public.rename("old.pub.pem")
    assert embedded(name, "key").data["keyId"] != first["keyId"]


def test_the_public_half_of_a_replaced_key_is_set_aside(embedded, home):
    before = Path(embedded("host", "key").data["file"]).read_bytes()
    other = embedded("runner", "key").data["keyId"]
    (home.keys / "runner.pem").replace(home.host_key)
    assert embedded("host", "key").data["keyId"] == other
    assert [path.read_bytes() for path in home.keys.glob("host.*.pub.pem")] == [before]


def test_a_replaced_host_key_is_enrolled_and_the_old_ones_runs_still_verify(cli, home):
    old = cli("import", MIXED, "--out", "bundle").data["host"]
    home.host_key.unlink()
    home.public_host_key.unlink()
    assert cli("import", MIXED, "--expect-cases", 11).data["host"] != old
    assert cli("verify", "bundle", "--trust", home.trust_file).exit == 0


def test_a_lost_host_key_does_not_make_an_import_keyless(remote, home):
    remote("host", "key")
    home.host_key.unlink()
    assert remote("import", MIXED).error["code"] == "key_lost"


def test_a_lost_content_key_is_not_replaced(cli, home):
    assert cli("import", MIXED).exit == 1
    key = home.keys / "content.key"
    key.rename("backup.key")
    for command in (["runs"], ["import", MIXED], ["team", "create", "other"]):
        assert (cli(*command).error["code"], key.exists()) == ("key_lost", False)
    write(key, bytes(32))
    assert (len(cli("runs").data["runs"]), cli("import", MIXED).error["code"]) == (1, "content_key_mismatch")
    Path("backup.key").replace(key)
    assert cli("export", "latest", "--out", "bundle").exit == cli("verify", "bundle").exit == 0


def test_a_lost_key_of_the_homes_own_worker_is_not_replaced(cli, home):
    assert cli("import", MIXED, "--managed").exit == 1
    (home.keys / "worker.pem").unlink()
    assert cli("import", MIXED, "--managed", "--expect-cases", 11).error["code"] == "key_lost"
