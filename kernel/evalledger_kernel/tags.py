"""The fingerprints under which a case's tags are signed, and which a rule's `where` is matched against.

A row's tags map the fingerprint of each key to those of its values. Read them with `tag_values`, which knows the
markers below.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from unicodedata import normalize

from evalledger_kernel.canonical import digest
from evalledger_schemas.events import NO_GROUP
from evalledger_schemas.rows import SavedAnswer

Tags = Mapping[str, Sequence[str]]

# As a value: the key may have values that are not signed. As a key: the case may have keys that are not signed.
UNKNOWN = "0" * 16
# The key that lists the other keys which the run, and not the suite, may have written.
FROM_THE_RUN = "f" * 16

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")
# A soft hyphen, the characters of no width, and the marks of direction. Pasted text often has them.
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_GAP = "[- \t_\u2010-\u2015]+"
_GAP_BETWEEN_WORDS = re.compile(f"(?<=[a-z]){_GAP}(?=[a-z0-9])|(?<=[0-9]){_GAP}(?=[a-z])")
_FLAGS = {"yes": "true", "no": "false"}


def tag_text(value: str | float | bool) -> str:
    """Returns a tag's value as one writes it in YAML."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def tag_fingerprint(text: str) -> str:
    """Returns the fingerprint of a tag's key or value, which is the same for the usual ways to spell it."""
    folded = normalize("NFKC", _INVISIBLE.sub("", text)).casefold().strip()
    folded = _GAP_BETWEEN_WORDS.sub("", normalize("NFC", _FLAGS.get(folded, folded)))
    if whole := _WHOLE_NUMBER.fullmatch(folded):
        folded = whole[1]
    return digest(folded.encode(errors="replace")).removeprefix("sha256:")[:16]


VARIANT = tag_fingerprint("variant")
CATEGORY_TAG = "category"
_CATEGORY = tag_fingerprint(CATEGORY_TAG)


def tag_values(tags: Tags | None, key: str) -> Sequence[str]:
    """Returns the fingerprints of a row's values for a key's fingerprint. `UNKNOWN` is among them if it may have more.

    `tags` is None for a row that was recorded without them.
    """
    if tags is None:
        return (UNKNOWN,)
    return tags.get(key, (UNKNOWN,) if UNKNOWN in tags else ())


def categories_of(tags: Tags | None) -> list[str]:
    """Returns the fingerprints of a row's categories. The rows that have none are a group too."""
    return list(dict.fromkeys(tag_values(tags, _CATEGORY))) or [NO_GROUP]


def tag_name(answer: SavedAnswer | None, key: str, fingerprint: str) -> str | None:
    """Returns a value of a row's tag as the suite spells it, or None if the saved answer is gone or lacks it."""
    wanted = tag_fingerprint(key)
    tags = (answer and answer.tags) or {}
    names = (name for own_key, names in tags.items() if tag_fingerprint(own_key) == wanted for name in names)
    return next((name for name in names if tag_fingerprint(name) == fingerprint), None)


def _values_of_trials(trials: Sequence[Tags | None], key: str) -> set[str]:
    return {value for tags in trials for value in tag_values(tags, key)}


def tags_differ(before: Sequence[Tags | None], after: Sequence[Tags | None], sliced: Collection[str]) -> bool:
    """Says whether a case's own tags changed, given those of its trials in two runs.

    A key that the policy slices by must be the same in every way, or the case could leave its slice unnoticed. Any
    other counts only if the suite states it and both runs know its values.
    """
    if before == after:
        return False
    recorded = [tags for tags in (*before, *after) if tags]
    from_the_run = {key for tags in recorded for key in tags.get(FROM_THE_RUN, ())}
    stated = {key for tags in recorded for key in tags} - from_the_run - {UNKNOWN, FROM_THE_RUN}
    for key in stated.union(sliced) - {VARIANT}:
        old, new = _values_of_trials(before, key), _values_of_trials(after, key)
        if old != new and (key in sliced or UNKNOWN not in old | new):
            return True
    return False
