"""Keeps a form that was sent after its author's sign-in had ended, until they have signed in again.

The server stores nothing. The form travels in the sign-in page, encrypted under a key that belongs to its author, so
nobody else who signs in there can read it or send it.
"""

import json
from base64 import urlsafe_b64encode
from typing import NamedTuple
from urllib.parse import quote

from cryptography.fernet import Fernet, InvalidToken

from evalledger_api.console.forms import MAX_FORM_BYTES
from evalledger_api.console.viewer import Viewer
from evalledger_api.web.service import service_of

# JSON takes up to twice the bytes that a browser sent, and base64 a third more.
MAX_KEPT_BYTES = 3 * MAX_FORM_BYTES


class KeptForm(NamedTuple):
    """The address that a form was sent to, and its text fields, including the button that was pressed."""

    action: str
    fields: dict[str, str]


def _cipher(viewer: Viewer, author: str) -> Fernet:
    key = service_of(viewer.request).ledger.derive("kept form", author)
    return Fernet(urlsafe_b64encode(bytes.fromhex(key)))


def keep(viewer: Viewer) -> str:
    """Encrypts the form that the viewer has sent, for the person to whom that form was served."""
    url = viewer.request.url
    fields = {name: value for name, value in viewer.form.items() if name != "csrf"}
    kept = KeptForm(f"{quote(url.path)}?{url.query}".removesuffix("?"), fields)
    text = json.dumps(kept, ensure_ascii=False).encode(errors="replace")
    return _cipher(viewer, viewer.form.author).encrypt(text).decode()


def reopen(viewer: Viewer, encrypted: str) -> KeptForm | None:
    """Decrypts a kept form. Returns None unless the viewer is signed in as its author."""
    if not viewer.me:
        return None
    try:
        return KeptForm(*json.loads(_cipher(viewer, viewer.author).decrypt(encrypted.encode(errors="replace"))))
    except InvalidToken:
        return None
