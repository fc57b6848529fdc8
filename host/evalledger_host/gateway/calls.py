"""Defines a suite's call to an upstream, and the HTTP client that sends it with the real credential."""

import secrets
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

import aiohttp
from yarl import URL

from evalledger_host.connectors.outbound import Proxies, request_options
from evalledger_host.gateway.failures import error_status_for
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_schemas.capabilities import destination_of
from evalledger_schemas.events import ZoneName

Headers = Sequence[tuple[str, str]]

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
HOP_BY_HOP_HEADERS = {
    "connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding",
    "upgrade", "content-length",
}  # fmt: skip
# With these a caller could choose another server, or be sent the secret in pieces that are not recognised.
_NOT_SENT = {
    *HOP_BY_HOP_HEADERS, *CREDENTIAL_HEADERS, "host", "forwarded", "x-forwarded-host",
    "expect", "accept-encoding", "range",
}  # fmt: skip


def new_traceparent(trace: str) -> str:
    return f"00-{trace}-{secrets.token_hex(8)}-01"


@dataclass(frozen=True)
class UpstreamCall:
    """One request to forward.

    `target` is the path and query after the upstream's URL, and `handle` is the stand-in key that the caller sent.
    """

    zone: ZoneName
    upstream: Upstream
    method: str
    target: str
    headers: Headers
    body: bytes
    trace: str | None
    parent: str | None = None
    handle: str = field(default="", repr=False)

    def failure(self, cause: str, message: str) -> AttemptFailure:
        """Returns the attempt's failure for this call, with a message that starts by naming the upstream."""
        status = "timed_out" if cause == "upstream_stalled" else error_status_for(self.zone)
        where = self.upstream.name
        if self.upstream.secret:
            where = f"the upstream of {where}, {destination_of(self.upstream.url)},"
        return AttemptFailure(status, cause, f"{where} {message}")

    @property
    def retries(self) -> int | None:
        """How many earlier tries OpenAI's or Anthropic's client reports, or None if that is unknown."""
        headers = {name.lower(): value for name, value in self.headers}
        stated = headers.get("x-stainless-retry-count", "")
        if "x-irid" in headers:  # Inspect's mark. It goes on retrying after the client has given up.
            return None
        return int(stated[:4]) if stated.isascii() and stated.isdecimal() else None


class Caller(Protocol):
    """The receiver of a forwarded reply.

    One that has hung up is still written to, so that its call is metered to the end.
    """

    def has_hung_up(self) -> bool: ...

    def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, data: bytes, is_last: bool) -> bool:
        """Sends part of the reply's body. Returns False if the caller has hung up."""


class UpstreamClient:
    """Sends calls to upstreams. It follows no redirect, and waits `seconds` for each part of a reply."""

    def __init__(self, seconds: int) -> None:
        self._proxies = Proxies()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(sock_connect=min(seconds, 30), sock_read=seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Content-Type"],
        )

    async def close(self) -> None:
        await self._session.close()

    def send(self, call: UpstreamCall, body: bytes) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Sends a call with the upstream's real credential in place of the caller's."""
        upstream, credential = call.upstream, call.upstream.credential
        if upstream.api == "gemini" and "/openai/" in call.target:  # Its OpenAI form takes only a bearer.
            credential = {"Authorization": f"Bearer {upstream.secret}"}
        dropped = {*_NOT_SENT, upstream.header.lower()}
        headers = [(name, value) for name, value in call.headers if name.lower() not in dropped]
        for_proxy, options = request_options(self._proxies, upstream.url)
        return self._session.request(
            call.method,
            URL(upstream.url + call.target, encoded=True),
            headers=[*headers, ("Accept-Encoding", "identity"), *credential.items(), *for_proxy.items()],
            data=body or None,
            allow_redirects=False,
            **options,
        )
