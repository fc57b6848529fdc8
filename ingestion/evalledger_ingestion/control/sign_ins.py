"""Secrets that stand for a token in the console: a link's, which works once, and a browser's cookie.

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
    """`token` is the token's id."""

    team: str
    token: str


def _digest(secret: str) -> str:
    return digest(secret.encode(errors="replace"))


def begin(database: Database, kind: Kind, holder: SignIn, now: str) -> tuple[str, str]:
    """Gives the secret, and when it expires."""
    secret, expires_at = secrets.token_urlsafe(32), time_after(now, SECONDS[kind])
    with database.transaction() as sql:
        sql.execute("DELETE FROM evalledger.sign_ins WHERE expires_at <= %s", [now])
        sql.execute(
            "INSERT INTO evalledger.sign_ins VALUES (%s, %s, %s, %s, %s)", [_digest(secret), kind, *holder, expires_at]
        )
    return secret, expires_at


def find(database: Database, kind: Kind, secret: str, now: str) -> SignIn | None:
    with database.reading() as sql:
        sql.execute(
            "SELECT team, token FROM evalledger.sign_ins WHERE digest = %s AND kind = %s AND expires_at > %s",
            [_digest(secret), kind, now],
        )
        return next((SignIn(**row) for row in sql), None)


def end(database: Database, secret: str) -> bool:
    """Of several callers at once, one is told that it did."""
    with database.transaction() as sql:
        return sql.execute("DELETE FROM evalledger.sign_ins WHERE digest = %s", [_digest(secret)]).rowcount == 1
