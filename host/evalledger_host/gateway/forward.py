"""Makes one call to an upstream with the real credential, and passes the reply on as it arrives."""

import asyncio
import hashlib
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import aiohttp

from evalledger_host.connectors.outbound import ProxyError
from evalledger_host.gateway.background import Background, has_ended
from evalledger_host.gateway.calls import OF_ONE_HOP, Call, Caller, Sender
from evalledger_host.gateway.faults import Faults, RefusalError, Try
from evalledger_host.gateway.meter import Meter, Ticket
from evalledger_host.gateway.observed import Asked, Observed
from evalledger_host.gateway.plans import Plan, Planner
from evalledger_host.gateway.replies import MAX_READ_BYTES, EventReply, JsonReply, Mask, Reply, TooLargeError
from evalledger_host.gateway.streams import Assembly
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.charges import FREE, Charge
from evalledger_host.pricing.provider_json import is_error, json_object, written_bytes
from evalledger_host.sandbox.stops import Stop
from evalledger_kernel.grading.values import compact

if TYPE_CHECKING:
    from evalledger_host.pricing.estimates import Holds

_UNFIT = re.compile(r"[^A-Za-z0-9_./:@-]")
_NOT_RETURNED = {*OF_ONE_HOP, "content-encoding", "set-cookie"}
# For how many seconds one trial's call may keep failing before the attempt is ended, by its status. None is no limit.
_PATIENCE: dict[int | None, float | None] = {429: None, 503: 300, 529: 300}
_USUAL_PATIENCE = 10
# Something on the way gave up, and the model may have gone on working.
_CUT_OFF = (502, 504, 520, 524)
_NEVER_RETRIED = (401, 402, 403, 404)
_NEVER_LEFT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError, ProxyError)


@dataclass
class _Exchange:
    """One call and what has come of it so far."""

    call: Call
    plan: Plan
    its_try: Try
    ticket: Ticket = field(default_factory=Ticket)
    seen: Observed | None = None
    reply: Reply = field(default_factory=Reply)
    served_model: str | None = None
    is_key_refused: bool = False
    was_awaited: bool = False
    is_retry_refused: bool = False
    # The length of a stream that came to its end, and its events as one reply if they could be put together.
    streamed_bytes: int | None = None
    assembled: bytes | None = None

    def written(self) -> int | None:
        """Gives the most bytes that the model wrote, or None if the end of its work was not seen."""
        if self.plan.is_background:
            return None
        if self.assembled:
            return written_bytes(json_object(self.assembled))
        return written_bytes(self.reply.document()) if self.streamed_bytes is None else self.streamed_bytes


def _is_failure(upstream: Upstream, status: int) -> bool:
    """Other errors are the upstream's answer to a bad request, and the suite's to handle."""
    refusals = (401, 408, 429) if upstream.api == "http" else (401, 402, 403, 404, 408, 429)
    return status >= 500 or status in refusals


def _charge_by_status(plan: Plan, status: int) -> Charge:
    """After a server's error no one knows what was billed, but one that gave no answer gives its hold back."""
    if plan.route.metering != "tokens":
        fee = plan.worst_case()
        return Charge(assumed=Decimal(0)) if fee.usd is None and status >= 300 else fee
    if status < 300 or status in _CUT_OFF:
        return Charge()
    return FREE if status < 500 else Charge(assumed=Decimal(0))


