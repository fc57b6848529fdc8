"""Adds up costs exactly. A cost is a known sum with its coverage; an unknown price lowers the coverage."""

from collections.abc import Iterable, Sequence
from decimal import MAX_PREC, Context, Decimal
from functools import reduce

from evalledger_schemas.base import Document
from evalledger_schemas.events import Body
from evalledger_schemas.passes import CostAdjusted, PaidCallBody, PaidCallFinished, PaidCallStarted
from evalledger_schemas.rows import Row
from evalledger_schemas.views import Cost

_EXACT = Context(prec=MAX_PREC)


def unknown_cost() -> Cost:
    return Cost(known_usd="0", coverage="unknown")


def _sum(known: Sequence[str], complete: bool) -> Cost:
    if not known:
        return unknown_cost()
    amount = reduce(_EXACT.add, map(Decimal, known))
    return Cost(known_usd=f"{amount.normalize(_EXACT):f}", coverage="complete" if complete else "partial")


def cost_with_rows(earlier: Cost | None, rows: Sequence[Row]) -> Cost:
    """Returns the `earlier` cost with that of these rows added."""
    known = [row.cost_usd for row in rows if row.cost_usd is not None]
    if earlier and earlier.coverage != "unknown":
        known.append(earlier.known_usd)
    is_complete = earlier is None or earlier.coverage == "complete"
    return _sum(known, is_complete and all(row.cost_complete for row in rows))


def cost_of_call(usd: str | None, is_partial: bool = False) -> Cost:
    return _sum([] if usd is None else [usd], complete=not is_partial)


def sum_costs(parts: Iterable[Cost]) -> Cost:
    """Returns the sum of costs. The sum of none is unknown, since work that left no record was not free."""
    parts = list(parts)
    known = [part.known_usd for part in parts if part.coverage != "unknown"]
    return _sum(known, all(part.coverage == "complete" for part in parts))


def add_usd(amount: str, added: str | None, removed: str | None = None) -> str:
    """Returns `amount + added - removed` exactly, as decimal text. None counts as 0."""
    change = _EXACT.subtract(Decimal(added or 0), Decimal(removed or 0))
    return f"{_EXACT.add(Decimal(amount), change).normalize(_EXACT):f}"


def fee_of(call: PaidCallBody) -> str | None:
    """Returns what a call is known to cost when it starts: a tool's fee. A model's price is known only at the end."""
    return call.reserved_usd if call.resource.startswith("tool:") else None


class Spend(Document):
    """The total of the paid calls of an execution, a stage or a run. `unpriced` counts those of unknown cost."""

    usd: str = "0"
    calls: int = 0
    unpriced: int = 0

    def after(self, body: Body) -> "Spend":
        """Returns the total after an event, which changes it only if it is about a paid call."""
        match body:
            case PaidCallStarted():
                return self._repriced(fee_of(body), "0", calls=1)
            case PaidCallFinished():
                return self._repriced(body.cost_usd, fee_of(body))
            case CostAdjusted():
                return self._repriced(body.cost_usd, body.previous_usd)
        return self

    def _repriced(self, new: str | None, old: str | None, calls: int = 0) -> "Spend":
        if new == old and not calls:
            return self
        unpriced = self.unpriced + (new is None) - (old is None)
        return Spend(usd=add_usd(self.usd, new, old), calls=self.calls + calls, unpriced=unpriced)

    @property
    def cost(self) -> Cost:
        """The total as a cost. Work that made no call is known to be free."""
        return _sum([] if 0 < self.unpriced == self.calls else [self.usd], complete=not self.unpriced)


def spend_of(parts: Iterable[Spend]) -> Spend:
    """Returns the sum of these totals."""
    parts = list(parts)
    usd = reduce(add_usd, (part.usd for part in parts), "0")
    return Spend(usd=usd, calls=sum(part.calls for part in parts), unpriced=sum(part.unpriced for part in parts))


def with_grading(generation: Cost, grading: Spend) -> Cost:
    """Returns the cost of making answers plus that of grading them."""
    return sum_costs([generation, grading.cost] if grading.calls else [generation])
