"""A host key's name, its runs, when it was last seen, and what stopping it would do."""

import io
from contextlib import closing

import pytest

from evalledger_kernel.events.keys import Signer
from evalledger_schemas.errors import BadInputError
from tests.support.releases import NO_REGRESSION, imported, policy
from tests.support.streams import HOST, OTHER_HOST


def listed(team):
    return {host.key_id: host for host in team.admin.hosts.page().items}


def test_a_name_is_a_label_outside_the_log_that_a_rotation_keeps(team):
    hosts = team.admin.hosts
    with pytest.raises(BadInputError, match="64 characters"):
        hosts.enrol(HOST.public_key, "ci", name="x" * 65)
    assert listed(team) == {}
    assert hosts.enrol(HOST.public_key, "ci", name=" build  server ").name == "build server"
    size = team.size()
    assert hosts.enrol(HOST.public_key, "ci").name == "build server"
    assert [hosts.rename(HOST.key_id, name).name for name in (" ", "nightly")] == [None, "nightly"]
    assert team.size() == size
    assert hosts.rotate(HOST.key_id, OTHER_HOST.public_key).name == "nightly"
    with pytest.raises(BadInputError, match="all visible"):
        hosts.rename(HOST.key_id, "a\x1b[2J")


def test_a_key_is_seen_when_its_host_calls_and_counts_its_own_runs(team):
    team.recorded(), team.recorded()
    with closing(team.host(OTHER_HOST)) as host:
        assert listed(team)[OTHER_HOST.key_id].last_seen_at is None
        host.scope()
    keys = listed(team)
    assert keys[OTHER_HOST.key_id].last_seen_at[:16] >= keys[OTHER_HOST.key_id].enrolled_at[:16]
    assert [keys[signer.key_id].runs for signer in (HOST, OTHER_HOST)] == [2, 0]


def test_the_count_before_a_revocation_is_what_it_then_taints(team):
    first, *_ = (team.recorded(signer=signer) for signer in (HOST, HOST, OTHER_HOST))
    hosts, sealed_at = team.admin.hosts, team.admin.runs.get(first.run).position
    for start, count, before in ((sealed_at, 1, 0), (sealed_at - 1, 2, 1), (team.size(), 2, 2)):
        impact = hosts.impact(HOST.key_id, distrusted_from=start)
        hosts.revoke(HOST.key_id, distrusted_from=start)
        tainted = sum(run.tainted for run in team.admin.runs.page().items)
        assert (impact.tainted_runs, tainted, impact.already_tainted) == (count, count, before)
    with pytest.raises(BadInputError, match="the log has"):
        hosts.impact(HOST.key_id, distrusted_from=10**6)


def test_a_run_whose_baseline_would_be_tainted_is_counted_apart(served, team):
    baseline = team.recorded().run
    run = imported(served.cli, "+", "--baseline", baseline, "--gate", policy(NO_REGRESSION)).data["runId"]
    impact = team.admin.hosts.impact(HOST.key_id)
    team.admin.hosts.revoke(HOST.key_id)
    assert [reason.code for reason in team.admin.runs.get(run).gate.reasons] == ["baseline_tainted"]
    assert (impact.tainted_runs, impact.dependent_runs) == (1, 1)


def test_the_command_takes_a_name_and_warns_before_it_acts(team, remote):
    team.recorded()
    for name in (b"1", b"2"):
        team.admin.hosts.enrol(Signer(name * 32).public_key, "managed", name="worker")
    assert remote("host", "retire", "worker").error["message"].startswith("several keys are named worker")
    assert "last active worker" not in remote.text("host", "retire", Signer(b"1" * 32).key_id).err
    assert "last active worker" in remote.text("host", "retire", Signer(b"2" * 32).key_id).err
    remote("host", "rename", HOST.key_id, "Laptop")
    assert remote("host", "revoke", "laptop", "--dry-run").data["taintedRuns"] == 1
    (line,) = (line.split() for line in remote.text("host", "list").out.splitlines() if HOST.key_id in line)
    assert (line[4], line[5], line[-1]) == ("active", "1", "Laptop")
    assert "taints 1 run." in remote.text("host", "revoke", "laptop").err
    assert listed(team)[HOST.key_id].status == "revoked"


def test_at_a_terminal_a_revocation_waits_for_a_yes(team, remote, monkeypatch):
    team.recorded()
    for typed, status in (("\n", "active"), ("Y\n", "revoked")):
        terminal = io.StringIO(typed)
        terminal.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", terminal)
        assert "taints 1 run" in remote.text("host", "revoke", HOST.key_id).err
        assert listed(team)[HOST.key_id].status == status
