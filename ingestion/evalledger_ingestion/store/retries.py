"""Repeats an attempt that lost a race with another writer."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def retry_while_none(attempt: Callable[[], Result | None], pause_seconds: float = 0) -> Result:
    """Calls `attempt` until it returns something other than None. An exception ends the tries at once."""
    result = attempt()
    if result is None:
        # The first try nearly always succeeds, so most commands never load the library.
        from tenacity import Retrying, retry_if_result, wait_fixed

        result = Retrying(retry=retry_if_result(lambda found: found is None), wait=wait_fixed(pause_seconds))(attempt)
        assert result is not None
    return result
