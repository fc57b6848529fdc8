"""Dates are read as people type them, and an ambiguous one is refused."""

from datetime import UTC, datetime, timedelta

import pytest

from evalledger_api.operations.dates import period_of
from evalledger_schemas.errors import BadInputError

MARCH = datetime(2026, 3, 1, tzinfo=UTC)
NOW = MARCH + timedelta(days=1, hours=9)


@pytest.mark.parametrize("text", ["2026-03-01", " 2026/3/1 ", "1 mar 2026", "March 1, 2026", "Yesterday"])
def test_a_day_lasts_until_the_next(text):
    assert period_of(text, NOW) == (MARCH, MARCH + timedelta(days=1))


@pytest.mark.parametrize(
    "text", ["2026-03-01 00:00", "2026-03-01t00:00z", "2026-03-01 02:00 +02:00", "2026-03-01 00:00 UTC"]
)
def test_a_time_is_in_utc_unless_it_has_an_offset(text):
    assert period_of(text, NOW) == (MARCH, MARCH + timedelta(minutes=1))


@pytest.mark.parametrize("text", ["33h", "33 hours ago", "1980min"])
def test_an_age_counts_back_from_now(text):
    assert period_of(text, NOW).start == MARCH


@pytest.mark.parametrize("text", ["", "01/03/2026", "2026-02-30", "9999-12-31", "999999w", "1 month"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(BadInputError, match="write it as"):
        period_of(text, NOW)
