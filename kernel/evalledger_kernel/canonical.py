"""Makes digests and canonical JSON, and parses signed JSON strictly."""

import hashlib
import json
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn, TypeVar

import rfc8785
from pydantic import ValidationError

from evalledger_schemas.base import MAX_SAFE_INTEGER, Document
from evalledger_schemas.errors import RefusedError

D = TypeVar("D", bound=Document)
V = TypeVar("V")

_SORTED = json.JSONEncoder(ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":"))
_SURROGATE_OR_ABOVE = re.compile("[\ud800-\U0010ffff]")


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    """Returns a value as canonical JSON (RFC 8785)."""
    return rfc8785.dumps(value)


def hash_of(value: Any) -> str:
    """Returns the digest of a value's canonical JSON. Raises `ValueError` if it is not safe JSON."""
    return digest(canonical(value))


def canonical_integral(value: Any) -> bytes:
    """Returns canonical JSON quickly, for a value whose numbers are all safe integers.

    Sorting its keys is then all that RFC 8785 asks, unless a character takes two units in UTF-16, by which they sort.
    """
    text = _SORTED.encode(value)
    return text.encode() if text.isascii() or not _SURROGATE_OR_ABOVE.search(text) else canonical(value)


def in_canonical_order(members: dict[str, V]) -> dict[str, V]:
    """Returns an object's members in the order of RFC 8785, which is that of their keys in UTF-16."""
    if len(members) < 2:
        return members
    return {key: members[key] for key in sorted(members, key=lambda key: key.encode("utf-16-be"))}


def decimal_text(value: Fraction, places: int = 24) -> str:
    """Returns a number as a plain decimal, rounded down if it has more than `places` places."""
    scaled = value.numerator * 10**places // value.denominator
    return f"{Decimal(f'{scaled}e-{places}'):f}".rstrip("0").rstrip(".")


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key appears twice")
    return members


def _integer(text: str) -> int:
    if len(text) <= 17:
        value = int(text)
        if abs(value) <= MAX_SAFE_INTEGER:
            return value
    raise ValueError("an integer is past 2^53-1")


def _no_float(text: str) -> NoReturn:
    raise ValueError("a number is not an integer")


def _not_finite(text: str) -> NoReturn:
    raise ValueError("a number is not finite")


def _finite(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _not_finite(text)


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
    """Parses JSON from outside, refusing a repeated key or a number that is not finite.

    It raises `ValueError` or `RecursionError`.
    """
    return json.loads(text, object_pairs_hook=_unique_members, parse_float=_finite, parse_constant=_not_finite)


def _check_text(value: Any) -> None:
    if isinstance(value, str):
        if b"\0" in value.encode():  # Encoding raises on a lone surrogate.
            raise ValueError("a string holds NUL")
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_text(item)


def parse_strict(data: bytes, floats: bool = False) -> Any:
    """Parses JSON on which every reader agrees: no duplicate key, float, unsafe integer, NUL or lone surrogate."""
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
    """Validates a document that has a `format` number. A later format is reported as that, not as tampering."""
    version = value.get("format") if isinstance(value, dict) else None
    if type(version) is int and version > newest:
        raise RefusedError("unsupported_protocol", f"format {version} needs a newer evalledger")
    return read_document(model, value)
