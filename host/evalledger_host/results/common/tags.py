"""Chooses which of a case's metadata is signed as its tags.

Signed bytes cannot be erased, and a short value can be guessed from its fingerprint, so only labels are signed: those
that the suite states, and those that the policy asks for. What is left out is marked as unknown, so that no case
escapes a slice by it.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from evalledger_host.results.common.native import NativeRow
from evalledger_kernel.tags import FROM_THE_RUN, UNKNOWN, VARIANT, tag_fingerprint, tag_text

MAX_KEYS = 50
MAX_VALUES = 200
MAX_LABEL_CHARS = 64

_MAX_LABEL_WORDS = 6
_MAX_LABEL_DIGITS = 6
_MAX_DEPTH = 3
_CACHED = 4_096

# These keys describe a case wherever they are found.
_ALWAYS_STATED = (tag_fingerprint("tags"), tag_fingerprint("category"))
_TAG_SEPARATORS = re.compile(r"[,;|]")
# A table's cell holds a list as JSON or Python prints it.
_PRINTED_LIST = re.compile(r"""\[\s*(?:(?:"[^"\\]*"|'[^'\\]*'|[\w.-]+)\s*(?:,\s*|(?=\])))*\]""")
_LIST_MEMBER = re.compile(r""""([^"]*)"|'([^']*)'|([\w.-]+)""")
# A line break, an address, a time of day or a measurement.
_NOT_IN_A_LABEL = re.compile(r"[\n\r@]|://|[0-9]:[0-9]{2}|[0-9]\.[0-9]{3}")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# Matches the words of a key, joined by `_`, whose values are no labels however short they are.
_PRIVATE_KEY = re.compile(
    r"""
    id | name | index | unnamed_[0-9]+ | reason | target | gold | ideal
    | (.*_)?(
        # Identifiers of one case, request or person.
        (case|sample|test|task|question|doc|document|row|item|record|instance|example|ticket|order|request|response
          |trace|span|run|eval|session|conversation|thread|message|user|customer|account|patient|employee)_?ids?
        | uuid | guid | trace | traceparent
        # Times and measurements.
        | time | timestamp | date | at | duration | latency | elapsed | ms | seconds | tokens | cost | usd | score
        # Questions, answers and what is said about them.
        | inputs? | outputs? | question | query | answers? | response | completion | prediction | expected | reference
        | solution | truth | text | content | contexts? | messages? | reasoning | explanation | rationale
        | comments? | notes?
        # Personal data and secrets.
        | (first|last|full|sur|user|customer|patient|employee|author)_?name | e_?mail | phone | address | ip
        | ssn | dob | birthday | zip | postcode | password | secret | token | api_?key | pin
    )
    """,
    re.VERBOSE,
)
# A person's name is private, but an object under such a key may hold labels, such as `customer.tier`.
_PEOPLE = ("user", "customer", "patient", "employee", "author")


class RowTags(NamedTuple):
    """A row's tags as they are signed, and their names, which go into its saved answer."""

    signed: dict[str, list[str]]
    names: dict[str, list[str]]


class _Key(NamedTuple):
    """A key's fingerprint, or `UNKNOWN` if it is no label, and whether its values and members stay unsigned."""

    fingerprint: str
    is_private: bool
    hides_members: bool


_UNSIGNED_KEY = _Key(UNKNOWN, is_private=True, hides_members=True)


@lru_cache(_CACHED)
def _label_fingerprint(text: str) -> str:
    is_short = len(text.split()) <= _MAX_LABEL_WORDS and sum(map(str.isdigit, text)) <= _MAX_LABEL_DIGITS
    return tag_fingerprint(text) if is_short and not _NOT_IN_A_LABEL.search(text) else UNKNOWN


@lru_cache(_CACHED)
def _key(name: str) -> _Key:
    spellings = (name, name.rpartition(".")[2])
    words = ["_".join(filter(None, _WORD_BOUNDARY.split(spelling))).lower() for spelling in spellings]
    hides_members = any(map(_PRIVATE_KEY.fullmatch, words))
    return _Key(_label_fingerprint(name), hides_members or words[1] in _PEOPLE, hides_members)


def _is_printed_list(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("[") and bool(_PRINTED_LIST.fullmatch(value))


def _entries(metadata: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, _Key, Any]]:
    """Yields each key with its value. A nested key is joined to its parents by dots, and a bare list is `tags`."""
    if not isinstance(metadata, dict):
        metadata = {"metadata": metadata}
    for own_name, value in metadata.items():
        if value is None or value == "":
            continue
        name = prefix + own_name.strip()
        if name == "metadata" and (isinstance(value, list) or _is_printed_list(value)):
            name = "tags"
        key = _key(name) if len(name) <= MAX_LABEL_CHARS else _UNSIGNED_KEY
        if name == "metadata" and isinstance(value, str) and value.lstrip().startswith("{"):
            key = _UNSIGNED_KEY  # An object that could not be read may hold any key.
        if isinstance(value, dict | list) and depth < _MAX_DEPTH and not key.hides_members:
            for member in value if isinstance(value, list) else [value]:
                yield from _entries(member, f"{name}.", depth + 1) if isinstance(member, dict) else ()
        if value != {}:
            yield name, key, value


def _members(key: _Key, value: Any) -> list[Any]:
    """Returns the values that one entry holds."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if _is_printed_list(value):
        return ["".join(groups) for groups in _LIST_MEMBER.findall(value)]
    if key.fingerprint == _ALWAYS_STATED[0]:
        return _TAG_SEPARATORS.split(value)
    # `safety, pii` may be one value or two, so it is both. The parts of a longer text are no labels.
    is_label = len(value) <= MAX_LABEL_CHARS and _label_fingerprint(value) != UNKNOWN and value[:1] not in "[{"
    return list(dict.fromkeys([value, *_TAG_SEPARATORS.split(value)])) if is_label else [value]


def _labels(key: _Key, value: Any) -> dict[str, str]:
    """Returns the names of an entry's values by their fingerprints. All that are no labels become one `UNKNOWN`."""
    if key.is_private:
        return {UNKNOWN: ""}
    labels: dict[str, str] = {}
    for member in _members(key, value):
        if isinstance(member, dict | list) or (isinstance(member, str) and member.startswith(("[", "{"))):
            labels[UNKNOWN] = ""
        elif member is not None and (text := tag_text(member)):
            labels.setdefault(_label_fingerprint(text) if len(text) <= MAX_LABEL_CHARS else UNKNOWN, text)
    return labels


# Most rows repeat a few short texts. What this returns is shared, and must not be changed.
_labels_of_text = lru_cache(_CACHED)(_labels)


def _within_limits(found: dict[str, tuple[str, dict[str, str]]], wanted: Collection[str]) -> RowTags:
    """Signs as many keys and values as a row may have, and marks what is left out."""
    tags = RowTags({}, {})
    if found.pop(UNKNOWN, None) or len(found) > MAX_KEYS:
        tags.signed[UNKNOWN] = []
    keys: Iterable[str] = found
    if len(found) > MAX_KEYS or sum(len(labels) for _, labels in found.values()) > MAX_VALUES:
        # The wanted keys come first, and then those with few values, in an order that the file does not decide.
        keys = sorted(found, key=lambda key: (key not in wanted, UNKNOWN in found[key][1], len(found[key][1]), key))[
            :MAX_KEYS
        ]
    room = MAX_VALUES
    for key in keys:
        name, labels = found[key]
        if len(labels) > room:
            tags.signed[key] = [UNKNOWN]
            continue
        room -= len(labels)
        tags.signed[key] = sorted(labels)
        labels.pop(UNKNOWN, None)
        if labels:
            tags.names[name] = list(labels.values())
    return tags


def joined(name: str, values: list[Any]) -> Any:
    """Returns, as one value, all that a case was given under one key."""
    return values[0] if len(values) == 1 else [member for value in values for member in _members(_key(name), value)]


def with_tags(metadata: dict[str, Any], names: list[Any]) -> dict[str, Any]:
    """Returns metadata with some more names under `tags`."""
    return metadata | {"tags": joined("tags", [metadata.get("tags"), names])} if names else metadata


def marker_tags(markers: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Returns the arguments of a test's markers under each one's name, and their names under `tags`."""
    arguments = {name: joined(name, given) for name, given in markers.items()}
    return with_tags(arguments, [name for name in markers if name != "tags"])


@lru_cache(_CACHED)
def _variant_tags(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Returns the sorted fingerprints of a variant's names, and the distinct names. Both are shared between rows."""
    distinct = list(dict.fromkeys(filter(None, names)))
    return sorted(set(map(tag_fingerprint, distinct))), distinct


def add_variant_names(tags: RowTags, names: tuple[str, ...]) -> None:
    """Adds the names of a row's variant. They need not be labels, since the variant's own digest is signed anyway."""
    fingerprints, given = _variant_tags(names)
    if given:
        signed, named = tags.signed.get(VARIANT), tags.names.get("variant")
        tags.signed[VARIANT] = sorted({*signed, *fingerprints}) if signed else fingerprints
        tags.names["variant"] = list(dict.fromkeys([*named, *given])) if named else given


def wanted_keys(policy_keys: Iterable[str]) -> frozenset[str]:
    """Returns the fingerprints of the keys whose labels are signed even if the run wrote them."""
    return frozenset([*_ALWAYS_STATED, VARIANT, *map(tag_fingerprint, policy_keys)])


def _metadata_tags(native: NativeRow, wanted: Collection[str]) -> RowTags:
    found: dict[str, tuple[str, dict[str, str]]] = {}
    from_the_run = set()
    for metadata, is_stated in ((native.tags, True), (native.run_tags, False)):
        for name, key, value in _entries(metadata) if metadata else ():
            is_short_text = isinstance(value, str) and len(value) <= MAX_LABEL_CHARS
            if labels := _labels_of_text(key, value) if is_short_text else _labels(key, value):
                found.setdefault(key.fingerprint, (name, {}))[1].update(labels)
                if not is_stated:
                    from_the_run.add(key.fingerprint)
    tags = _within_limits(found, wanted) if found else RowTags({}, {})
    for unwanted in from_the_run.intersection(tags.signed).difference(wanted, [UNKNOWN]):
        tags.signed[unwanted] = [UNKNOWN]
    if signed_from_the_run := from_the_run.intersection(tags.signed).difference(_ALWAYS_STATED, [UNKNOWN]):
        tags.signed[FROM_THE_RUN] = sorted(signed_from_the_run)
    return tags


def tags_of(native: NativeRow, wanted: Collection[str]) -> RowTags:
    """Returns the tags of a reader's row. What the run wrote under a key that is not `wanted` has only its names."""
    tags = _metadata_tags(native, wanted) if native.tags or native.run_tags else RowTags({}, {})
    add_variant_names(tags, (native.variant_label, *native.variant_names))
    return tags


def run_keys(native: NativeRow) -> set[str]:
    """Returns the fingerprints of the keys that a row was given as it ran."""
    return {key.fingerprint for _, key, _ in _entries(native.run_tags)} - {VARIANT}


def with_unknown_keys(signed: dict[str, list[str]], keys: Collection[str]) -> dict[str, list[str]]:
    """Returns the tags of a row that ended early, with each of the keys that it lacks marked as unknown."""
    if len(keys) > MAX_KEYS:
        return signed | {UNKNOWN: []}
    return {key: [] if key == UNKNOWN else [UNKNOWN] for key in keys} | signed
