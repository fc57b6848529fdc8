"""Tracks a tool or a model that is refusing calls, for all the calls of one grading pass or attempt.

A wait that the server asks for applies to every call. Once the server is given up, no further row waits for it.
"""

from asyncio import sleep
from collections.abc import Callable
from time import monotonic

from evalledger_host.connectors.exchange import NotRunError
from evalledger_kernel.grading.values import ExecutionError

# The codes of the errors that may go away by themselves.
TRANSIENT_CODES = ("unreachable", "rate_limited", "overloaded")
MAX_OUTAGE_SECONDS = 600
# The pauses between one call's tries: five minutes in all.
RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30, 30, 30, 30, 30, 30, 30)

_WATCH_SECONDS = 0.1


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

    def record(self, fault: ExecutionError | None) -> None:
        """Records how a call ended, and gives the server up if its quota is gone or its outage is too long."""
        if fault is None or fault.code != "unreachable":
            self.was_reached = True
        if fault is None:
            self.answers += 1
            self._failing_since = None
        elif fault.code == "quota_exhausted":
            self.give_up(fault)
        elif fault.code in (*TRANSIENT_CODES, "timed_out"):
            now = monotonic()
            if self._failing_since is None:
                self._failing_since = now
            if isinstance(fault, NotRunError) and fault.retry_after:
                self._paused_until = max(self._paused_until, now + fault.retry_after)
            if max(now, self._paused_until) - self._failing_since > MAX_OUTAGE_SECONDS:
                self.give_up(fault)

    def give_up(self, fault: ExecutionError) -> None:
        """Makes every further call fail with this error, unless the server is already given up."""
        self._given_up = self._given_up or fault

    def must_wait(self) -> bool:
        """Returns whether a call must wait. Raises once no further call is to be made."""
        self._check_stop()
        if fault := self._given_up:
            code = "not_answering" if fault.code == "timed_out" else fault.code
            raise ExecutionError(code, f"evalledger has stopped calling it: {fault.message}")
        return monotonic() < self._paused_until

    async def wait(self, seconds: float = 0) -> None:
        """Waits that long, and for as long as the server has asked."""
        until = monotonic() + seconds
        while self.must_wait() or monotonic() < until:
            await sleep(_WATCH_SECONDS)
