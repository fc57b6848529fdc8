"""The identity of a case, and of a score whose name is content."""

import re
from unicodedata import normalize

from evalledger_kernel.canonical import canonical, digest

_KEY = re.compile(r"sha256:[0-9a-f]{64}")


def key_of_name(name: str) -> str:
    """An accent is the same however the editor composed it."""
    return digest(canonical({"name": normalize("NFC", name)}))


def key_of_reference(reference: str) -> str:
    """A policy refers to a case by its name or, as it must for an unnamed one, by its key."""
    return reference if _KEY.fullmatch(reference) else key_of_name(reference)
