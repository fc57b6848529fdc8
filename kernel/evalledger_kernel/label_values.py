"""Reads the value that a person gave as a label."""

import re

from evalledger_kernel.grading.scores import value_of
from evalledger_kernel.grading.values import ExecutionError
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import ScoreDefinition
from evalledger_schemas.evidence import Measurement

_BOOLEAN_WORDS = {"pass": True, "true": True, "yes": True, "fail": False, "false": False, "no": False}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")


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
