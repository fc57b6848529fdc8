"""Roles and tokens are given by name, so a name that was moved or edited in the database must stand for nobody."""

import pytest

from evalledger._audit.unchecked_tables import UNKNOWN
from evalledger_ingestion.control import principals
from evalledger_kernel.events.access import PRINCIPALS
from evalledger_schemas.control import PrincipalAdded

SWAP = """
    UPDATE evalledger.principal_names SET name = 'spare' WHERE name = 'vera';
    UPDATE evalledger.principal_names SET name = 'vera' WHERE name = 'ada';
    UPDATE evalledger.principal_names SET name = 'ada' WHERE name = 'spare';
"""
SWAP_WITH_SALTS = """
    WITH old AS (DELETE FROM evalledger.principal_names RETURNING *)
    INSERT INTO evalledger.principal_names
    SELECT own.team, own.name, other.principal, own.salt FROM old AS own JOIN old AS other ON own.name <> other.name
    ORDER BY (SELECT count(*) FROM old)
"""


@pytest.fixture
def members(ledger):
    """The ids of a viewer and an administrator."""
    return [ledger.api.team.add("vera", ["viewer"]).id, ledger.api.team.add("ada", ["admin"]).id]


@pytest.mark.parametrize(
    "edit", [SWAP, SWAP_WITH_SALTS, "DELETE FROM evalledger.principal_names"], ids=["swap", "with salts", "deletion"]
)
def test_an_altered_name_is_given_no_token_and_fails_the_audit_until_its_member_is_removed(cli, sql, members, edit):
    sql(edit)
    assert cli("token", "create", "vera").error["code"] == "principal_not_found"
    assert [member["name"] for member in cli("team", "show").data["principals"]] == [None, None]
    answer = cli("audit")
    assert (answer.exit, answer.error["code"]) == (5, "name_altered")
    assert [cli("team", "remove", member).exit for member in members] == [0, 0]
    assert cli("team", "add", "vera", "--role", "viewer").exit == 0
    assert "principal_names" not in cli("audit").data["tablesNotChecked"]


def test_a_name_that_a_crash_left_behind_causes_no_finding(cli, sql, members, monkeypatch):
    sql("INSERT INTO evalledger.principal_names VALUES ('default', 'half-added', repeat('0', 16))")
    monkeypatch.setattr(principals, "_forget_name", lambda *_: None)
    assert (cli("team", "remove", "vera").exit, cli("audit").exit) == (0, 0)
    assert cli("team", "add", "half-added", "--role", "viewer").data["name"] == "half-added"
    assert cli("audit").exit == 0


def test_a_member_from_before_names_had_digests_keeps_its_name_which_is_listed_as_not_checked(cli, ledger, sql):
    earlier = "0" * 16
    sql("INSERT INTO evalledger.principal_names VALUES ('default', 'earlier', %s)", [earlier])
    ledger.writer.start_stream(PRINCIPALS + earlier, [PrincipalAdded(kind="person", owner=None, roles=[], by=None)])
    assert cli("token", "create", "earlier").data["principal"] == earlier
    assert cli("audit").data["tablesNotChecked"]["principal_names"] != UNKNOWN
    cli("team", "remove", "earlier")
    assert "principal_names" not in cli("audit").data["tablesNotChecked"]


def test_the_log_does_not_show_that_two_members_had_one_name(ledger):
    digests = set()
    for _ in range(2):
        stream = PRINCIPALS + ledger.api.team.add("vera", ["viewer"]).id
        digests.add(ledger.writer.history([stream]).states[stream].name_digest)
        ledger.api.team.remove("vera")
    assert len(digests) == 2
