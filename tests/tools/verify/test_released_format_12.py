"""Format 12 must open for ever: members whose names have salted digests in the log, one of them removed."""

from tests.support.paths import FIXTURES
from tests.tools.verify.test_released_formats import restore

RELEASED = FIXTURES / "format-12"
TRUST = ("--trust", RELEASED / "trust.json")


def test_a_released_log_with_digests_of_names_is_audited(embedded):
    assert embedded("audit", RELEASED / "log", *TRUST).data["runs"] == 1


def test_a_released_database_keeps_its_names_and_they_are_checked(cli, sql, home):
    restore(RELEASED, sql, home)
    members = cli("team", "show").data["principals"]
    assert {member["name"]: member["roles"] for member in members} == {"vera": ["viewer"], "ada": ["admin"]}
    assert "principal_names" not in cli("audit", *TRUST).data["tablesNotChecked"]
    sql("UPDATE evalledger.principal_names SET name = 'eve' WHERE name = 'ada'")
    assert cli("audit").error["code"] == "name_altered"
