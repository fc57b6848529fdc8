"""Mutates an input: as bytes, as lines, or as JSON that stays valid JSON."""

import json
from collections.abc import Iterator
from random import Random
from typing import Any

from fuzz.target import Mutate

_TOKENS = (
    *(bytes([byte]) for byte in b'\0\t\n\r "\\,:;|[]{}-+.0e~/=*&!#?%\x7f\x80\xff'),
    *(b"\r\n", b"\n\n", b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\xff" * 4, bytes(4), b"\xff\xff\xff\x7f"),
    *(b"\\u0000", b"\\ud800", b"\\U00110000", b"~0", b"~1", b"null", b"true", b"NaN", b"-Infinity", b"1e999"),
    *(b"9007199254740992", b"9" * 5_000, b"[" * 1_200, b'{"a":' * 1_200, b"&a ", b"*a", b"!!null ", b"<<: "),
    *(letter.encode() for letter in "\x85\xa0\u0663\u2014\u2028\U0001f600"),
)
_VALUES: tuple[Any, ...] = (
    *(None, True, False, 0, 1, -1, 2, 1_000, 10**9 + 1, 2**31, 2**53 - 1, 2**53, 2**63, -(2**63) - 1, 10**400),
    *(0.5, -0.0, 5e-324, 1e-30, 1e21, 9.9e307, 1.7e308, float("nan"), float("inf")),
    *("", " ", "0", "1", "-1", "0.5", "1e999", "9" * 400, "C", "x" * 129, "\0", "\n", "\ud800", "e\u0301", "\u0663"),
    *("\U0001f600" * 128, '{"a": 1e999}', "file://x", "../x", "sha256:" + "0" * 64, "0" * 32, "9999-99-99T00:00:00Z"),
    *([], {}, [None], [[]], [{}], ["a", "b"], {"": None}, {"\ud800": 1}, {"a": {"b": 1}}),
)
_DEPTHS = (1, 1, 1, 30, 190, 260, 600)


def mutate_bytes(data: bytes, random: Random) -> bytes:
    """Deletes, repeats, overwrites or flips some bytes, or inserts a troublesome token."""
    start = random.randint(0, len(data))
    end = min(len(data), start + random.choice((1, 1, 2, 4, 8, 64, 512)))
    before, piece, after = data[:start], data[start:end], data[end:]
    match random.randrange(8):
        case 0:
            return before + after
        case 1:
            return before + piece * random.choice((2, 3, 40)) + after
        case 2:
            return before + random.choice(_TOKENS) + piece + after
        case 3:
            token = random.choice(_TOKENS)
            return before + token + data[start + len(token) :]
        case 4:
            other = random.randint(0, len(data))
            return before + data[other : other + len(piece)] + after
        case 5 if random.random() < 0.3:
            return before
    return before + bytes(byte ^ 1 << random.randrange(8) for byte in piece[:1]) + data[start + 1 :]


def mutate_lines(data: bytes, random: Random) -> bytes:
    """Deletes, repeats or moves one line, or drops the last lines."""
    lines = data.splitlines(keepends=True) or [b""]
    place = random.randrange(len(lines))
    match random.randrange(4):
        case 0:
            del lines[place]
        case 1:
            lines.insert(place, random.choice(lines))
        case 2:
            lines.insert(random.randrange(len(lines)), lines.pop(place))
        case _:
            del lines[place:]
    return b"".join(lines)


def json_locations(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yields a (container, key or index) pair for every value nested in a JSON value."""
    waiting = [value]
    while waiting:
        container = waiting.pop()
        if isinstance(container, dict | list):
            for key in container if isinstance(container, dict) else range(len(container)):
                yield container, key
                waiting.append(container[key])


def _changed(document: Any, random: Random) -> Any:
    """Changes one value in a parsed JSON document, and returns the document."""
    root = [document]
    found = list(json_locations(root))
    # A name is chosen before a place, so that a header's few fields are not lost among the rows' many.
    name = random.choice(list(dict.fromkeys(key for _, key in found)))
    container, key = random.choice([place for place in found if place[1] == name])
    other, other_key = random.choice(found)
    match random.randrange(10), container[key]:
        case 0, _ if container is not root:
            del container[key]
        case 1, _:
            container[key] = json.loads(json.dumps(other[other_key]))
        case 2, value:
            in_lists = random.random() < 0.5
            for _ in range(random.choice(_DEPTHS)):
                container[key] = value = [value] if in_lists else {str(key): value}
        case 3, list(items):
            items.extend(items[:3] * random.choice((1, 40)))
        case 3, dict(members) if members:
            members[str(random.choice([other_key, *_VALUES]))] = random.choice(list(members.values()))
        case 4 | 5, int(number):
            container[key] = not number if isinstance(number, bool) else number + random.choice((-1, 1))
        case 4 | 5, str(text):
            container[key] = mutate_bytes(text.encode(errors="replace"), random).decode(errors="replace")
        case _:
            container[key] = random.choice(_VALUES)
    return root[0]


def mutate_json(data: bytes, random: Random) -> bytes:
    """Mutates the input as one JSON document, or else one line of it as JSON, or else as bytes."""
    for parts in ([data], data.split(b"\n")):
        place = random.randrange(len(parts))
        try:
            parts[place] = json.dumps(_changed(json.loads(parts[place]), random), separators=(",", ":")).encode()
        except (ValueError, RecursionError):
            continue
        return b"\n".join(parts)
    return mutate_bytes(data, random)


def one_of(*mutations: Mutate) -> Mutate:
    """Returns a mutation that applies one of these, chosen at random."""
    return lambda data, random: random.choice(mutations)(data, random)


def after_first_line(mutate: Mutate) -> Mutate:
    """Returns a mutation that leaves the first line alone, for inputs whose first line says what the rest is."""

    def mutate_rest(data: bytes, random: Random) -> bytes:
        first, _, rest = data.partition(b"\n")
        return first + b"\n" + mutate(rest, random)

    return mutate_rest


mutate_text = one_of(mutate_bytes, mutate_bytes, mutate_bytes, mutate_lines)
mutate_documents = one_of(mutate_json, mutate_json, mutate_json, mutate_text)
