"""Rounds figures for people to read, adding digits only where a shorter figure would mislead."""

from decimal import Decimal
from fractions import Fraction
from math import floor

from evalledger_kernel.canonical import decimal_text

# No recorded number has more, so writing a rounded one out cuts nothing off.
_MOST_PLACES = 400
_TEN_CENTS = Fraction(1, 10)


def _rounded(value: Fraction, places: int, minimum: str | None, maximum: str | None) -> Fraction:
    """Rounds a decimal to the fewest places, from `places` up, at which it reads as what it is.

    The result meets each bound just if `value` does, and is 0, 1 or -1 only if `value` is.
    """

    def reading(number: Fraction) -> tuple[bool, ...]:
        return (
            minimum is None or number >= Fraction(minimum),
            maximum is None or number <= Fraction(maximum),
            number == 0,
            abs(number) == 1,
        )

    while reading(round(value, places)) != reading(value):
        places += 1
    return round(value, places)


def percent_text(share: str | float, minimum: str | None = None, maximum: str | None = None) -> str:
    """Returns a share as a percentage such as "71.4%". `minimum` and `maximum` are shares that a rule holds it to."""
    exact = Fraction(share) if isinstance(share, str) else round(Fraction(share), 12)  # A float's last bits are noise.
    return f"{decimal_text(_rounded(exact, 3, minimum, maximum) * 100, _MOST_PLACES)}%"


def lower_bound_text(share: str) -> str:
    """Returns a share that is only known to be at least this much as a percentage, rounded down so that it is true."""
    percent = Fraction(share) * 100
    places = 1
    while percent and not Fraction(decimal_text(percent, places)):
        places += 1
    return f"{decimal_text(percent, places)}%"


def number_text(number: str, minimum: str | None = None, maximum: str | None = None) -> str:
    """Returns a number such as a mean with two decimal places or, if it is under 1, three significant digits."""
    places = max(2, 2 - Decimal(number).adjusted())
    return decimal_text(_rounded(Fraction(number), places, minimum, maximum), _MOST_PLACES)


def exact_dollars_text(amount: str) -> str:
    """Returns an amount that somebody set, such as a limit, with all of its digits: "$1,200", "$0.50" or "$0.0125"."""
    whole, _, fraction = decimal_text(Fraction(amount), _MOST_PLACES).partition(".")
    return f"${int(whole):,}.{fraction:0<2}" if fraction else f"${int(whole):,}"


def dollars_text(amount: str, maximum: str | None = None, *, is_lower_bound: bool = False) -> str:
    """Returns an amount to the cent or, if it is under ten cents, with three significant digits.

    It gets more digits where it would otherwise cross `maximum`. A lower bound is rounded down, so that it is true.
    """
    exact = Fraction(amount)
    half = Fraction(0) if is_lower_bound else Fraction(1, 2)

    def rounded(places: int) -> Fraction:
        return Fraction(floor(exact * 10**places + half), 10**places)

    places = 2 if exact >= _TEN_CENTS or not exact else 2 - Decimal(amount).adjusted()
    while maximum is not None and (rounded(places) <= Fraction(maximum)) != (exact <= Fraction(maximum)):
        places += 1
    text = exact_dollars_text(decimal_text(rounded(places), _MOST_PLACES))
    return text if "." in text or exact.denominator == 1 else f"{text}.00"
