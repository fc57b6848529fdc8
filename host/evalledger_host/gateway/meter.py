"""Counts each call once, and holds an attempt to its budget.

A call's price is known only when it ends, so each holds its worst case back while it is under way. A call starts only
while what is spent and held is under the budget, and otherwise waits. So all calls but the last to start fit within it.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction

from evalledger_host.gateway.faults import Faults
from evalledger_host.pricing.charges import Charge
from evalledger_host.sandbox.stops import Stop
from evalledger_kernel.canonical import decimal_text
from evalledger_schemas.capabilities import Budget
from evalledger_schemas.events import CallFinished, CallOutcome, ZoneName

DEFAULT_MAX_USD = "10"

_MAX_USD_A_CALL = 10**9


@dataclass
class Ticket:
    """Filled in by whoever makes the call. As it starts, it describes one that was cut off.

    If its charge stays unknown, the budget keeps `unreported`, or without that all that was held.
    """

    outcome: CallOutcome = "stalled"
    http_status: int | None = None
    charge: Charge = field(default_factory=Charge)
    unreported: Charge | None = None


@dataclass
class _Account:
    """One limit of a budget. `held` is for calls under way, and `kept` for those that never said what they used."""

    limit: Decimal | None
    spent: Decimal = Decimal(0)
    held: Decimal = Decimal(0)
    kept: Decimal = Decimal(0)

    def is_overspent(self) -> bool:
        return self.limit is not None and self.spent > self.limit

    def has_room(self) -> bool:
        return self.limit is None or self.spent + self.kept + self.held < self.limit

    def must_wait(self, wanted: Decimal | int) -> bool:
        return bool(wanted and self.held) and not self.has_room()


def _text(usd: Decimal) -> str:
    return decimal_text(Fraction(usd))


class Meter:
    """`finished` is emptied by another thread."""

    def __init__(self, attempt: int, budget: Budget, fees: Mapping[str, str], faults: Faults) -> None:
        self._attempt, self._budget, self._faults = attempt, budget, faults
        self._fees = {name: Charge(Decimal(fee)) for name, fee in fees.items()}
        self._usd = _Account(Decimal(budget.max_usd or DEFAULT_MAX_USD))
        self._tokens = _Account(Decimal(budget.max_tokens) if budget.max_tokens else None)
        self._calls, self._assumed, self._has_kept_for_a_failure = 0, Decimal(0), False
        self._dearest: dict[tuple[str, str | None], Decimal] = {}
        self._settled = asyncio.Event()
        self.finished: deque[CallFinished] = deque()

    def fee(self, upstream: str) -> Charge:
        return self._fees.get(upstream) or Charge()

    @property
    def needs_prices(self) -> bool:
        return self._budget.max_usd is not None

    def _exhaust(self, account: _Account | None) -> None:
        """Ends the attempt for that limit, or with None for the limit on calls."""
        setting, used = f"maxCalls: {self._calls}", f"{self._calls:,} calls"
        if account is self._tokens:
            setting, used = f"maxTokens: {account.limit}", f"{account.spent:,} tokens"
        elif account is self._usd:
            setting, used = f"maxUsd: {account.limit}", f"${_text(account.spent - self._assumed)}"
            if self._assumed:
                used += f", and ${_text(self._assumed)} assumed for what `prices` in the host's config.yaml lacks"
        if account and account.kept:
            amount = f"${_text(account.kept)}" if account is self._usd else f"{account.kept:,}"
            used += f", and {amount} assumed for calls that never said what they used"
        words = f"the suite used up `{setting}` ({used}); the workflow's `environment.budget` sets it"
        stop = Stop("resource_exhausted", "budget_exhausted", words)
        failure = self._faults.verdict()
        if failure and self._has_kept_for_a_failure and account and account.kept > account.spent:
            stop = replace(failure, explanation=f"{failure.explanation}; with that, {words}")
        self._faults.end(stop)

    async def _admit(self, worst_case: Callable[[], Charge]) -> Charge:
        """Waits for room. A budget that is met exactly is exhausted only by a further call that would draw on it."""
        hold = worst_case()
        while self._usd.must_wait(hold.drawn) or self._tokens.must_wait(hold.tokens):
            self._faults.check()
            self._settled.clear()
            await self._settled.wait()
            if self._usd.has_room() and self._tokens.has_room():
                hold = worst_case()  # An answer may since have told which model it is.
        for account, wanted in ((self._usd, hold.drawn), (self._tokens, hold.tokens)):
            if wanted and not account.has_room():
                self._exhaust(account)
        if self._calls == self._budget.max_calls:
            self._exhaust(None)
        self._faults.check()
        self._calls += 1
        return hold

    def _settle(self, ticket: Ticket, held_usd: Decimal, held_tokens: int) -> None:
        charge = ticket.charge
        self._usd.held -= held_usd
        self._tokens.held -= held_tokens
        if charge.is_unknown:
            self._usd.kept += ticket.unreported.drawn if ticket.unreported else held_usd
            self._tokens.kept += ticket.unreported.tokens if ticket.unreported else held_tokens
            self._has_kept_for_a_failure |= bool(held_usd or held_tokens) and ticket.outcome != "answered"
        else:
            self._usd.spent += charge.drawn
            self._tokens.spent += charge.tokens
            if charge.usd is None:
                self._assumed += charge.drawn
        for account in (self._usd, self._tokens):
            if account.is_overspent():
                self._exhaust(account)
        self._settled.set()

    def _record(self, zone: ZoneName, upstream: str, trace: str | None, ticket: Ticket, seconds: float) -> None:
        charge = ticket.charge
        usd = charge.at_least if charge.usd is None else charge.usd
        event = CallFinished(
            attempt=self._attempt,
            zone=zone,
            upstream=upstream,
            model=charge.model,
            outcome=ticket.outcome,
            http_status=ticket.http_status,
            input_tokens=charge.input_tokens,
            output_tokens=charge.output_tokens,
            cost_usd=None if usd is None else _text(usd),
            cost_partial=True if charge.at_least is not None else None,
            duration_ms=round(seconds * 1000),
            trace=trace,
        )
        self.finished.append(event)

    @asynccontextmanager
    async def call(
        self, zone: ZoneName, upstream: str, trace: str | None, worst_case: Charge | Callable[[], Charge]
    ) -> AsyncIterator[Ticket]:
        hold = await self._admit(worst_case if callable(worst_case) else lambda: worst_case)
        # A provider that has once billed more than the worst case may do so again.
        kind = (upstream, hold.model)
        held_usd = max(hold.drawn, self._dearest.get(kind, Decimal(0)))
        self._usd.held += held_usd
        self._tokens.held += hold.tokens
        ticket, start = Ticket(), time.monotonic()
        try:
            yield ticket
        finally:
            if ticket.charge.drawn >= _MAX_USD_A_CALL:
                ticket.charge = replace(ticket.charge, usd=None, at_least=None, assumed=None)
            if ticket.charge.drawn > held_usd > 0:
                self._dearest[kind] = ticket.charge.drawn
            self._settle(ticket, held_usd, hold.tokens)
            self._record(zone, upstream, trace, ticket, time.monotonic() - start)
