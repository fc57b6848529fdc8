"""Ways to spoil an input: as bytes, as lines, and as JSON that stays JSON."""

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


def of_bytes(data: bytes, random: Random) -> bytes:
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
            return before + (token := random.choice(_TOKENS)) + data[start + len(token) :]
        case 4:
            return before + data[(other := random.randint(0, len(data))) : other + len(piece)] + after
        case 5 if random.random() < 0.3:
            return before
    return before + bytes(byte ^ 1 << random.randrange(8) for byte in piece[:1]) + data[start + 1 :]


def of_lines(data: bytes, random: Random) -> bytes:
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


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container inside it, with each of its keys or indices."""
    waiting = [value]
    while waiting:
        if isinstance(container := waiting.pop(), dict | list):
            for key in container if isinstance(container, dict) else range(len(container)):
                yield container, key
                waiting.append(container[key])


def _changed(document: Any, random: Random) -> Any:
    found = list(places(root := [document]))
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
            container[key] = of_bytes(text.encode(errors="replace"), random).decode(errors="replace")
        case _:
            container[key] = random.choice(_VALUES)
    return root[0]


def of_json(data: bytes, random: Random) -> bytes:
    """Of the whole, or else of one line. What is neither is spoilt as bytes."""
    for parts in ([data], data.split(b"\n")):
        place = random.randrange(len(parts))
        try:
            parts[place] = json.dumps(_changed(json.loads(parts[place]), random), separators=(",", ":")).encode()
        except (ValueError, RecursionError):
            continue
        return b"\n".join(parts)
    return of_bytes(data, random)


def one_of(*mutations: Mutate) -> Mutate:
    return lambda data, random: random.choice(mutations)(data, random)


def after_first_line(mutate: Mutate) -> Mutate:
    """For an input whose first line says where the rest belongs."""

    def mutate_rest(data: bytes, random: Random) -> bytes:
        first, _, rest = data.partition(b"\n")
        return first + b"\n" + mutate(rest, random)

    return mutate_rest


of_text = one_of(of_bytes, of_bytes, of_bytes, of_lines)
of_documents = one_of(of_json, of_json, of_json, of_text)
