"""What the calls of one grading pass, or one attempt, have learnt about a tool or a model that is refusing them.

A wait that the server asks for holds every call. Once the server is given up, no further row waits for it.
"""

from asyncio import sleep
from collections.abc import Callable
from time import monotonic

from evalledger_host.connectors.exchange import NotRunError
from evalledger_kernel.grading.values import ExecutionError

# The refusals that may pass by themselves.
PASSING = ("unreachable", "rate_limited", "overloaded")
MAX_OUTAGE_SECONDS = 600
# The pauses between one call's tries: five minutes in all.
RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30, 30, 30, 30, 30, 30, 30)

_WATCH_SECONDS = 0.1


class Outage:
    """`go_on` raises once the pass is to stop. `answers` counts the calls that were answered."""

    def __init__(self, go_on: Callable[[], None]) -> None:
        self._go_on = go_on
        self.answers = 0
        self.was_reached = False
        self._since: float | None = None
        self._held_until = 0.0
        self._given_up: ExecutionError | None = None

    def record(self, fault: ExecutionError | None) -> None:
        """Takes note of how a call ended."""
        if fault is None or fault.code != "unreachable":
            self.was_reached = True
        if fault is None:
            self.answers, self._since = self.answers + 1, None
        elif fault.code == "quota_exhausted":
            self.give_up(fault)
        elif fault.code in (*PASSING, "timed_out"):
            now = monotonic()
            if self._since is None:
                self._since = now
            if isinstance(fault, NotRunError) and fault.retry_after:
                self._held_until = max(self._held_until, now + fault.retry_after)
            if max(now, self._held_until) - self._since > MAX_OUTAGE_SECONDS:
                self.give_up(fault)

    def give_up(self, fault: ExecutionError) -> None:
        self._given_up = self._given_up or fault

    def is_holding(self) -> bool:
        """Whether a call must wait. Raises once no further call is to be made."""
        self._go_on()
        if fault := self._given_up:
            code = "not_answering" if fault.code == "timed_out" else fault.code
            raise ExecutionError(code, f"evalledger has stopped calling it: {fault.message}")
        return monotonic() < self._held_until

    async def wait(self, seconds: float = 0) -> None:
        """Waits that long, and for as long as the server has asked."""
        until = monotonic() + seconds
        while self.is_holding() or monotonic() < until:
            await sleep(_WATCH_SECONDS)
