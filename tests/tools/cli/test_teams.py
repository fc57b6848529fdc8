"""Teams, principals and tokens, and the same commands on both kinds of ledger."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import evalledger
from evalledger_ingestion.control import tokens
from evalledger_kernel.errors import NotAuthorisedError
from evalledger_kernel.events.keys import Signer
from tests.support.cli import finish, start
from tests.support.places import DATASET, MIXED
from tests.support.streams import payload_of


def test_principals_roles_and_tokens_are_managed_the_same_locally_and_through_a_server(either):
    either("team", "role", "Nightly", "--permission", "evaluation.read,audit.read")
    ada = either("team", "add", "Ada@Example.org", "--role", "developer", "--role", "NIGHTLY").data
    bot = either("team", "add", "bot", "--role", "ci", "--kind", "agent", "--owner", "ada@example.org").data
    assert (ada["name"], ada["roles"], bot["owner"]) == ("ada@example.org", ["developer", "nightly"], ada["id"])
    assert either("team", "grant", "bot", "--role", "viewer").data["roles"] == ["viewer"]
    token = either.text("token", "create", "bot", "--expires", "never").out.strip()
    assert token[-64:] not in either("token", "list").out
    assert either("token", "revoke", token).json["command"] == "token revoke"
    assert either("token", "list").data["tokens"][-1]["status"] == "revoked"
    assert either("team", "remove", ada["id"]).data["name"] is None
    assert "ada@" not in either.text("team", "show").out
    assert either("team", "add", "ada@example.org", "--role", "viewer").data["id"] != ada["id"]
    for arguments, code in (
        (["team", "add", "bot", "--role", "viewer"], "already_exists"),
        (["team", "add", "x", "--role", "absent"], "role_not_found"),
        (["team", "add", "x/y", "--role", "ci"], "invalid_request"),
        (["team", "add", "x", "--role", "ci", "--kind", "agent", "--owner", "bot"], "invalid_request"),
        (["team", "role", "admin", "--permission", "audit.read"], "already_exists"),
        (["team", "role", "x", "--permission", "events.append"], "invalid_request"),
        (["team", "remove", "../tokens"], "principal_not_found"),
        (["token", "create", "absent"], "principal_not_found"),
        (["token", "create", "bot", "--expires", "soon"], "usage"),
        (["token", "revoke", "0" * 16], "token_not_found"),
        (["show", "../log/checkpoint"], "run_not_found"),
    ):
        answer = either(*arguments)
        assert (answer.exit, answer.error["code"]) == (2, code), arguments
    assert either("audit").exit == 0


def test_a_token_ends_with_its_time_its_revocation_its_principal_or_its_owner(ledger):
    api = ledger.api
    api.team.add("owner", ["viewer"])
    api.team.add("agent", ["ci"], kind="agent", owner="owner")
    brief, revoked, agents, owners = (
        api.tokens.create(name, lifetime_seconds=seconds)
        for name, seconds in (("owner", 60), ("owner", None), ("agent", None), ("owner", None))
    )

    def works(issued, clock=ledger.plane.clock):
        try:
            return bool(tokens.authenticate(replace(ledger.plane, clock=clock), issued.token))
        except NotAuthorisedError:
            return False

    assert list(map(works, (brief, revoked, agents, owners))) == [True] * 4
    assert (works(brief, lambda: brief.expires_at), works(owners, lambda: "2999-01-01T00:00:00.000000Z")) == (
        False,
        True,
    )
    api.tokens.revoke(revoked.id)
    assert (works(revoked), works(owners)) == (False, True)
    api.team.remove("owner")
    assert (works(agents), works(owners)) == (False, False)


def test_neither_a_token_nor_a_persons_name_is_in_the_log_and_no_token_is_in_the_database(ledger, sql):
    ledger.api.team.add("marked-name", ["viewer"])
    secret = ledger.api.tokens.create("marked-name").token[-64:]
    signed = str([payload_of(entry.line) for entry in ledger.api.log.entries().items])
    tables = [name for (name,) in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'evalledger'")]
    stored = str([sql(f"TABLE evalledger.{name}").fetchall() for name in tables])
    assert ("token.issued" in signed, "marked-name" in signed, secret in signed + stored) == (True, False, False)


def test_concurrent_administrators_all_succeed(team):
    keys = [Signer(bytes([number]) * 32).public_key for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: team.admin.hosts.enrol(key, "ci"), keys))
    assert len(team.admin.hosts.page().items) == 8


def test_only_the_operator_makes_teams_and_migrates(cli, monkeypatch):
    assert cli("team", "create", "search").data["token"].startswith("evl_search_")
    assert [cli("team", "create", name).exit for name in ("search", "Not A Name")] == [2, 2]
    assert cli("team", "list").data["teams"] == ["default", "search"]
    monkeypatch.setenv("EVALLEDGER_SERVER", "http://127.0.0.1:9")
    assert {cli(*words).error["code"] for words in (["team", "create", "x"], ["migrate"])} == {"operator_only"}


def test_a_missing_wrong_or_weak_token_exits_4_and_nothing_is_recorded_locally(team, remote, home, monkeypatch):
    viewer = team.token("viewer")
    for token in ("", "nonsense \u00e9", team.admin_token[:-1], viewer):
        monkeypatch.setenv("EVALLEDGER_TOKEN", token)
        answer = remote("import", MIXED)
        assert (answer.exit, team.admin_token[-20:-1] in answer.out) == (4, False)
    monkeypatch.setenv("EVALLEDGER_TEAM", "another")
    assert (remote("runs").error["code"], home.postgres.exists()) == ("wrong_team", False)


def test_an_administrator_cannot_remove_itself_and_a_wrong_port_or_path_is_named(team, remote, monkeypatch):
    assert remote("team", "remove", "admin").exit == 2
    for url in (team.server.internal_url, f"{team.server.url}/api/v1"):
        monkeypatch.setenv("EVALLEDGER_SERVER", url)
        assert f"{url} has no" in remote("runs").error["message"]


def test_a_viewer_sees_a_verdict_and_none_of_its_content(team, remote, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    remote("import", MIXED)
    monkeypatch.setenv("EVALLEDGER_TOKEN", f" {team.token('viewer')}\r\n")
    shown = remote.text("show")
    assert (shown.exit, "70%" in shown.out, "evaluation.content.read" in shown.out, " T07" in shown.out) == (
        0,
        True,
        True,
        False,
    )
    assert remote("team", "show").data["permissions"] == ["evaluation.read", "observability.read"]


def test_runs_imports_and_reads_give_the_same_answers_against_a_server(cli, team, sandbox, monkeypatch):
    def answers(name):
        made = [cli("run", DATASET, "--out", name), cli("import", MIXED), cli("import", MIXED), cli("show", "--all")]
        assert cli("verify", name).exit == cli("doctor").exit == 0
        varying = ("runId", "team", "startedAt", "position", "bundle")
        return [
            (
                answer.exit,
                answer.data
                | dict.fromkeys(varying)
                | {"rows": [(row["label"], row["outcome"]) for row in answer.data["rows"]]}
                | {"standing": answer.data["standing"] | dict.fromkeys(("decision", "position"))},
            )
            for answer in made
        ]

    local = answers("local")
    monkeypatch.setenv("EVALLEDGER_SERVER", team.server.url + "/")
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.admin_token)
    cli("host", "enrol", cli("host", "key").data["file"])
    assert answers("served") == local
    assert (len(team.admin.runs.page().items), cli("team", "list").data["teams"]) == (2, [team.name])


def test_the_same_import_sent_to_a_server_at_once_is_one_run(team, remote):
    remote("host", "enrol", remote("host", "key").data["file"])
    answers = list(map(finish, [start("import", MIXED) for _ in range(3)]))
    assert (len({answer.data["runId"] for answer in answers}), len(team.admin.runs.page().items)) == (1, 1)


def test_the_sdk_offers_little_and_nothing_that_appends(team):
    offered = {name: getattr(evalledger, name) for name in evalledger.__all__}
    groups = [team.admin, *(group for name, group in vars(team.admin).items() if not name.startswith("_"))]
    methods = {name for group in groups for name in dir(group) if not name.startswith("_")}
    assert (len(offered), {"submit", "wait", "publish"} <= methods) == (11, True)
    assert not any(word in name for name in methods for word in ("append", "sign", "ingest", "admit"))
    for mistake in (
        lambda: team.admin.runs.get("0"),
        lambda: team.admin.submit("absent"),
        lambda: team.admin.runs.page(limit=0),
    ):
        with pytest.raises(evalledger.BadInputError):
            mistake()
    with (
        evalledger.Client("http://127.0.0.1:9", team.admin_token) as client,
        pytest.raises(evalledger.UnavailableError),
    ):
        client.runs.page()
