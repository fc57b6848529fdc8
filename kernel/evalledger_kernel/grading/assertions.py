"""Applies an operator to a pointer. What cannot be decided is an error, whether or not it is negated."""

import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.context import Context
from evalledger_kernel.grading.values import ABSENT, ExecutionError, compact
from evalledger_schemas.evaluators import Assertion, Operator

_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,400}(\.[0-9]{1,400})?\s*")


def _fault(words: str) -> ExecutionError:
    return ExecutionError("assertion_fault", words)


def _equals(found: Any, expected: Any) -> bool:
    """As JSON has it: true is not 1."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(_equals(found[key], expected[key]) for key in found)
    if isinstance(found, list) and isinstance(expected, list):
        return len(found) == len(expected) and all(map(_equals, found, expected))
    return isinstance(found, bool) == isinstance(expected, bool) and bool(found == expected)


def _contains(found: Any, expected: Any) -> bool:
    if isinstance(found, list):
        return any(_equals(item, expected) for item in found)
    if isinstance(found, str) and isinstance(expected, str):
        return expected in found
    raise _fault("`contains` looks for text in text, or for an item in a list")


@lru_cache(maxsize=64)
def _regex(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise _fault("the pattern is not an RE2 expression, which has no look-around or back-reference") from None


def _matches(found: Any, expected: Any) -> bool:
    if not (isinstance(found, str) and isinstance(expected, str)):
        raise _fault("`matches` takes text, and a pattern")
    return _regex(expected).search(found) is not None


def _pattern_keyword(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matches(instance, pattern):
        yield ValidationError("it does not match")


@cache
def _linear_validator() -> Any:
    return validators.extend(Draft202012Validator, {"pattern": _pattern_keyword})  # type: ignore[no-untyped-call]


@lru_cache(maxsize=64)
def _validator(text: bytes) -> Any:
    schema = parse_finite(text)
    if isinstance(schema, dict):
        schema.pop("$schema", None)
    # Either would have the library use Python's own expressions, which can take for ever.
    if re.search(rb'"(patternProperties|\$schema)":', compact(schema)):
        raise _fault("a schema may not have `patternProperties`, nor an inner `$schema`")
    _linear_validator().check_schema(schema, format_checker=None)
    return _linear_validator()(schema, registry=Registry())


def _satisfies(found: Any, expected: Any) -> bool:
    try:
        return bool(_validator(compact(expected)).is_valid(found))
    except (SchemaError, Unresolvable):
        raise _fault("this is not a JSON Schema of draft 2020-12 that refers only to itself") from None


def _number(value: Any) -> Decimal:
    """Text counts, because a CSV file has nothing else."""
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(str(value))
    raise _fault("a numeric comparison takes two numbers")


def _numeric(compare: Callable[[Decimal, Decimal], bool]) -> Callable[[Any, Any], bool]:
    return lambda found, expected: compare(_number(found), _number(expected))


OPERATORS: dict[Operator, Callable[[Any, Any], bool]] = {
    "equals": _equals,
    "contains": _contains,
    "matches": _matches,
    "schema": _satisfies,
    "lessThan": _numeric(operator.lt),
    "atMost": _numeric(operator.le),
    "greaterThan": _numeric(operator.gt),
    "atLeast": _numeric(operator.ge),
}
# For each operator, something that it can be tried on.
_TRIAL: dict[Operator, Any] = {"contains": [], "matches": "", "schema": None}


def try_out(assertion: Assertion) -> None:
    """Raises if its fixed value could never be used."""
    if assertion.expected and assertion.expected.from_pointer is None:
        OPERATORS[assertion.operator](_TRIAL.get(assertion.operator, 0), assertion.expected.value)


def holds(assertion: Assertion, context: Context) -> bool:
    if assertion.expected is None:
        return (context.find(assertion.pointer) is not ABSENT) != assertion.negate
    found, expected = context.need(assertion.pointer), context.value_of(assertion.expected)
    try:
        compact([found, expected])
        return OPERATORS[assertion.operator](found, expected) != assertion.negate
    except (ValueError, ArithmeticError, RecursionError):
        raise _fault("a value is not finite JSON, or is nested too deeply") from None
