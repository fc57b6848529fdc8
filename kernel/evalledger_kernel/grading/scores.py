"""Checks a measurement against its score definition."""

from decimal import Decimal
from fractions import Fraction

from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import Measurement
from evalledger_schemas.passes import Scale


def scale_of(score: ScoreDefinition) -> Scale:
    """Returns a score's range, and the part of it that passes."""
    lowest, highest = score.bounds
    least = score.pass_at or (highest if score.pass_at_most is None else lowest)
    return Scale(name=score.name, min=lowest, max=highest, pass_at=least, pass_at_most=score.pass_at_most or highest)


def _invalid(words: str) -> ExecutionError:
    return ExecutionError("invalid_measurement", words)


def _category(score: ScoreDefinition, label: str | None, number: Fraction | None) -> str:
    found = {
        category.value
        for category in score.categories
        if label in (None, category.label) and number in (None, Fraction(category.value))
    }
    if len(found) != 1:
        raise _invalid(f"`value` and `stringValue` do not name one category of `{score.name}`")
    return found.pop()


def value_of(measurement: Measurement, score: ScoreDefinition) -> str | None:
    """Returns a measurement's value as decimal text, or None if it declines to score. Raises if it is invalid."""
    given = measurement.value
    if measurement.disposition != "scored":
        if given is not None or measurement.string_value is not None:
            raise _invalid(f"it is {measurement.disposition}, and yet has a value")
        if not (measurement.reason_code and (measurement.reasoning or "").strip()):
            raise _invalid(f"it is {measurement.disposition}, and so needs a `reasonCode` and `reasoning`")
        return None
    if isinstance(given, bool) and score.type != "boolean":
        raise _invalid(f"`{score.name}` is {score.type}, and the value is a boolean")
    number = None if given is None else Decimal(repr(given + 0))
    if score.type == "categorical":
        return _category(score, measurement.string_value, None if number is None else Fraction(number))
    lowest, highest = map(Decimal, score.bounds)
    if number is None or not lowest <= number <= highest or (score.type == "boolean" and number not in (0, 1)):
        raise _invalid(
            f"`{score.name}` is {score.type}, from {lowest} to {highest}, and the value is {str(given)[:50]}"
        )
    return f"{number.normalize() + 0:f}"
