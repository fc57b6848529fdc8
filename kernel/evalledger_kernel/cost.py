"""Cost is a known sum with its coverage. An unknown price adds nothing to the sum and lowers the coverage."""

from collections.abc import Iterable, Sequence
from decimal import MAX_PREC, Context, Decimal
from functools import reduce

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


def cost_of_rows(rows: Sequence[Row]) -> Cost:
    known = [row.cost_usd for row in rows if row.cost_usd is not None]
    return _sum(known, all(row.cost_complete for row in rows))


def cost_of_call(usd: str | None) -> Cost:
    return _sum([] if usd is None else [usd], complete=True)


def total(parts: Iterable[Cost]) -> Cost:
    """The total of nothing is unknown: work that left no record was not free."""
    parts = list(parts)
    known = [part.known_usd for part in parts if part.coverage != "unknown"]
    return _sum(known, all(part.coverage == "complete" for part in parts))
