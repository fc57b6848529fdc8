"""Checks an evaluator's measurement, or a person's label, against its score definition."""

import re
from decimal import Decimal
from fractions import Fraction

from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import Measurement
from evalledger_schemas.grading import SampledValue
from evalledger_schemas.passes import Scale

_BOOLEAN_WORDS = {"pass": True, "true": True, "yes": True, "fail": False, "false": False, "no": False}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")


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


def sampled_value(measurement: Measurement, score: ScoreDefinition) -> SampledValue | None:
    """Returns what a sample's measurement would have scored, or None if it declined to score."""
    value = value_of(measurement, score)
    if value is None:
        return None
    labels = (one.label for one in score.categories if one.value == value)
    category = (measurement.string_value or next(labels)) if score.categories else None
    return SampledValue(value=value, category=category, passed=scale_of(score).passes(value))


def _measurement(given: bool | float | str, score: ScoreDefinition) -> Measurement:
    if not isinstance(given, str):
        return Measurement(disposition="scored", value=given)
    if score.type == "categorical":
        return Measurement(disposition="scored", string_value=given)
    text = given.strip().lower()
    if text in _BOOLEAN_WORDS:
        return Measurement(disposition="scored", value=_BOOLEAN_WORDS[text])
    if _NUMBER.fullmatch(text):
        return Measurement(disposition="scored", value=float(text))
    raise BadInputError("invalid_measurement", f"`{score.name}` is {score.type}, and {given[:50]!r} is no value of it")


def label_value(given: bool | float | str, score: ScoreDefinition) -> str:
    """Returns a label's value as it is signed, or raises if the score does not allow it.

    Text is a category or, as a command line or a form gives it, a number or a word for true or false.
    """
    try:
        return value_of(_measurement(given, score), score) or ""
    except ExecutionError as error:
        raise BadInputError(error.code, error.message) from None


def word_for(value: str, score: ScoreDefinition) -> str | None:
    """Returns the category that a signed value stands for, or `true` or `false`. A numeric score has no words.

    Only the value is signed, so categories that share one are given together.
    """
    if score.type == "boolean":
        return "true" if Decimal(value) else "false"
    return " or ".join(one.label for one in score.categories if Decimal(one.value) == Decimal(value)) or None
