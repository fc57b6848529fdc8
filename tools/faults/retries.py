"""Retries a call after the errors that a user of the ledger is expected to retry. Any other is a violation."""

import time
from collections.abc import Callable
from typing import TypeVar

from evalledger import UnavailableError
from faults.observations import Observations

Result = TypeVar("Result")

_DISK_FULL_CODES = ("disk_full", "storage_unavailable")
_OUTAGE_CODES = ("server_unavailable", "database_unavailable", "bucket_unavailable")
# The SDK promises to ride out this much by itself. A restart on a busy machine can take longer.
_CLIENT_SECONDS = 60
_SECONDS = 180


def with_retries(observations: Observations, call: Callable[[], Result]) -> Result:
    """Returns the call's result, retrying after a full disk or an outage that outlasted the SDK's own retries."""
    deadline = time.monotonic() + _SECONDS
    while True:
        start = time.monotonic()
        try:
            return call()
        except UnavailableError as error:
            has_waited = error.code in _OUTAGE_CODES and time.monotonic() - start >= _CLIENT_SECONDS
            if not (has_waited or error.code in _DISK_FULL_CODES) or time.monotonic() > deadline:
                raise
            if not has_waited:
                observations.refusals[error.code] += 1
            time.sleep(0.1)
