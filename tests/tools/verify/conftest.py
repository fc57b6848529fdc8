"""What the tests of released formats share."""

import pytest


@pytest.fixture
def any_date(monkeypatch):
    """Lets a released bundle be published though this machine's clock is behind the one that dated it."""
    monkeypatch.setattr("evalledger_kernel.events.clocks.GRACE_SECONDS", 36_500 * 86_400)
