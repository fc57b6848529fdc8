"""The fixtures of the CI tests."""

from contextlib import closing

import pytest

from tests.tools.ci.services import Services


@pytest.fixture
def services():
    with closing(Services()) as running:
        yield running
