"""A ledger refuses a host's new event that is dated ahead of its own clock."""

import pytest

from evalledger._home import now
from evalledger_schemas.base import time_after
from tests.ingestion.appending import OPENING, opened, outcome_of
from tests.support.paths import MIXED
from tests.support.streams import altered

TEN_YEARS = 3_653 * 86_400


@pytest.mark.parametrize(
    ("dated", "is_admitted"),
    [
        ("2030-06-01T12:10:00Z", True),
        ("2030-06-01T12:10:01Z", False),
        ("9999-12-31T23:59:59.999999Z", False),
        ("2020-06-01T12:00:00Z", True),
    ],
)
def test_an_event_may_be_ten_minutes_ahead_and_no_more(ledger, dated, is_admitted):
    line = altered(opened(ledger).lines[OPENING], time=dated)
    size = ledger.writer.size()
    ledger.admission.clock = lambda: "2030-06-01T12:00:00.000000Z"
    assert outcome_of(ledger.append, [line]) == ([size + 1] if is_admitted else ("clock_ahead", 1))
    assert ledger.writer.size() == size + is_admitted


@pytest.mark.slow
def test_a_bundle_from_ten_years_ahead_is_refused_and_one_that_a_log_has_still_audits(embedded, monkeypatch):
    ahead = time_after(now(), TEN_YEARS)
    with monkeypatch.context() as host:
        host.setattr("evalledger._backend.run_service.now", lambda: ahead)
        embedded("import", MIXED, "--bundle-only", "--out", "bundle")
    embedded("host", "enrol", embedded("host", "key").data["file"])
    refused = embedded("publish", "bundle")
    assert (refused.exit, refused.error["code"]) == (2, "clock_ahead")
    assert f"is dated {ahead[:19]}Z, but the ledger's clock says" in refused.error["message"]
    assert embedded("audit").data["runs"] == 0

    with monkeypatch.context() as unchecked:
        unchecked.setattr("evalledger_ingestion.admission.bundles.check_not_postdated", lambda event, now: None)
        assert embedded("publish", "bundle").exit == 0
    assert embedded("publish", "bundle").data["repeated"]
    assert embedded("audit").data["runs"] == 1
    assert embedded("verify", "bundle").exit == 0
