"""Counts each call once, and holds an attempt to its budget.

A call's price is known only when it ends, so each holds an estimate back while it is under way, and further calls
wait while those estimates cover what is left. The budget is then passed by about one call, however many run at once.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from evalledger_host.gateway.faults import Faults
from evalledger_host.sandbox.stops import Stop
from evalledger_kernel.canonical import decimal_text
from evalledger_schemas.capabilities import Budget
from evalledger_schemas.events import CallFinished, CallOutcome, ZoneName

DEFAULT_MAX_USD = "10"

_MAX_USD_A_CALL = 10**9


@dataclass(frozen=True)
class Charge:
    """None means unknown."""

    usd: Decimal | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    model: str | None = None

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


FREE = Charge(Decimal(0))


@dataclass
class Ticket:
    """Filled in by whoever makes the call. As it starts, it describes one that was cut off."""

    outcome: CallOutcome = "stalled"
    http_status: int | None = None
    charge: Charge = field(default_factory=Charge)


class Meter:
    """`finished` is emptied by another thread."""

    def __init__(self, attempt: int, budget: Budget, fees: Mapping[str, str], faults: Faults) -> None:
        self._attempt, self._budget, self._faults = attempt, budget, faults
        self._fees = {name: Charge(Decimal(fee)) for name, fee in fees.items()}
        self._max_usd = Decimal(budget.max_usd or DEFAULT_MAX_USD)
        self._calls, self._usd, self._tokens = 0, Decimal(0), 0
        self._held_usd, self._held_tokens, self._dearest = Decimal(0), 0, Decimal(0)
        self._settled = asyncio.Event()
        self.finished: deque[CallFinished] = deque()

    def fee(self, upstream: str) -> Charge:
        return self._fees.get(upstream) or Charge()

    @property
    def needs_prices(self) -> bool:
        return self._budget.max_usd is not None

    def _exhausted(self, setting: str, used: str) -> Stop:
        words = f"the suite used up `{setting}` ({used}); the workflow's `environment.budget` sets it"
        return Stop("resource_exhausted", "budget_exhausted", words)

    def _check(self, is_due: Charge | None) -> None:
        """A budget that is met exactly is exhausted only by a further call that would draw on it."""
        max_tokens = self._budget.max_tokens
        if self._usd > self._max_usd or (is_due and is_due.usd and self._usd == self._max_usd):
            self._faults.end(self._exhausted(f"maxUsd: {self._max_usd}", f"${decimal_text(Fraction(self._usd))}"))
        if max_tokens and self._tokens + bool(is_due and is_due.tokens) > max_tokens:
            self._faults.end(self._exhausted(f"maxTokens: {max_tokens}", f"{self._tokens:,} tokens"))
        if is_due and self._calls == self._budget.max_calls:
            self._faults.end(self._exhausted(f"maxCalls: {self._calls}", f"{self._calls:,} calls"))

    def _is_covered(self) -> bool:
        max_tokens = self._budget.max_tokens
        return bool(self._held_usd and self._usd + self._held_usd >= self._max_usd) or bool(
            max_tokens and self._held_tokens and self._tokens + self._held_tokens >= max_tokens
        )

    @asynccontextmanager
    async def call(self, zone: ZoneName, upstream: str, trace: str | None, estimate: Charge) -> AsyncIterator[Ticket]:
        while (estimate.usd or estimate.tokens) and self._is_covered():
            self._settled.clear()
            await self._settled.wait()
        self._check(estimate)
        self._faults.check()
        held = max(estimate.usd, self._dearest) if estimate.usd else Decimal(0)
        self._calls += 1
        self._held_usd += held
        self._held_tokens += estimate.tokens
        ticket, start = Ticket(), time.monotonic()
        try:
            yield ticket
        finally:
            charge = ticket.charge
            usd = charge.usd if charge.usd is not None and 0 <= charge.usd < _MAX_USD_A_CALL else None
            # A call that never said what it used is recorded as unknown, and draws its estimate from the budget.
            is_silent = usd is None and charge.input_tokens is None
            self._usd += held if usd is None else usd
            self._tokens += estimate.tokens if is_silent else charge.tokens
            self._dearest = max(self._dearest, usd or Decimal(0))
            self._held_usd -= held
            self._held_tokens -= estimate.tokens
            self._check(None)
            self._settled.set()
            self.finished.append(
                CallFinished(
                    attempt=self._attempt,
                    zone=zone,
                    upstream=upstream,
                    model=charge.model,
                    outcome=ticket.outcome,
                    http_status=ticket.http_status,
                    input_tokens=charge.input_tokens,
                    output_tokens=charge.output_tokens,
                    cost_usd=None if usd is None else decimal_text(Fraction(usd)),
                    duration_ms=round((time.monotonic() - start) * 1000),
                    trace=trace,
                )
            )
