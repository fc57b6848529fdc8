"""Format 10 must open for ever: proposals' reasons, labels' idempotency keys, and the names of host keys."""

import pytest

from tests.support.paths import FIXTURES
from tests.tools.verify.test_released_formats import restore

RELEASED = FIXTURES / "format-10"
TRUST = ("--trust", RELEASED / "trust.json")


@pytest.fixture
def restored(cli, sql, home):
    restore(RELEASED, sql, home)
    return cli


def reasons_of(cli):
    proposals = cli("proposal", "list").data["proposals"]
    return {one["id"]: cli.text("proposal", "show", one["id"]).out for one in proposals}


def test_a_released_log_with_reasons_is_audited(embedded):
    assert embedded("audit", RELEASED / "log", *TRUST).data["runs"] == 1


def test_a_released_database_keeps_its_labels_and_the_names_of_its_keys(restored):
    assert [label["replaced"] for label in restored("label", "list").data["labels"]] == [True, False]
    assert [host["name"] for host in restored("host", "list").data["hosts"]] == ["laptop"]
    assert restored("audit", *TRUST).exit == 0


def test_a_released_reason_is_read_and_can_be_erased(restored):
    shown = reasons_of(restored)
    (kept,) = (proposal for proposal, text in shown.items() if "Half is enough." in text)
    assert sum("It was erased." in text for text in shown.values()) == 1
    assert restored("erase", "--proposal", kept, "--yes").exit == 0
    assert ["It was erased." in text for text in reasons_of(restored).values()] == [True, True]
    assert restored("audit", *TRUST).exit == 0
