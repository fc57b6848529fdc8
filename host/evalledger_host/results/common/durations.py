"""Works out a duration from the two times that a framework wrote."""

from datetime import datetime

from evalledger_host.results.common.native import whole_number


def milliseconds_between(start: str | None, end: str | None) -> int | None:
    """Returns the time from one ISO 8601 time to another, or None if either is unknown or they cannot be compared."""
    try:
        elapsed = datetime.fromisoformat(end or "") - datetime.fromisoformat(start or "")
    except (TypeError, ValueError):
        return None
    return whole_number(elapsed.total_seconds(), 1000)
