"""Makes one call to an upstream with the real credential, and passes the reply on as it arrives."""

import asyncio
import hashlib
import json
import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Protocol
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from evalledger_host.gateway.faults import Faults, RefusalError, blamed_on
from evalledger_host.gateway.meter import FREE, Charge, Meter, Ticket
from evalledger_host.gateway.observed import Asked, Observed
from evalledger_host.gateway.replies import (
    MAX_READ_BYTES,
    EventReply,
    JsonReply,
    Mask,
    Reply,
    TooLargeError,
    json_object,
)
from evalledger_host.gateway.routes import Route, route_of
from evalledger_host.gateway.streams import Assembly
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.sandbox.stops import Stop
from evalledger_schemas.capabilities import destination_of
from evalledger_schemas.events import ZoneName

if TYPE_CHECKING:
    from evalledger_host.gateway.prices import Prices

Headers = Sequence[tuple[str, str]]

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key")
_OF_ONE_HOP = {
    "connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding",
    "upgrade", "content-length",
}  # fmt: skip
# With these a caller could choose another server, or be sent the secret in pieces that are not recognised.
_NOT_SENT = {
    *_OF_ONE_HOP, *CREDENTIAL_HEADERS, "host", "forwarded", "x-forwarded-host", "expect", "accept-encoding", "range",
}  # fmt: skip
_UNFIT = re.compile(r"[^A-Za-z0-9_./:@-]")
_NOT_RETURNED = {*_OF_ONE_HOP, "content-encoding", "set-cookie"}


@dataclass(frozen=True)
class Call:
    """`target` follows the upstream's URL."""

    zone: ZoneName
    upstream: Upstream
    method: str
    target: str
    headers: Headers
    body: bytes
    trace: str | None
    parent: str | None = None


class Caller(Protocol):
    """One that has hung up is still written to, so that its call is metered to the end."""

    def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, data: bytes, is_last: bool) -> bool:
        """False if it has hung up."""


@dataclass(frozen=True)
class _Plan:
    route: Route
    body: bytes
    estimate: Charge
    model: object = None
    hide_usage: bool = False


@cache
def _proxy_for(url: str) -> str | None:
    """The host's own, from its environment."""
    return None if proxy_bypass(URL(url).raw_authority) else getproxies().get(URL(url).scheme)


def _is_failure(upstream: Upstream, status: int) -> bool:
    """Other errors are the upstream's answer to a bad request, and the suite's to handle."""
    refusals = (401, 408, 429) if upstream.api == "http" else (401, 402, 403, 404, 408, 429)
    return status >= 500 or status in refusals


