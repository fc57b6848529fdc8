"""Fixtures for the tests of the readers."""

import json

import pytest

from evalledger_host.results.common.zip_archive import open_archive
from tests.host.results.support import hashed
from tests.support.paths import INSPECT, write


@pytest.fixture
def inspect_log():
    """The real log, as one JSON document that a test can edit."""
    with open_archive(hashed(INSPECT)) as archive:
        samples = [archive.read(name) for name in sorted(archive.members) if name.startswith("samples/")]
        return write("log.json", json.dumps(archive.read("header.json") | {"samples": samples}))
