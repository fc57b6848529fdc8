"""Evaluates assertions, which apply an operator to a part of an answer.

What cannot be decided is an error, whether or not the assertion is negated.
"""

import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

import re2
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.calls import CALL_OPERATORS, assertion_fault, patterns_in, were_called
from evalledger_kernel.grading.context import AnswerContext
from evalledger_kernel.grading.values import ABSENT, compact, equals
from evalledger_schemas.evaluators import Assertion, Operator

_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,400}(\.[0-9]{1,400})?\s*")


def _structure_in(value: Any) -> Any:
    """Returns the object or list of which a value is the JSON text, or None."""
    if not (isinstance(value, str) and value.lstrip().startswith(("{", "["))):
        return None
    try:
        return parse_finite(value)
    except (ValueError, RecursionError):
        return None


def _equals(found: Any, expected: Any) -> bool:
    """Compares two values. JSON text never equals a structure, so that comparison would pass whenever it is negated."""
    for text, other in ((found, expected), (expected, found)):
        if isinstance(other, dict | list) and _structure_in(text) is not None:
            raise assertion_fault(
                "JSON text is compared with an object or a list; name the text's pointer in `parseJson`"
            )
    return equals(found, expected)


def _contains(found: Any, expected: Any) -> bool:
    if isinstance(found, list):
        return any(equals(item, expected) for item in found)
    if isinstance(found, str) and isinstance(expected, str):
        return expected in found
    raise assertion_fault("`contains` looks for text in text, or for an item in a list")


@lru_cache(maxsize=64)
def _regex(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        (cause,) = error.args
        words = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise assertion_fault(
            f"the pattern is not an RE2 expression ({words[:100]}); RE2 has no look-around or back-reference"
        ) from None


def _matches(found: Any, expected: Any) -> bool:
    if not (isinstance(found, str) and isinstance(expected, str)):
        raise assertion_fault("`matches` takes text, and a pattern")
    return _regex(expected).search(found) is not None


def _pattern_keyword(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not _matches(instance, pattern):
        yield ValidationError("it does not match")


@cache
def _linear_validator() -> Any:
    """Returns a JSON Schema validator class whose `pattern` uses RE2, and so takes linear time."""
    return validators.extend(Draft202012Validator, {"pattern": _pattern_keyword})  # type: ignore[no-untyped-call]


def _check_parts(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(part := resource.contents, dict):
        # The library would use Python's own expressions for the first two, and would not check the last at all.
        if refused := next((name for name in ("patternProperties", "$schema", "format") if name in part), None):
            raise assertion_fault(f"`{refused}` cannot be used here; `pattern` can")
        _regex(part.get("pattern", ""))
        resolver.lookup(part.get("$ref", "#"))
    for inner in resource.subresources():
        _check_parts(inner, resolver.in_subresource(inner))


@lru_cache(maxsize=64)
def _validator(text: bytes) -> Any:
    schema = parse_finite(text)
    if isinstance(schema, dict):
        schema.pop("$schema", None)
    _linear_validator().check_schema(schema, format_checker=None)
    resource = DRAFT202012.create_resource(schema)
    _check_parts(resource, Registry().resolver_with_root(resource))
    return _linear_validator()(schema, registry=Registry())


def _satisfies(found: Any, expected: Any) -> bool:
    """Validates a value. Text meets keywords such as `required` whatever it holds, so JSON text is tried both ways."""
    try:
        validator = _validator(compact(expected))
        is_valid = bool(validator.is_valid(found))
        is_for_text = isinstance(expected, dict) and expected.get("type") == "string"
        structure = None if is_for_text else _structure_in(found)
        if structure is not None and validator.is_valid(structure) != is_valid:
            raise assertion_fault(
                "the value is JSON text; name its pointer in `parseJson`, or give the schema `type: string`"
            )
        return is_valid
    except SchemaError as error:
        place = "".join(f"/{step}" for step in error.path)[:100]
        where = f"`{place}` has a wrong value" if place else "a schema is an object"
        raise assertion_fault(f"this is not a JSON Schema of draft 2020-12: {where}") from None
    except (Unresolvable, RecursionError):
        raise assertion_fault(
            "this is not a JSON Schema of draft 2020-12 that refers only to itself, and ends"
        ) from None


def _number(value: Any) -> Decimal:
    """Returns a value as a number. Numeric text counts, because a CSV file has nothing else."""
    if type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(str(value))
    raise assertion_fault("a numeric comparison takes two numbers")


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
_SAMPLE_VALUES: dict[Operator, Any] = {"contains": [], "matches": "", "schema": None}


def tools_named(assertion: Assertion) -> list[str]:
    """Returns the tools that a `called` or `calledInOrder` assertion names in its fixed value."""
    if (
        assertion.operator not in CALL_OPERATORS
        or not assertion.expected
        or assertion.expected.from_pointer is not None
    ):
        return []
    return [pattern["tool"] for pattern in patterns_in(assertion.operator, assertion.expected.value)]


def check_fixed_value(assertion: Assertion) -> None:
    """Raises if the assertion's fixed value could never be used."""
    if assertion.operator in CALL_OPERATORS:
        tools_named(assertion)
    elif assertion.expected and assertion.expected.from_pointer is None:
        OPERATORS[assertion.operator](_SAMPLE_VALUES.get(assertion.operator, 0), assertion.expected.value)


def assertion_holds(assertion: Assertion, context: AnswerContext) -> bool:
    """Returns whether the assertion is true of an answer. Raises `ExecutionError` if that cannot be decided."""
    context = context.for_assertion(assertion)
    if assertion.expected is None:
        return (context.find(assertion.pointer) is not ABSENT) != assertion.negate
    if assertion.operator in CALL_OPERATORS:
        patterns = patterns_in(assertion.operator, context.value_of(assertion.expected))
        return were_called(context.calls(), patterns, counts_attempts=assertion.negate) != assertion.negate
    found, expected = context.need(assertion.pointer), context.value_of(assertion.expected)
    try:
        compact([found, expected])
        return OPERATORS[assertion.operator](found, expected) != assertion.negate
    except (ValueError, ArithmeticError, RecursionError):
        raise assertion_fault("a value is not finite JSON, or is nested too deeply") from None
