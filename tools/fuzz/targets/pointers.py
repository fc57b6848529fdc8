"""Fuzzes JSON Pointer validation, lookup and redaction against RFC 6901.

An input is a pointer on one line, and then a document.
"""

import json
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.grading.capture import redact
from evalledger_kernel.grading.values import ABSENT, depth, follow, steps_of
from evalledger_schemas.evaluators import Pointer
from fuzz.mutation import after_first_line, mutate_bytes, mutate_json, one_of
from fuzz.target import Target

_DOCUMENT = {"foo": ["bar", ["baz"]], "": {"": 0}, "a/b": 1, "m~n": 8, "~1": 9, " ": 7, "0": {"01": None, "-": 2}}
_POINTERS = ("", "/", "//", "/foo", "/foo/0", "/foo/1/0", "/a~1b", "/m~0n", "/~01", "/ ", "/0/01", "/0/-", "/foo/-")
_PIECES = (b"/", b"~", b"0", b"1", b"-", b"+", b" ", b"\r", b"_", "\u0661".encode())
_LONGEST = 1_024
_DEEP = 100


@cache
def _pointer_type() -> TypeAdapter[str]:
    return TypeAdapter(Pointer)


def _is_in_the_grammar(pointer: str) -> bool:
    return pointer[:1] in ("", "/") and all(after[:1] in ("0", "1") for after in pointer.split("~")[1:])


def _every_pointer(value: Any, pointer: str = "") -> dict[str, Any]:
    """Returns every nested value by its pointer. It only writes pointers, so it is independent of the parser."""
    found = {pointer: value}
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inside:
        found |= _every_pointer(item, f"{pointer}/{str(key).translate({ord('~'): '~0', ord('/'): '~1'})}")
    return found


def _mutate_pointer(data: bytes, random: Random) -> bytes:
    pointer, _, document = data.partition(b"\n")
    at = random.randint(0, len(pointer))
    spliced = pointer[:at] + random.choice(_PIECES) + pointer[at + random.randrange(2) :]
    return (spliced if random.random() < 0.8 else mutate_bytes(pointer, random)) + b"\n" + document


def _check(data: bytes, _: Path) -> bool:
    pointer, __, text = data.decode(errors="replace").partition("\n")
    is_valid = _is_in_the_grammar(pointer) and len(pointer) <= _LONGEST
    try:
        _pointer_type().validate_python(pointer)
    except ValidationError:
        assert not is_valid, "a pointer was refused"
        return False
    assert is_valid, "what is no pointer was accepted"
    try:
        document = parse_finite(text)
    except (ValueError, RecursionError):
        return False
    if depth(document) > _DEEP:
        return False
    before = _every_pointer(document)
    assert follow(document, steps_of(pointer)) is before.get(pointer, ABSENT)
    assert all(follow(document, steps_of(own)) is value for own, value in before.items())
    redacted, found = redact(parse_finite(text), [pointer])
    assert found == ([pointer] if pointer in before else [])
    after = _every_pointer(redacted)
    for own, value in before.items():
        if found and own.startswith(f"{pointer}/"):
            assert own not in after, "something under a redacted place is left"
        elif own != pointer and not isinstance(value, dict | list):
            assert after[own] == value, "something else was redacted"
    return True


POINTERS = Target(
    lambda: [f"{pointer}\n{json.dumps(_DOCUMENT)}".encode() for pointer in _POINTERS],
    one_of(_mutate_pointer, _mutate_pointer, after_first_line(mutate_json)),
    _check,
)
