"""Limits the size and time of one request and its response, and records why it failed.

The MCP SDK has neither a size limit nor a deadline, and reports most failures alike. So the transports under it look up
the exchange of the task that sent a request, count its bytes, and end it with the true cause.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

from evalledger_kernel.grading.values import ExecutionError

# The statuses with which a server says that it cannot take a request now.
BUSY_STATUSES = (429, 503, 529)


class NotRunError(ExecutionError):
    """A call failed and is known not to have run, so it cost nothing.

    `retry_after` is the wait in seconds that its server asked for.
    """

    def __init__(self, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after


class Exchange:
    """One request and its response, with a size limit and a deadline.

    Over HTTP, `status` is the status of its last response, and `busy` lists the statuses after which it may be sent
    again.
    """

    def __init__(self, limit: int, seconds: float, busy: Collection[int]) -> None:
        self.busy = busy
        self.limit = limit
        self.seconds = seconds
        self.deadline = asyncio.timeout(seconds)
        self.status: int | None = None
        self.failure: ExecutionError | None = None
        self._received = 0

    def fail(self, failure: ExecutionError) -> None:
        """Ends the exchange at once with an error. If it has already failed, the first error is kept."""
        self.failure = self.failure or failure
        with suppress(RuntimeError):  # It is already over.
            self.deadline.reschedule(0)

    def count(self, size: int) -> None:
        """Adds bytes to the response's size, and fails the exchange if that is over the limit."""
        self._received += size
        if self._received > self.limit:
            self.fail(ExecutionError("response_too_large", f"the response is larger than {self.limit:,} bytes"))


CURRENT_EXCHANGE: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@asynccontextmanager
async def exchange(limit: int, timeout_ms: int, busy: Collection[int] = BUSY_STATUSES) -> AsyncIterator[Exchange]:
    """Runs a block as the current task's exchange, and raises the exchange's error if it failed or timed out."""
    current = Exchange(limit, timeout_ms / 1_000, busy)
    token = CURRENT_EXCHANGE.set(current)
    try:
        async with current.deadline:
            yield current
    except Exception as error:
        if current.failure is None and not isinstance(error, TimeoutError):
            raise
        current.fail(ExecutionError("timed_out", f"no complete answer arrived within {timeout_ms:,} ms"))
    finally:
        CURRENT_EXCHANGE.reset(token)
    if current.failure:
        raise current.failure
