import pytest

from evalledger_kernel.canonical import digest
from evalledger_kernel.content import SUITE_FILES


@pytest.fixture
def stored(ledger):
    """Returns those of the given contents that the ledger can still read, by default among suites' files."""

    def among(*contents, owner=SUITE_FILES):
        found = ledger.content.find("default", owner, [digest(data) for data in contents])
        return {b"".join(one.segments) for one in found if one.presence == "present"}

    return among


@pytest.fixture
def blobs(home):
    """Returns the files in the content folder, apart from the journal."""
    return lambda: sorted(home.content.glob("??/*"))
