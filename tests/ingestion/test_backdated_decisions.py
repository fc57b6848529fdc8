"""A ledger goes by its own clock when a new decision uses a quarantine."""

import pytest

from evalledger_schemas.errors import RefusedError
from tests.support.streams import Stream


def decided(ledger, expires, time):
    quarantine = [{"case": "1", "reason": "flaky", "expires": expires}]
    stream = Stream({"rules": [{"passRate": {"min": 1}}], "quarantine": quarantine}).measured().upload(ledger)
    return stream.add(stream.replay.decision(time=time)).lines


def test_a_decision_that_is_dated_before_its_quarantine_expired_is_refused(ledger):
    with pytest.raises(RefusedError) as refused:
        ledger.append(decided(ledger, "2020-01-01", "2020-01-01T12:00:00Z"))
    assert refused.value.code == "decision_backdated"
    for expires, time in (("2020-01-01", "2020-01-02T00:00:00Z"), ("2099-01-01", "2020-01-01T12:00:00Z")):
        lines = decided(ledger, expires, time)
        assert len(ledger.append(lines)) == len(lines)