class Forwarder:
    def __init__(self, meter: Meter, faults: Faults, holds: "Holds | None", seconds: int) -> None:
        self.observed: deque[Observed | Asked] = deque()
        self._meter, self._faults, self._holds, self._seconds = meter, faults, holds, seconds
        self._planner, self._sender = Planner(meter, faults, holds), Sender(seconds)
        self.background = Background(self._sender, faults)

    async def close(self) -> None:
        await self._sender.close()

    @asynccontextmanager
    async def _metered(self, exchange: _Exchange) -> AsyncIterator[None]:
        """A model's call is observed too. It goes by the name that priced it, since the caller's own is content."""
        call, plan = exchange.call, exchange.plan
        async with self._meter.call(call.zone, call.upstream.name, call.trace, plan.worst_case) as ticket:
            exchange.ticket = ticket
            if plan.demand:
                exchange.seen = Observed(call.zone, call.trace, call.parent, "", call.upstream.secret, plan.body)
            start = monotonic()
            try:
                yield
            finally:
                if self._holds and plan.demand and ticket.charge.is_unknown:
                    seconds = monotonic() - start
                    ticket.unreported = self._holds.unreported(call.upstream, plan.demand, exchange.written(), seconds)
                if seen := exchange.seen:
                    seen.resource = "model:" + _UNFIT.sub("_", ticket.charge.model or call.upstream.name)[:96]
                    is_answered = ticket.outcome == "answered" and (ticket.http_status or 0) < 400
                    seen.error = None if is_answered else "model_failed"
                    self.observed.append(seen.ended())

    async def forward(self, call: Call, caller: Caller) -> bool:
        """Tells whether the reply is an answer. Raises a refusal where it is not whole, perhaps after a part of it."""
        plan = self._planner.plan(call)
        if plan.route.response and not self.background.is_own(call, plan.route.response):
            raise self._planner.undeclared(call)
        digest = hashlib.blake2b(call.body).digest()
        request = (call.zone, call.upstream.name, call.trace, call.method, call.target, digest)
        # Within one trace, the same request is the same trial's, whatever its client counts.
        its_try = self._faults.begin(request, None if call.trace else call.retries, caller.has_hung_up)
        exchange = _Exchange(call, plan, its_try)
        async with AsyncExitStack() as metering:
            try:
                if plan.route.metering == "follow_up":
                    self._faults.check()
                else:
                    await metering.enter_async_context(self._metered(exchange))
                await self._send(exchange, caller)
            except asyncio.CancelledError:
                stop = call.failure("upstream_stalled", "had not answered when the suite ended")
                self._faults.fail(its_try, stop, None)
                raise
            except RefusalError:
                self._go_on_in_background(exchange, metering)
                raise
            if self._go_on_in_background(exchange, metering):
                return True
            if plan.route.response and exchange.ticket.http_status == 200:
                await self.background.fetched(call, plan.route.response, exchange.reply.document())
            elif (exchange.ticket.http_status or 0) < 300:
                self._price(exchange, exchange.reply.document())
            return self._judge(exchange)

    async def _send(self, exchange: _Exchange, caller: Caller) -> None:
        """Turns each way in which an exchange can break into a refusal."""
        call, ticket = exchange.call, exchange.ticket
        if caller.has_hung_up():
            ticket.charge = FREE
            stop = call.failure("upstream_stalled", "was not asked, as its caller gave up waiting for the budget")
            self._faults.fail(exchange.its_try, stop, None)
            raise RefusalError(504, "upstream_stalled", stop.explanation, never_left=True)
        try:
            await self._relay(exchange, caller)
        except TooLargeError:
            ticket.outcome = "failed"
            words = f"{call.upstream.name} sent a reply past {MAX_READ_BYTES:,} bytes"
            raise self._faults.end(Stop("resource_exhausted", "reply_too_large", words)) from None
        except aiohttp.SocketTimeoutError:
            words = f"was silent for `callTimeoutSeconds: {self._seconds}`"
            raise self._faults.end(call.failure("upstream_stalled", words)) from None
        except (aiohttp.ClientError, ValueError, ProxyError) as error:
            never_left = isinstance(error, _NEVER_LEFT)
            ticket.outcome, ticket.charge = "failed", FREE if never_left else Charge()
            # Not the error's own text where that can quote the request, or a reply's bytes.
            words = f"cannot be reached: {error}" if never_left else f"broke off ({type(error).__name__})"
            stop = call.failure("upstream_failed", words)
            self._faults.fail(exchange.its_try, stop, 0 if never_left else _USUAL_PATIENCE)
            raise RefusalError(502, "upstream_failed", stop.explanation, never_left) from None

    async def _relay(self, exchange: _Exchange, caller: Caller) -> None:
        call, plan, ticket, seen = exchange.call, exchange.plan, exchange.ticket, exchange.seen
        mask = Mask(call.upstream.secret)
        async with self._sender.send(call, plan.body) as response:
            ticket.http_status = status = response.status
            ticket.charge = _charge_by_status(plan, status)
            if 300 <= status < 400 and status != 304:
                ticket.outcome = "failed"
                words = f"answered with a redirect ({status}), and the gateway follows none"
                raise self._faults.end(call.failure("upstream_redirected", words))
            is_stream = response.content_type == "text/event-stream"
            if plan.route.flavour and status < 300:
                exchange.reply = EventReply(plan.hide_usage) if is_stream else JsonReply()
            exchange.served_model = response.headers.get("x-ms-served-model")  # Azure's, for a deployment.
            exchange.is_retry_refused = status in _NEVER_RETRIED or response.headers.get("x-should-retry") == "false"
            returned = [(name, value) for name, value in response.headers.items() if name.lower() not in _NOT_RETURNED]
            caller.start(status, [pair for pair in returned if not mask.is_in(" ".join(pair))])
            is_last = False
            assembly = Assembly(plan.route.flavour) if seen and is_stream else None
            while not is_last:
                data = await response.content.readany()
                is_last = response.content.at_eof()
                if seen:
                    seen.received(data, is_last and not is_stream)
                    seen.is_whole &= not seen.result.startswith((b"data:", b"event:"))  # A stream under another type.
                passed_on = exchange.reply.feed(data, is_last)
                if plan.demand and plan.route.flavour == "responses":  # The caller may use its id at once.
                    self.background.note(call, exchange.reply.document())
                # Gemini refuses a key with a 400.
                exchange.is_key_refused |= status == 401 or (status == 400 and b'"API_KEY_INVALID"' in data)
                exchange.was_awaited |= await caller.write(mask.feed(passed_on, is_last), is_last)
                await asyncio.sleep(0)  # Other calls' replies go out before this one is read and priced.
                if assembly:
                    assembly.feed(data)
        if exchange.reply.has_ended():
            exchange.streamed_bytes = response.content.total_bytes
        if seen and assembly:
            exchange.assembled = assembly.whole()
            if exchange.assembled:
                seen.result.clear()
                seen.received(exchange.assembled, True)

    def _price(self, exchange: _Exchange, reply: dict[str, Any]) -> None:
        if demand := exchange.plan.demand:
            assert self._holds
            reply = reply | {"model": exchange.served_model} if exchange.served_model else reply
            exchange.ticket.charge = self._holds.charge(
                exchange.call.upstream, exchange.plan.route.flavour, demand, reply
            )

    def _judge(self, exchange: _Exchange) -> bool:
        """Records how a whole reply went, and tells whether it is an answer."""
        call, route, status = exchange.call, exchange.plan.route, exchange.ticket.http_status or 0
        # A response that failed is the failure of the call that made it, and not of one that fetches it.
        trouble = exchange.reply.trouble() if route.metering == "tokens" else None
        is_a_lookup = status == 404 and route.metering in ("free", "follow_up")
        if exchange.is_key_refused or (_is_failure(call.upstream, status) and not is_a_lookup):
            trouble = f"answered {status}"
        exchange.ticket.outcome = "failed" if trouble else "answered"
        if exchange.is_key_refused and call.upstream.secret:
            self._faults.end(call.failure("secret_refused", f"refused the host's key ({status})"))
        if trouble:
            exchange.its_try.is_final = exchange.is_retry_refused and not call.trace
            patience = _PATIENCE.get(status, _USUAL_PATIENCE)
            self._faults.fail(exchange.its_try, call.failure("upstream_failed", trouble), patience)
        elif exchange.was_awaited:
            self._faults.succeed(exchange.its_try)
        else:
            stop = call.failure("upstream_stalled", "had not answered when its caller gave up")
            self._faults.fail(exchange.its_try, stop, _USUAL_PATIENCE)
        return trouble is None

    def _go_on_in_background(self, exchange: _Exchange, metering: AsyncExitStack) -> bool:
        """Hands over the metering of a response that is still running, also if its stream broke off."""
        if not exchange.plan.is_background:
            return False
        state = exchange.reply.document()
        if has_ended(state) or not isinstance(state.get("id"), str):
            return False
        exchange.its_try.stay_under_way()
        self.background.follow(exchange.call, state["id"], partial(self._end_background, exchange, metering.pop_all()))
        return True

    async def _end_background(self, exchange: _Exchange, metering: AsyncExitStack, state: dict[str, Any]) -> None:
        async with metering:
            if not state:
                stop = exchange.call.failure("upstream_stalled", "had not finished a background response")
                exchange.ticket.outcome = "stalled"
                self._faults.fail(exchange.its_try, stop, None)
                return
            self._price(exchange, state)
            if exchange.seen:
                exchange.seen.result.clear()
                exchange.seen.received(compact(state), True)
            if is_error(state):
                stop = exchange.call.failure("upstream_failed", "failed a background response")
                exchange.ticket.outcome = "failed"
                self._faults.fail(exchange.its_try, stop, _USUAL_PATIENCE)
            else:
                exchange.ticket.outcome = "answered"
                self._faults.succeed(exchange.its_try)
