"""Keeps track of who is signed in to the console: on a server, or in the console of a local ledger."""

from typing import Protocol

from evalledger_api.operations.ledger import Ledger
from evalledger_api.operations.session import Session
from evalledger_ingestion.control import sign_ins
from evalledger_ingestion.control.sign_ins import Kind, SignIn
from evalledger_schemas.errors import NotAuthorisedError


class SignInStore(Protocol):
    """The one-time links and the cookies that open a console.

    `cookie_name` is its own, as browsers send a cookie to every port of a host. Unless it `takes_tokens`, only a link
    signs in.
    """

    cookie_name: str
    takes_tokens: bool

    def session_of(self, kind: Kind, secret: str) -> Session | None:
        """Returns the session that a link or a cookie opens, or None if it is unknown or has ended."""

    def begin(self, session: Session) -> str:
        """Returns a new cookie that opens a session like this one."""

    def end(self, secret: str) -> bool:
        """Ends a link or a cookie. Of several callers at once, only one is told that it was there."""


class ServerSignIns:
    """A server's `SignInStore`. It is in the database, and each of its secrets stands for a token."""

    takes_tokens = True

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.cookie_name = f"evalledger_{ledger.derive('cookie')[:8]}"

    def session_of(self, kind: Kind, secret: str) -> Session | None:
        holder = sign_ins.find(self._ledger.database, self._ledger.derive, kind, secret, self._ledger.clock())
        try:
            return Session.of_sign_in(self._ledger, holder) if holder else None
        except NotAuthorisedError:  # The token behind it has expired or been revoked.
            return None

    def begin(self, session: Session) -> str:
        caller = session.caller
        assert caller.token
        holder = SignIn(caller.team, caller.token)
        cookie, _ = sign_ins.begin(self._ledger.database, self._ledger.derive, "cookie", holder, self._ledger.clock())
        return cookie

    def end(self, secret: str) -> bool:
        return sign_ins.end(self._ledger.database, secret)
