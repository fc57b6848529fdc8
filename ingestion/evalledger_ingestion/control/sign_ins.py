"""Stores the secrets that stand for a token in the console: single-use sign-in links, and browsers' cookies.

Neither opens the API, and each ends with its token.
"""

import secrets
from typing import Literal, NamedTuple

from evalledger_ingestion.store.database import Database
from evalledger_kernel.canonical import digest
from evalledger_schemas.base import time_after

Kind = Literal["link", "cookie"]

SECONDS: dict[Kind, int] = {"link": 15 * 60, "cookie": 12 * 3_600}


class SignIn(NamedTuple):
    """The team and the id of the token that a secret stands for."""

    team: str
    token: str


def _digest(secret: str) -> str:
    return digest(secret.encode(errors="replace"))


def begin(database: Database, kind: Kind, holder: SignIn, now: str) -> tuple[str, str]:
    """Makes and stores a new secret, and returns it with the time when it expires."""
    secret = secrets.token_urlsafe(32)
    expires_at = time_after(now, SECONDS[kind])
    with database.transaction() as sql:
        sql.execute("DELETE FROM evalledger.sign_ins WHERE expires_at <= %s", [now])
        sql.execute(
            "INSERT INTO evalledger.sign_ins VALUES (%s, %s, %s, %s, %s)", [_digest(secret), kind, *holder, expires_at]
        )
    return secret, expires_at


def find(database: Database, kind: Kind, secret: str, now: str) -> SignIn | None:
    """Returns whom a secret of this kind stands for, or None if it is unknown or has expired."""
    query = "SELECT team, token FROM evalledger.sign_ins WHERE digest = %s AND kind = %s AND expires_at > %s"
    return next((SignIn(**row) for row in database.rows(query, [_digest(secret), kind, now])), None)


def end(database: Database, secret: str) -> bool:
    """Deletes a secret, and says whether it was there. Of several callers at once, only one is told that it was."""
    return database.execute("DELETE FROM evalledger.sign_ins WHERE digest = %s", [_digest(secret)]) == 1
