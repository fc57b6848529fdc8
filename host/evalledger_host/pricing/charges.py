"""Defines the cost and token counts of one call."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from evalledger_kernel.canonical import decimal_text


@dataclass(frozen=True)
class Charge:
    """What a call cost or may cost. None means unknown.

    Where `usd` is unknown, `at_least` is the part of it that has a price, and `assumed` is what the budget counts.
    """

    usd: Decimal | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    model: str | None = None
    at_least: Decimal | None = None
    assumed: Decimal | None = None

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def is_unknown(self) -> bool:
        return self.usd is None and self.assumed is None

    @property
    def budgeted_usd(self) -> Decimal:
        """The USD that a budget counts: the cost if it is known, and otherwise the assumed cost."""
        return (self.assumed or Decimal(0)) if self.usd is None else self.usd


FREE = Charge(Decimal(0))


def usd_text(usd: Decimal) -> str:
    return decimal_text(Fraction(usd))
