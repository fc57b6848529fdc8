"""The only errors after which a user of the ledger tries again. Any other is a violation."""

import time
from collections.abc import Callable
from typing import TypeVar

from evalledger import UnavailableError
from faults.notes import Notes

Result = TypeVar("Result")

_NO_ROOM = ("disk_full", "storage_unavailable")
_AWAY = ("server_unavailable", "database_unavailable")
# The SDK promises to ride out this much by itself. A restart on a busy machine can take longer.
_CLIENT_SECONDS = 60
_SECONDS = 180


def persist(notes: Notes, call: Callable[[], Result]) -> Result:
    deadline = time.monotonic() + _SECONDS
    while True:
        start = time.monotonic()
        try:
            return call()
        except UnavailableError as error:
            has_waited = error.code in _AWAY and time.monotonic() - start >= _CLIENT_SECONDS
            if not (has_waited or error.code in _NO_ROOM) or time.monotonic() > deadline:
                raise
            notes.refusals[error.code] += not has_waited
            time.sleep(0.1)