class Forwarder:
    def __init__(self, meter: Meter, faults: Faults, prices: "Prices | None", seconds: int) -> None:
        self.observed: deque[Observed | Asked] = deque()
        self._meter, self._faults, self._prices, self._seconds = meter, faults, prices, seconds
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(sock_connect=min(seconds, 30), sock_read=seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Content-Type"],
        )

    async def close(self) -> None:
        await self._session.close()

    def _plan(self, call: Call) -> _Plan:
        upstream = call.upstream
        if (route := route_of(upstream, call.method, call.target)) is None:
            asked = f"{call.method} {call.target.partition('?')[0][:200]}"
            words = f"the {call.zone} asked for {asked}, which the handle for {upstream.name} is not good for"
            raise self._faults.end(Stop("unsupported", "undeclared_call", words))
        plan = _Plan(route, call.body, FREE if route.metering == "free" else self._meter.fee(upstream.name))
        if route.metering == "tokens":
            assert self._prices
            request = json_object(call.body)
            rate = self._prices.rate(upstream, model := request.get("model"))
            plan = replace(plan, model=model, estimate=self._prices.estimate(rate, request, len(call.body)))
            options = request.get("stream_options") or {}
            is_unmetered = isinstance(options, dict) and not options.get("include_usage")
            if route.flavour == "chat" and request.get("stream") and is_unmetered:
                body = json.dumps(request | {"stream_options": options | {"include_usage": True}}).encode()
                plan = replace(plan, body=body, hide_usage=True)
        if plan.estimate.usd is None and self._meter.needs_prices and upstream.api != "http":
            what, table = (upstream.name, "fees") if plan.model is None else (str(plan.model)[:200], "prices")
            words = f"{what} has no price, so `maxUsd` cannot be held; add it to `{table}` in the host's config.yaml"
            raise self._faults.end(Stop("unsupported", "unpriced_call", words))
        return plan

    @asynccontextmanager
    async def _metered(self, call: Call, plan: _Plan) -> AsyncIterator[tuple[Ticket, Observed | None]]:
        """A model's call is observed too. It goes by the name that priced it, since the caller's own is content."""
        async with self._meter.call(call.zone, call.upstream.name, call.trace, plan.estimate) as ticket:
            is_model = plan.route.metering == "tokens"
            seen = (
                Observed(call.zone, call.trace, call.parent, "", call.upstream.secret, plan.body) if is_model else None
            )
            try:
                yield ticket, seen
            finally:
                if seen:
                    seen.resource = "model:" + _UNFIT.sub("_", ticket.charge.model or call.upstream.name)[:96]
                    is_answered = ticket.outcome == "answered" and (ticket.http_status or 0) < 400
                    seen.error = None if is_answered else "model_failed"
                    self.observed.append(seen.ended())

    async def forward(self, call: Call, caller: Caller) -> None:
        """Raises a refusal where there is no whole reply, which may be after the caller got a part of one."""
        plan, name = self._plan(call), call.upstream.name
        request = (call.zone, name, call.method, call.target, hashlib.blake2b(call.body).digest())

        def failure(cause: str, words: str) -> Stop:
            status = "timed_out" if cause == "upstream_stalled" else blamed_on(call.zone)
            where = f"the upstream of {name}, {destination_of(call.upstream.url)}," if call.upstream.secret else name
            return Stop(status, cause, f"{where} {words}")

        async with self._metered(call, plan) as (ticket, seen):
            try:
                trouble = await self._exchange(call, plan, caller, ticket, seen)
            except asyncio.CancelledError:
                self._faults.failed(request, failure("upstream_stalled", "had not answered when the suite ended"))
                raise
            except TooLargeError:
                ticket.outcome = "failed"
                words = f"{name} sent a reply past {MAX_READ_BYTES:,} bytes"
                raise self._faults.end(Stop("resource_exhausted", "reply_too_large", words)) from None
            except aiohttp.SocketTimeoutError:
                words = f"was silent for `callTimeoutSeconds: {self._seconds}`"
                raise self._faults.end(failure("upstream_stalled", words)) from None
            except (aiohttp.ClientError, ValueError) as error:
                never_left = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                ticket.outcome, ticket.charge = "failed", FREE if never_left else Charge()
                # Not the error's own text where that can quote the request, or a reply's bytes.
                words = f"cannot be reached: {error}" if never_left else f"broke off ({type(error).__name__})"
                self._faults.failed(request, stop := failure("upstream_failed", words))
                raise RefusalError(502, "upstream_failed", stop.explanation, never_left) from None
            if trouble is None:
                return self._faults.succeeded(request)
            if trouble[0] == "upstream_redirected":
                raise self._faults.end(failure(*trouble))
            if ticket.http_status == 401 and call.upstream.secret:
                self._faults.end(failure("secret_refused", "refused the host's key (401)"))
            return self._faults.failed(request, failure(*trouble), is_a_try=ticket.http_status != 429)

    async def _exchange(
        self, call: Call, plan: _Plan, caller: Caller, ticket: Ticket, seen: Observed | None
    ) -> tuple[str, str] | None:
        """Gives the cause and the words of a failure."""
        upstream, mask = call.upstream, Mask(call.upstream.secret)
        dropped = {*_NOT_SENT, upstream.header.lower()}
        headers = [(name, value) for name, value in call.headers if name.lower() not in dropped]
        async with self._session.request(
            call.method,
            URL(upstream.url + call.target, encoded=True),
            headers=[*headers, ("Accept-Encoding", "identity"), *upstream.credential.items()],
            data=plan.body or None,
            allow_redirects=False,
            proxy=_proxy_for(upstream.url),
        ) as response:
            ticket.http_status = status = response.status
            is_metered = plan.route.metering == "tokens" and status < 300
            if plan.route.metering != "tokens":
                ticket.charge = plan.estimate
            elif 300 <= status < 500:  # It was turned away. After a server's error, no one knows what was billed.
                ticket.charge = FREE
            if 300 <= status < 400 and status != 304:
                ticket.outcome = "failed"
                return "upstream_redirected", f"answered with a redirect ({status}), and the gateway follows none"
            is_stream = response.content_type == "text/event-stream"
            reply = (EventReply(plan.hide_usage) if is_stream else JsonReply()) if is_metered else Reply()
            returned = [(name, value) for name, value in response.headers.items() if name.lower() not in _NOT_RETURNED]
            caller.start(status, [pair for pair in returned if not mask.is_in(" ".join(pair))])
            is_last = was_awaited = False
            assembly = Assembly(plan.route.flavour) if seen and is_stream else None
            while not is_last:
                data = await response.content.readany()
                is_last = response.content.at_eof()
                if seen:
                    seen.received(data, is_last and not is_stream)
                    seen.is_whole &= not seen.result.startswith((b"data:", b"event:"))  # A stream under another type.
                was_awaited |= await caller.write(mask.feed(reply.feed(data, is_last), is_last), is_last)
                if assembly:
                    assembly.feed(data)
        if seen and assembly and (whole := assembly.whole()):
            seen.result.clear()
            seen.received(whole, True)
        if is_metered:
            assert self._prices
            ticket.charge = self._prices.charge(upstream, plan.route.flavour, plan.model, reply.document())
        is_a_lookup = status == 404 and plan.route.metering == "free"
        has_failed = reply.has_error or (_is_failure(upstream, status) and not is_a_lookup)
        ticket.outcome = "failed" if has_failed else "answered"
        if has_failed:
            return (
                "upstream_failed",
                f"sent an error in its {'stream' if is_stream else 'reply'}"
                if reply.has_error
                else f"answered {status}",
            )
        return None if was_awaited else ("upstream_stalled", "had not answered when its caller gave up")
