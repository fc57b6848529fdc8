"""The `team` and `token` commands, on a local ledger and through a server."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from evalledger_ingestion.control import tokens
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.errors import NotAuthorisedError
from tests.support.streams import payload_of


def test_a_person_is_added_with_roles_of_the_teams_own_and_names_ignore_case(either):
    either("team", "role", "Nightly", "--permission", "evaluation.read,audit.read")
    ada = either("team", "add", "Ada@Example.org", "--role", "developer", "--role", "NIGHTLY").data
    assert (ada["name"], ada["roles"]) == ("ada@example.org", ["developer", "nightly"])


def test_an_agent_has_an_owner_and_its_roles_can_be_replaced(either):
    ada = either("team", "add", "ada@example.org", "--role", "developer").data
    bot = either("team", "add", "bot", "--role", "ci", "--kind", "agent", "--owner", "ada@example.org").data
    assert bot["owner"] == ada["id"]
    assert either("team", "grant", "bot", "--role", "viewer").data["roles"] == ["viewer"]


def test_a_token_is_never_listed_and_can_be_revoked_by_its_text(either):
    either("team", "add", "bot", "--role", "ci")
    token = either.text("token", "create", "bot", "--expires", "never").out.strip()
    assert token[-64:] not in either("token", "list").out
    assert either("token", "revoke", token).json["command"] == "token revoke"
    assert either("token", "list").data["tokens"][-1]["status"] == "revoked"
    assert either("audit").exit == 0


def test_a_removed_principals_name_is_forgotten_and_can_be_used_again(either):
    ada = either("team", "add", "ada@example.org", "--role", "developer").data
    either("team", "add", "bot", "--role", "ci", "--kind", "agent", "--owner", "ada@example.org")
    assert either("team", "remove", ada["id"]).data["name"] is None
    assert "ada@" not in either.text("team", "show").out
    assert either("team", "add", "ada@example.org", "--role", "viewer").data["id"] != ada["id"]
    assert either("audit").exit == 0


def test_each_mistake_has_the_same_code_locally_and_through_a_server(either):
    either("team", "add", "ada", "--role", "developer")
    either("team", "add", "bot", "--role", "ci", "--kind", "agent", "--owner", "ada")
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
        (["show", "../log/checkpoint"], "not_a_bundle"),
        (["cancel", "../log/checkpoint"], "run_not_found"),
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

    def works(issued, clock=ledger.writer.clock):
        try:
            return bool(tokens.authenticate(replace(ledger.writer, clock=clock), issued.token))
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


def test_the_operator_creates_and_lists_teams(cli):
    assert cli("team", "create", "search").data["token"].startswith("evl_search_")
    assert [cli("team", "create", name).exit for name in ("search", "Not A Name")] == [2, 2]
    assert cli("team", "list").data["teams"] == ["default", "search"]


def test_a_servers_client_can_neither_create_a_team_nor_migrate(remote):
    assert {remote(*words).error["code"] for words in (["team", "create", "x"], ["migrate"])} == {"operator_only"}


def test_an_administrator_cannot_remove_itself(remote):
    assert remote("team", "remove", "admin").exit == 2
