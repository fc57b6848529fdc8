"""Scalar types for the documents that people write by hand, such as workflows and policies.

The YAML reader hands every scalar over as the text that was written, so `1.10`, `007` and `no` survive.
These types give that text one meaning and one stored spelling.
"""

from decimal import Decimal, InvalidOperation
from typing import Annotated
from unicodedata import normalize

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, WithJsonSchema

from evalledger_schemas.base import Name


def _plain_decimal(value: object) -> str:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise ValueError("write a plain number, such as 0.9") from None
    if not number.is_finite() or abs(number.adjusted()) > 30 or len(number.as_tuple().digits) > 28:
        raise ValueError("write a finite number of at most 28 digits")
    return f"{number.normalize() + 0:f}"


def _a_share(text: str) -> str:
    if not 0 <= Decimal(text) <= 1:
        raise ValueError("write a share from 0 to 1, such as 0.9")
    return text


def _not_negative(text: str) -> str:
    if Decimal(text) < 0:
        raise ValueError("write a number that is 0 or more")
    return text


def _recordable(text: str) -> str:
    whole, _, part = text.partition(".")
    if len(whole) > 12 or len(part) > 24:
        raise ValueError("write an amount of at most 12 digits before the point, and 24 after")
    return text


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

_any_scalar = WithJsonSchema({"type": ["string", "number", "boolean"]})
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$"), _any_scalar]
_composed = BeforeValidator(lambda value: normalize("NFC", value) if isinstance(value, str) else value)
TypedName = Annotated[Name, _composed, _any_scalar]
Positive = Annotated[int, Field(strict=False, ge=1, le=1_000_000_000)]
Flag = Annotated[bool, Field(strict=False)]
Number = Annotated[str, BeforeValidator(_plain_decimal), WithJsonSchema({"type": ["number", "string"]})]
Share = Annotated[Number, AfterValidator(_a_share)]
Amount = Annotated[Number, AfterValidator(_not_negative)]
Money = Annotated[Amount, AfterValidator(_recordable)]
