"""The fingerprints under which a case's tags are signed, and which a rule's `where` is matched against."""

from unicodedata import normalize

from evalledger_kernel.canonical import digest


def tag_fingerprint(text: str) -> str:
    """Returns the fingerprint of a tag's key or value. Letter case and the spaces around it do not count."""
    folded = normalize("NFC", text.strip().casefold())
    return digest(folded.encode(errors="replace")).removeprefix("sha256:")[:16]
