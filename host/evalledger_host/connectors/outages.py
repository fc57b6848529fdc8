"""Reads a busy server's refusals, and tracks its outage for all the calls of one grading pass or attempt.

A wait that the server asks for applies to every call. Once the server is given up, no further row waits for it.
"""

import math
import re
from asyncio import sleep
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import monotonic

from evalledger_host.connectors.exchange import NotRunError
from evalledger_kernel.grading.values import ExecutionError

# The codes of the errors that may go away by themselves.
TRANSIENT_CODES = ("unreachable", "rate_limited", "overloaded")
MAX_OUTAGE_SECONDS = 600
# The pauses between one call's tries: five minutes in all.
RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30, 30, 30, 30, 30, 30, 30)

_WATCH_SECONDS = 0.1
# OpenAI's and Anthropic's codes for an account with no money left, and the names of Google's daily quotas.
_EXHAUSTED = re.compile(
    rb"insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)|quotaId\W+\w+PerDay"
)


def _date(text: str) -> datetime:
    found = parsedate_to_datetime(text)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a response asks its client to wait, if it says."""
    for name, per_second in (("retry-after-ms", 1_000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(headers.get(name, "")) / per_second
            if 0 <= seconds < math.inf:
                return seconds
    try:
        until = _date(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    now = datetime.now(UTC)
    with suppress(ValueError, OverflowError):  # The date is by the server's clock, which may differ from ours.
        now = _date(headers.get("date", ""))
    return max((until - now).total_seconds(), 0)


def busy_error(status: int, headers: Mapping[str, str], body: bytes) -> NotRunError:
    """Returns the error for a 429, a 503 or a 529.

    It quotes nothing from the response, so it can be reported for other rows' calls too.
    """
    message = f"the server answered {status}"
    if _EXHAUSTED.search(body):
        return NotRunError("quota_exhausted", f"{message}: the account's quota or credit is used up")
    if headers.get("x-should-retry") == "false":
        return NotRunError("retry_refused", f"{message}, and said not to try again")
    seconds = retry_after(headers)
    if seconds:
        message += f", and asked for a wait of {seconds:g} s"
    return NotRunError("rate_limited" if status == 429 else "overloaded", message, seconds)


class OutageTracker:
    """Whether one server is failing, and how long its callers must wait.

    `check_stop` raises if the work is to stop. `answers` counts the calls that were answered.
    """

    def __init__(self, check_stop: Callable[[], None]) -> None:
        self._check_stop = check_stop
        self.answers = 0
        self.was_reached = False
        self._failing_since: float | None = None
        self._paused_until = 0.0
        self._given_up: ExecutionError | None = None

    def record(self, failure: ExecutionError | None) -> None:
        """Records how a call ended, and gives the server up if its quota is gone or its outage is too long."""
        if failure is None or failure.code != "unreachable":
            self.was_reached = True
        if failure is None:
            self.answers += 1
            self._failing_since = None
        elif failure.code == "quota_exhausted":
            self.give_up(failure)
        elif failure.code in (*TRANSIENT_CODES, "timed_out"):
            now = monotonic()
            if self._failing_since is None:
                self._failing_since = now
            if isinstance(failure, NotRunError) and failure.retry_after:
                self._paused_until = max(self._paused_until, now + failure.retry_after)
            if max(now, self._paused_until) - self._failing_since > MAX_OUTAGE_SECONDS:
                self.give_up(failure)

    def give_up(self, failure: ExecutionError) -> None:
        """Makes every further call fail with this error, unless the server is already given up."""
        self._given_up = self._given_up or failure

    def must_wait(self) -> bool:
        """Returns whether a call must wait. Raises once no further call is to be made."""
        self._check_stop()
        if failure := self._given_up:
            code = "not_answering" if failure.code == "timed_out" else failure.code
            raise ExecutionError(code, f"evalledger has stopped calling it: {failure.message}")
        return monotonic() < self._paused_until

    async def wait(self, seconds: float = 0) -> None:
        """Waits that long, and for as long as the server has asked."""
        until = monotonic() + seconds
        while self.must_wait() or monotonic() < until:
            await sleep(_WATCH_SECONDS)
