"""Rate-limits anonymous requests, which are those with no valid credential.

They are counted for each peer and each kind, so that a flood of one kind leaves the others alone. Past the limit they
get 429. But a peer may be a proxy with honest callers behind it, and only checking a credential tells those apart.
So past the limit credentials are still checked, one request at a time. One that was valid before does not wait.
"""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalledger_api.web.limits import RateLimit
from evalledger_api.web.problems import handle_error
from evalledger_schemas.errors import LedgerError, NotAuthorisedError, UnavailableError

_MAX_REMEMBERED = 16_384
_REFUSED_PAST_THE_LIMIT = ("/metrics", "/openapi.json")
# Probes, hosts and browsers need these before they can show a credential. `/healthz` costs less than its refusal would.
_QUEUED_PAST_THE_LIMIT = (
    "/readyz", "/.well-known/evalledger", "/ingest/v1/audience", "/", "/console", "/console/", "/console/assets/",
)  # fmt: skip


class AnonymousLimit:
    """One listener's rate limit on anonymous requests.

    A guard shows that a credential was valid by putting a `caller` in the request's state.
    """

    def __init__(self, per_second: float) -> None:
        self._rate = RateLimit(per_second)
        self._queues: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._valid_digests: OrderedDict[bytes, None] = OrderedDict()

    def count(self, request: Request, kind: str) -> None:
        """Counts an anonymous request, and notes in its state whether it is past the limit."""
        request.state.is_rate_limited = not self._rate.take(kind, request.state.connection.peer)

    def refusal(self, request: Request) -> LedgerError | None:
        """Returns the error to respond with, if the request was counted and is past the limit."""
        if not request.scope["state"].get("is_rate_limited"):
            return None
        message = f"this address may send {self._rate.per_second:g} requests a second that have no valid token"
        return UnavailableError("rate_limited", message)

    @asynccontextmanager
    async def queue(self, request: Request, kind: str) -> AsyncIterator[None]:
        """Admits requests of this kind one at a time, if their peer is past the limit.

        The body of the `with` must not wait for the peer, which could then hold up everyone else.
        """
        connection = request.state.connection
        if self._rate.has_room(kind, connection.peer) and not request.scope["state"].get("is_rate_limited"):
            yield
            return
        async with self._queues[kind]:
            if connection.refusal:
                request.state.is_rate_limited = True
                raise connection.refusal
            yield

    @asynccontextmanager
    async def checking_credential(self, request: Request, kind: str, credential: str) -> AsyncIterator[None]:
        """Wraps the check of a credential, and counts the request as anonymous if the check fails."""
        key = sha256(credential.encode(errors="replace")).digest()
        request.state.has_known_credential = key in self._valid_digests
        try:
            if request.state.has_known_credential:
                yield
            else:
                async with self.queue(request, kind):
                    yield
        except NotAuthorisedError:
            self._record_check(request, kind, key)
            raise
        self._record_check(request, kind, key)

    def _record_check(self, request: Request, kind: str, key: bytes) -> None:
        """Remembers a credential that proved valid, or else forgets it and counts the request."""
        self._valid_digests.pop(key, None)
        if "caller" not in request.scope["state"]:
            request.state.has_known_credential = False
            self.count(request, kind)
            return
        self._valid_digests[key] = None
        if len(self._valid_digests) > _MAX_REMEMBERED:
            self._valid_digests.popitem(last=False)


def anonymous_limit_of(request: Request) -> AnonymousLimit:
    anonymous_limit: AnonymousLimit = request.app.state.anonymous_limit
    return anonymous_limit


class OpenRouteMiddleware:
    """Middleware that applies the limit on anonymous requests to the routes that take no credential."""

    def __init__(self, app: ASGIApp, anonymous_limit: AnonymousLimit) -> None:
        self._app = app
        self._anonymous_limit = anonymous_limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = "/console/assets/" if scope["path"].startswith("/console/assets/") else scope["path"]
        if path not in _REFUSED_PAST_THE_LIMIT and path not in _QUEUED_PAST_THE_LIMIT:
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        self._anonymous_limit.count(request, path)
        messages: list[Message] = []

        async def buffer(message: Message) -> None:
            messages.append(message)

        try:
            refusal = self._anonymous_limit.refusal(request)
            if refusal and path in _REFUSED_PAST_THE_LIMIT:
                raise refusal
            async with self._anonymous_limit.queue(request, path):
                await self._app(scope, receive, buffer)
        except LedgerError as error:
            response = await handle_error(request, error)
            await response(scope, receive, buffer)
        for message in messages:
            await send(message)
