"""A server's public API, over HTTP."""

import re

from evalledger_host.remote.operations import HttpSender
from evalledger_host.remote.transport import Transport, checked_url
from evalledger_schemas.errors import NotAuthorisedError
from evalledger_schemas.operations.public import Api

# How long a request is sent again while the server restarts or limits its rate.
RETRY_SECONDS = 60


def _checked_token(token: str | None) -> str:
    token = (token or "").strip().removeprefix("\ufeff")
    if not re.fullmatch(r"evl_[a-z0-9_-]+", token):
        problem = "is not a token: those start with evl_" if token else "is not set"
        raise NotAuthorisedError(
            "unauthenticated",
            f"EVALLEDGER_TOKEN {problem}; an administrator makes one with `evalledger token create`",
        )
    return token


class Remote(Api):
    """The API of the server at a URL, as the principal that a token belongs to."""

    def __init__(self, server: str, token: str | None) -> None:
        url = checked_url(server, "EVALLEDGER_SERVER")
        credential = _checked_token(token)
        self.transport = Transport(url, lambda: credential, RETRY_SECONDS)
        self.call = HttpSender(self.transport)
        super().__init__(self.call)

    def close(self) -> None:
        """Closes its connections to the server."""
        self.transport.close()
