"""Makes the keys by which events refer to cases and scores, whose names may be private."""

import re
from collections.abc import Mapping
from unicodedata import normalize

from evalledger_kernel.canonical import canonical, digest
from evalledger_schemas.rows import Score

_KEY = re.compile(r"sha256:[0-9a-f]{64}")


def key_of_name(name: str) -> str:
    """Returns the key of a name. An accent gives the same key however the editor composed it."""
    return digest(canonical({"name": normalize("NFC", name)}))


def key_of_reference(reference: str) -> str:
    """Returns the key of a case that a policy refers to by its name or, if it has none, by its key."""
    return reference if _KEY.fullmatch(reference) else key_of_name(reference)


def score_in(scores: Mapping[str, Score], name: str, key: str) -> Score | None:
    """Returns a row's score, which it has under its name or, where that name is content, under the name's `key`."""
    return scores.get(name) or scores.get(key)
