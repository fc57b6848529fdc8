"""Records each call's cost once, and keeps an attempt within its budget.

A call's price is known only when it ends, so each reserves its worst case while it is under way. A call starts only
while what is spent and reserved is under the budget, and otherwise waits. So all calls but the last to start fit within
it.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal

from evalledger_host.gateway.failures import FailureTracker
from evalledger_host.pricing.charges import Charge, usd_text
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_schemas.capabilities import Budget
from evalledger_schemas.events import CallFinished, CallOutcome, ZoneName

DEFAULT_MAX_USD = "10"

_MAX_USD_PER_CALL = 10**9


@dataclass
class CallRecord:
    """How a call ended, filled in by the code that makes it. Its defaults describe a call that was cut off.

    If its charge stays unknown, the budget counts `unreported`, or without that all that was reserved.
    """

    outcome: CallOutcome = "stalled"
    http_status: int | None = None
    charge: Charge = field(default_factory=Charge)
    unreported: Charge | None = None


@dataclass
class _BudgetLimit:
    """One limit of a budget, in USD or tokens.

    `reserved` is for calls under way, and `unreported` for those that never said what they used.
    """

    maximum: Decimal | None
    spent: Decimal = Decimal(0)
    reserved: Decimal = Decimal(0)
    unreported: Decimal = Decimal(0)

    def is_overspent(self) -> bool:
        return self.maximum is not None and self.spent > self.maximum

    def has_room(self) -> bool:
        return self.maximum is None or self.spent + self.unreported + self.reserved < self.maximum

    def must_wait(self, wanted: Decimal | int) -> bool:
        return bool(wanted and self.reserved) and not self.has_room()


class Meter:
    """One attempt's budget, and the events of its finished calls. Another thread empties `finished`."""

    def __init__(self, attempt: int, budget: Budget, fees: Mapping[str, str], failures: FailureTracker) -> None:
        self._attempt = attempt
        self._budget = budget
        self._failures = failures
        self._fees = {name: Charge(Decimal(fee)) for name, fee in fees.items()}
        self._usd = _BudgetLimit(Decimal(budget.max_usd or DEFAULT_MAX_USD))
        self._tokens = _BudgetLimit(Decimal(budget.max_tokens) if budget.max_tokens else None)
        self._calls = 0
        self._assumed = Decimal(0)
        self._has_unreported_failure = False
        self._highest_costs: dict[tuple[str, str | None], Decimal] = {}
        self._settled = asyncio.Event()
        self.finished: deque[CallFinished] = deque()

    def fee(self, upstream: str) -> Charge:
        """Returns the host's fixed fee for a call to that upstream, or an unknown charge."""
        return self._fees.get(upstream) or Charge()

    @property
    def needs_prices(self) -> bool:
        """Whether the workflow states `maxUsd`, so that a call with no price must be refused."""
        return self._budget.max_usd is not None

    def _exhaust(self, limit: _BudgetLimit | None) -> None:
        """Ends the attempt for that limit, or with None for the limit on calls."""
        setting, used = f"maxCalls: {self._calls}", f"{self._calls:,} calls"
        if limit is self._tokens:
            setting, used = f"maxTokens: {limit.maximum}", f"{limit.spent:,} tokens"
        elif limit is self._usd:
            setting, used = f"maxUsd: {limit.maximum}", f"${usd_text(limit.spent - self._assumed)}"
            if self._assumed:
                used += f", and ${usd_text(self._assumed)} assumed for what `prices` in the host's config.yaml lacks"
        if limit and limit.unreported:
            amount = f"${usd_text(limit.unreported)}" if limit is self._usd else f"{limit.unreported:,}"
            used += f", and {amount} assumed for calls that never said what they used"
        message = f"the suite used up `{setting}` ({used}); the workflow's `environment.budget` sets it"
        failure = AttemptFailure("resource_exhausted", "budget_exhausted", message)
        earlier = self._failures.worst_failure()
        if earlier and self._has_unreported_failure and limit and limit.unreported > limit.spent:
            failure = replace(earlier, explanation=f"{earlier.explanation}; with that, {message}")
        self._failures.end(failure)

    async def _admit(self, worst_case: Callable[[], Charge]) -> Charge:
        """Waits until the budget has room, and returns the call's reservation.

        A budget that is met exactly is exhausted only by a further call that would draw on it.
        """
        reservation = worst_case()
        while self._usd.must_wait(reservation.budgeted_usd) or self._tokens.must_wait(reservation.tokens):
            self._failures.check()
            self._settled.clear()
            await self._settled.wait()
            if self._usd.has_room() and self._tokens.has_room():
                reservation = worst_case()  # An answer may since have told which model it is.
        for limit, wanted in ((self._usd, reservation.budgeted_usd), (self._tokens, reservation.tokens)):
            if wanted and not limit.has_room():
                self._exhaust(limit)
        if self._calls == self._budget.max_calls:
            self._exhaust(None)
        self._failures.check()
        self._calls += 1
        return reservation

    def _settle(self, record: CallRecord, reserved_usd: Decimal, reserved_tokens: int) -> None:
        """Replaces a call's reservation with its charge, and ends the attempt if the budget is overspent."""
        charge = record.charge
        self._usd.reserved -= reserved_usd
        self._tokens.reserved -= reserved_tokens
        if charge.is_unknown:
            self._usd.unreported += record.unreported.budgeted_usd if record.unreported else reserved_usd
            self._tokens.unreported += record.unreported.tokens if record.unreported else reserved_tokens
            self._has_unreported_failure |= bool(reserved_usd or reserved_tokens) and record.outcome != "answered"
        else:
            self._usd.spent += charge.budgeted_usd
            self._tokens.spent += charge.tokens
            if charge.usd is None:
                self._assumed += charge.budgeted_usd
        for limit in (self._usd, self._tokens):
            if limit.is_overspent():
                self._exhaust(limit)
        self._settled.set()

    def _queue_event(
        self, zone: ZoneName, upstream: str, trace: str | None, record: CallRecord, seconds: float
    ) -> None:
        charge = record.charge
        usd = charge.at_least if charge.usd is None else charge.usd
        event = CallFinished(
            attempt=self._attempt,
            zone=zone,
            upstream=upstream,
            model=charge.model,
            outcome=record.outcome,
            http_status=record.http_status,
            input_tokens=charge.input_tokens,
            output_tokens=charge.output_tokens,
            cost_usd=None if usd is None else usd_text(usd),
            cost_partial=True if charge.at_least is not None else None,
            duration_ms=round(seconds * 1000),
            trace=trace,
        )
        self.finished.append(event)

    @asynccontextmanager
    async def call(
        self, zone: ZoneName, upstream: str, trace: str | None, worst_case: Charge | Callable[[], Charge]
    ) -> AsyncIterator[CallRecord]:
        """Reserves a call's worst case, yields its record to be filled in, and then settles and logs it."""
        reservation = await self._admit(worst_case if callable(worst_case) else lambda: worst_case)
        # A provider that has once billed more than the worst case may do so again.
        kind = (upstream, reservation.model)
        reserved_usd = max(reservation.budgeted_usd, self._highest_costs.get(kind, Decimal(0)))
        self._usd.reserved += reserved_usd
        self._tokens.reserved += reservation.tokens
        record = CallRecord()
        start = time.monotonic()
        try:
            yield record
        finally:
            if record.charge.budgeted_usd >= _MAX_USD_PER_CALL:
                record.charge = replace(record.charge, usd=None, at_least=None, assumed=None)
            if record.charge.budgeted_usd > reserved_usd > 0:
                self._highest_costs[kind] = record.charge.budgeted_usd
            self._settle(record, reserved_usd, reservation.tokens)
            self._queue_event(zone, upstream, trace, record, time.monotonic() - start)
