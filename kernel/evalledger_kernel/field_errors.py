"""Rewords pydantic's errors for the person who gave the value."""

from collections.abc import Mapping
from typing import Any

_UNEXPECTED = "this is not in the expected form"
# By the type of the error. The fields in braces come from its context.
_MESSAGES = {
    "missing": "this is required",
    "extra_forbidden": "there is no such field",
    **dict.fromkeys(["int_parsing", "int_type", "int_from_float"], "write a whole number"),
    "int_parsing_size": "this number is too large",
    **dict.fromkeys(["float_parsing", "float_type", "finite_number", "decimal_parsing"], "write a number"),
    **dict.fromkeys(["bool_parsing", "bool_type"], "write true or false"),
    **dict.fromkeys(["date_parsing", "date_from_datetime_parsing"], "write a date, such as 2025-01-31"),
    **dict.fromkeys(["literal_error", "enum"], "choose {expected}"),
    **dict.fromkeys(["dict_type", "model_type", "model_attributes_type"], "give an object, with keys and values"),
    "list_type": "give a list",
    "string_type": "give text",
    "greater_than": "this must be more than {gt}",
    "greater_than_equal": "this must be at least {ge}",
    "less_than": "this must be less than {lt}",
    "less_than_equal": "this must be at most {le}",
    "string_too_short": "write at least {min_length:,} characters",
    "string_too_long": "write at most {max_length:,} characters",
    "too_short": "give at least {min_length:,}",
    "too_long": "give at most {max_length:,}",
}


def in_plain_words(detail: Mapping[str, Any]) -> str:
    """Says what is wrong with a value, given one of a `ValidationError`'s details. It never quotes the value."""
    kind, context = detail["type"], detail.get("ctx", {})
    if kind == "value_error":  # One of our own validators wrote it.
        return str(detail["msg"]).removeprefix("Value error, ")
    if kind in ("string_too_short", "string_pattern_mismatch") and detail["input"] == "":
        return _MESSAGES["missing"]
    if kind == "string_pattern_mismatch" and "x00" in context["pattern"]:
        return "this may not hold a control character, such as a tab or a line break"
    return _MESSAGES.get(kind, _UNEXPECTED).format_map(context)
