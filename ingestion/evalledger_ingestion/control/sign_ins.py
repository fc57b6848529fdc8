"""Stores the secrets that stand for a token in the console: single-use sign-in links, and browsers' cookies.

Neither opens the API, and each ends with its token. Sign-ins are not in the log, so an audit cannot check them. Instead
each secret ends with a MAC of its row, and a row that was planted or edited in the database opens nothing.
"""

import secrets
from collections.abc import Callable
from hmac import compare_digest
from typing import Literal, NamedTuple

from evalledger_ingestion.store.database import Database
from evalledger_kernel.canonical import digest
from evalledger_schemas.base import time_after

Kind = Literal["link", "cookie"]
# Returns a MAC of its arguments, in hex, under a key that is not in the database.
Mac = Callable[..., str]

SECONDS: dict[Kind, int] = {"link": 15 * 60, "cookie": 12 * 3_600}

# A secret is 132 random bits, and then 128 bits of MAC.
_NONCE_CHARS = 22
_MAC_CHARS = 32


class SignIn(NamedTuple):
    """The team and the id of the token that a secret stands for."""

    team: str
    token: str


def _digest(secret: str) -> str:
    return digest(secret.encode(errors="replace"))


def _secret(mac: Mac, nonce: str, kind: Kind, holder: SignIn, expires_at: str) -> str:
    return nonce + mac("sign-in", nonce, kind, *holder, expires_at)[:_MAC_CHARS]


def begin(database: Database, mac: Mac, kind: Kind, holder: SignIn, now: str) -> tuple[str, str]:
    """Makes and stores a new secret, and returns it with the time when it expires."""
    expires_at = time_after(now, SECONDS[kind])
    secret = _secret(mac, secrets.token_urlsafe()[:_NONCE_CHARS], kind, holder, expires_at)
    with database.transaction() as sql:
        sql.execute("DELETE FROM evalledger.sign_ins WHERE expires_at <= %s", [now])
        sql.execute(
            "INSERT INTO evalledger.sign_ins VALUES (%s, %s, %s, %s, %s)", [_digest(secret), kind, *holder, expires_at]
        )
    return secret, expires_at


def find(database: Database, mac: Mac, kind: Kind, secret: str, now: str) -> SignIn | None:
    """Returns whom a secret of this kind stands for, or None if it is unknown, forged or has expired."""
    query = "SELECT * FROM evalledger.sign_ins WHERE digest = %s AND kind = %s AND expires_at > %s"
    for row in database.rows(query, [_digest(secret), kind, now]):
        holder = SignIn(row["team"], row["token"])
        genuine = _secret(mac, secret[:_NONCE_CHARS], kind, holder, row["expires_at"])
        if compare_digest(_digest(genuine), row["digest"]):
            return holder
    return None


def end(database: Database, secret: str) -> bool:
    """Deletes a secret, and says whether it was there. Of several callers at once, only one is told that it was."""
    return database.execute("DELETE FROM evalledger.sign_ins WHERE digest = %s", [_digest(secret)]) == 1
