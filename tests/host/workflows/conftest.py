"""Fixtures for the tests of workflows."""

import shutil
from pathlib import Path

import pytest

from tests.support.paths import EXAMPLE


@pytest.fixture
def example_suite():
    """Copies the example to `suite`."""
    shutil.copytree(EXAMPLE, "suite")


@pytest.fixture
def problems(embedded):
    """Returns a function that lists the problems with which a command refuses the suite."""

    def found(command="validate"):
        answer = embedded(command, "suite")
        assert answer.exit == 2
        return [f"{Path(one['file']).name}:{one['line']}: {one['message']}" for one in answer.error["problems"]]

    return found
