"""Checks a graded value against its scale: the range of a score, and the part of that range that passes."""

from decimal import Decimal

from evalledger_schemas.passes import Scale


def is_within(scale: Scale, value: str) -> bool:
    return Decimal(scale.min) <= Decimal(value) <= Decimal(scale.max)


def passes(scale: Scale, value: str) -> bool:
    """Returns whether a value is in the part of the scale that passes."""
    return Decimal(scale.pass_at) <= Decimal(value) <= Decimal(scale.pass_at_most)
