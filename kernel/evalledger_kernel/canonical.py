"""Digests, canonical JSON, and the strict reading of signed JSON."""

import hashlib
import json
import math
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn, TypeVar

import rfc8785
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from evalledger_kernel.errors import RefusedError
from evalledger_schemas.base import MAX_SAFE_INTEGER, Document

D = TypeVar("D", bound=Document)

_SORTED = json.JSONEncoder(ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":"))


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    return rfc8785.dumps(value)


def canonical_integral(value: Any) -> bytes:
    """Of JSON whose numbers are safe integers. If it is also all ASCII, sorting keys is all that RFC 8785 asks."""
    text = _SORTED.encode(value)
    return text.encode() if text.isascii() else canonical(value)


def decimal_text(value: Fraction, places: int = 24) -> str:
    """The plain decimal spelling, rounded down where it has more than `places` places."""
    scaled = value.numerator * 10**places // value.denominator
    return f"{Decimal(f'{scaled}e-{places}'):f}".rstrip("0").rstrip(".")


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key appears twice")
    return members


def _integer(text: str) -> int:
    if len(text) > 17 or abs(value := int(text)) > MAX_SAFE_INTEGER:
        raise ValueError("an integer is past 2^53-1")
    return value


def _no_float(text: str) -> NoReturn:
    raise ValueError("a number is not an integer")


def _not_finite(text: str) -> NoReturn:
    raise ValueError("a number is not finite")


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _not_finite(text)


_DECODERS = {
    floats: json.JSONDecoder(
        object_pairs_hook=_unique_members,
        parse_int=_integer,
        parse_float=_finite if floats else _no_float,
        parse_constant=_not_finite if floats else _no_float,
    )
    for floats in (False, True)
}


def parse_finite(text: str | bytes) -> Any:
    """Other people's JSON. Raises `ValueError` or `RecursionError`, also for a repeated key."""
    return json.loads(text, object_pairs_hook=_unique_members, parse_float=_finite, parse_constant=_not_finite)


def _check_text(value: Any) -> None:
    if isinstance(value, str):
        if b"\0" in value.encode():  # Encoding raises on a lone surrogate.
            raise ValueError("a string holds NUL")
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_text(item)


def parse_strict(data: bytes, floats: bool = False) -> Any:
    """JSON on which every reader agrees: no duplicate key, float, unsafe integer, NUL or lone surrogate."""
    try:
        value = _DECODERS[floats].decode(data.decode())
        if b"\\u" in data:  # Only an escape can smuggle either past the decoder.
            _check_text(value)
    except UnicodeError:
        raise RefusedError("malformed", "the text is not valid Unicode") from None
    except RecursionError:
        raise RefusedError("malformed", "the JSON is nested too deeply") from None
    except ValueError as error:
        raise RefusedError("malformed", f"not strict JSON: {error}") from None
    return value


def parse_compact(data: bytes) -> Any:
    """`parse_strict` for JSON that a strict document will then check, which leaves only duplicates and escapes.

    What a fast parser writes back byte for byte can have had no duplicate key.
    """
    with suppress(ValueError):
        if b"\\u" not in data and to_json(value := from_json(data, allow_inf_nan=False)) == data:
            return value
    return parse_strict(data)


def read_document(model: type[D], value: Any) -> D:
    """Validates parsed JSON. The refusal names the field and never repeats its value."""
    try:
        document: D = model.__pydantic_validator__.validate_python(value, by_name=False)
        return document
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:200] or "the document"
        raise RefusedError("malformed", f"{place}: {first['msg']}") from None


def read_versioned(model: type[D], value: Any, newest: int = 1) -> D:
    """As `read_document`, for a document with a `format`; a later one is not a sign of tampering."""
    if isinstance(value, dict) and type(version := value.get("format")) is int and version > newest:
        raise RefusedError("unsupported_protocol", f"format {version} needs a newer evalledger")
    return read_document(model, value)
