"""Forwards one call to an upstream with the real credential, and passes the reply on as it arrives."""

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
from evalledger_host.gateway.background import BackgroundResponses, has_ended
from evalledger_host.gateway.calls import HOP_BY_HOP_HEADERS, Caller, UpstreamCall, UpstreamClient
from evalledger_host.gateway.failures import CallTry, FailureTracker, GatewayError
from evalledger_host.gateway.meter import CallRecord, Meter
from evalledger_host.gateway.observations import ObservedCall, SubjectQuestion
from evalledger_host.gateway.plans import CallPlan, CallPlanner
from evalledger_host.gateway.replies import (
    MAX_READ_BYTES,
    EventStreamReader,
    JsonReplyReader,
    ReplyReader,
    ReplyTooLargeError,
    SecretMask,
)
from evalledger_host.gateway.streams import StreamAssembler
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.charges import FREE, Charge
from evalledger_host.pricing.provider_json import is_error, json_object, written_bytes
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_kernel.grading.values import compact

if TYPE_CHECKING:
    from evalledger_host.pricing.estimates import CostEstimator

_NOT_IN_A_RESOURCE_NAME = re.compile(r"[^A-Za-z0-9_./:@-]")
_NOT_RETURNED = {*HOP_BY_HOP_HEADERS, "content-encoding", "set-cookie"}
# For how many seconds one trial's call may keep failing before the attempt is ended, by its status. None is no limit.
_GRACE_SECONDS: dict[int | None, float | None] = {429: None, 503: 300, 529: 300}
_USUAL_GRACE_SECONDS = 10
# Something on the way gave up, and the model may have gone on working.
_CUT_OFF = (502, 504, 520, 524)
_NEVER_RETRIED = (401, 402, 403, 404)
_NEVER_SENT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    ProxyError,
)


@dataclass
class _CallProgress:
    """One call, and what is known so far of its reply."""

    call: UpstreamCall
    plan: CallPlan
    call_try: CallTry
    record: CallRecord = field(default_factory=CallRecord)
    observed_call: ObservedCall | None = None
    reply: ReplyReader = field(default_factory=ReplyReader)
    served_model: str | None = None
    is_key_refused: bool = False
    was_delivered: bool = False
    is_retry_refused: bool = False
    # The length of a stream that came to its end, and its events as one reply if they could be put together.
    streamed_bytes: int | None = None
    assembled: bytes | None = None

    def written(self) -> int | None:
        """Returns the most bytes that the model wrote, or None if the end of its work was not seen."""
        if self.plan.is_background:
            return None
        if self.assembled:
            return written_bytes(json_object(self.assembled))
        return written_bytes(self.reply.document()) if self.streamed_bytes is None else self.streamed_bytes


def _is_failure(upstream: Upstream, status: int) -> bool:
    """Returns whether a status is the upstream's failure.

    Other errors are its answer to a bad request, and the suite's to handle.
    """
    refusals = (401, 408, 429) if upstream.api == "http" else (401, 402, 403, 404, 408, 429)
    return status >= 500 or status in refusals


def _charge_by_status(plan: CallPlan, status: int) -> Charge:
    """Returns a call's charge as far as its status tells.

    After a server's error no one knows what was billed, but a call that got no answer releases its reservation.
    """
    if plan.route.metering != "tokens":
        fee = plan.worst_case()
        return Charge(assumed=Decimal(0)) if fee.usd is None and status >= 300 else fee
    if status < 300 or status in _CUT_OFF:
        return Charge()
    return FREE if status < 500 else Charge(assumed=Decimal(0))


class Forwarder:
    """Forwards, meters and observes one attempt's calls. Another thread empties `observed`."""

    def __init__(self, meter: Meter, failures: FailureTracker, estimator: "CostEstimator | None", seconds: int) -> None:
        self.observed: deque[ObservedCall | SubjectQuestion] = deque()
        self._meter = meter
        self._failures = failures
        self._estimator = estimator
        self._seconds = seconds
        self._planner = CallPlanner(meter, failures, estimator)
        self._client = UpstreamClient(seconds)
        self.background = BackgroundResponses(self._client, failures)

    async def close(self) -> None:
        await self._client.close()

    def _fail(self, progress: _CallProgress, cause: str, message: str, grace_seconds: float | None) -> AttemptFailure:
        failure = progress.call.failure(cause, message)
        self._failures.fail(progress.call_try, failure, grace_seconds)
        return failure

    @asynccontextmanager
    async def _metered(self, progress: _CallProgress) -> AsyncIterator[None]:
        """Meters a call, and observes it if it goes to a model.

        The model is recorded under the name that priced it, since the caller's name for it is content.
        """
        call, plan = progress.call, progress.plan
        async with self._meter.call(call.zone, call.upstream.name, call.trace, plan.worst_case) as record:
            progress.record = record
            if plan.limits:
                progress.observed_call = ObservedCall(
                    call.zone, call.trace, call.parent, "", call.upstream.secret, plan.body
                )
            start = monotonic()
            try:
                yield
            finally:
                if self._estimator and plan.limits and record.charge.is_unknown:
                    seconds = monotonic() - start
                    record.unreported = self._estimator.unreported(
                        call.upstream, plan.limits, progress.written(), seconds
                    )
                if observed_call := progress.observed_call:
                    model = _NOT_IN_A_RESOURCE_NAME.sub("_", record.charge.model or call.upstream.name)
                    observed_call.resource = f"model:{model[:96]}"
                    is_answered = record.outcome == "answered" and (record.http_status or 0) < 400
                    observed_call.error = None if is_answered else "model_failed"
                    self.observed.append(observed_call.ended())

    async def forward(self, call: UpstreamCall, caller: Caller) -> bool:
        """Forwards a call, and returns whether its reply is an answer.

        Raises `GatewayError` if the reply is not complete, perhaps after a part of it was passed on.
        """
        plan = self._planner.plan(call)
        if plan.route.response and not self.background.is_own(call, plan.route.response):
            raise self._planner.undeclared(call)
        digest = hashlib.blake2b(call.body).digest()
        request = (call.zone, call.upstream.name, call.trace, call.method, call.target, digest)
        # Within one trace, the same request is the same trial's, whatever its client counts.
        call_try = self._failures.begin(request, None if call.trace else call.retries, caller.has_hung_up)
        progress = _CallProgress(call, plan, call_try)
        async with AsyncExitStack() as metering:
            try:
                if plan.route.metering == "follow_up":
                    self._failures.check()
                else:
                    await metering.enter_async_context(self._metered(progress))
                await self._send(progress, caller)
            except asyncio.CancelledError:
                self._fail(progress, "upstream_stalled", "had not answered when the suite ended", None)
                raise
            except GatewayError:
                self._continue_in_background(progress, metering)
                raise
            if self._continue_in_background(progress, metering):
                return True
            if plan.route.response and progress.record.http_status == 200:
                await self.background.record_fetched(call, plan.route.response, progress.reply.document())
            elif (progress.record.http_status or 0) < 300:
                self._price(progress, progress.reply.document())
            return self._record_outcome(progress)

    async def _send(self, progress: _CallProgress, caller: Caller) -> None:
        """Relays a call, and turns each way in which that can break into a `GatewayError`."""
        call, record = progress.call, progress.record
        if caller.has_hung_up():
            record.charge = FREE
            message = "was not asked, as its caller gave up waiting for the budget"
            failure = self._fail(progress, "upstream_stalled", message, None)
            raise GatewayError(504, "upstream_stalled", failure.explanation, was_never_sent=True)
        try:
            await self._relay(progress, caller)
        except ReplyTooLargeError:
            record.outcome = "failed"
            message = f"{call.upstream.name} sent a reply larger than {MAX_READ_BYTES:,} bytes"
            raise self._failures.end(AttemptFailure("resource_exhausted", "reply_too_large", message)) from None
        except aiohttp.SocketTimeoutError:
            message = f"was silent for `callTimeoutSeconds: {self._seconds}`"
            raise self._failures.end(call.failure("upstream_stalled", message)) from None
        except (aiohttp.ClientError, ValueError, ProxyError) as error:
            was_never_sent = isinstance(error, _NEVER_SENT_ERRORS)
            record.outcome = "failed"
            record.charge = FREE if was_never_sent else Charge()
            # Not the error's own text where that can quote the request, or a reply's bytes.
            message = f"cannot be reached: {error}" if was_never_sent else f"broke off ({type(error).__name__})"
            failure = self._fail(progress, "upstream_failed", message, 0 if was_never_sent else _USUAL_GRACE_SECONDS)
            raise GatewayError(502, "upstream_failed", failure.explanation, was_never_sent) from None

    async def _relay(self, progress: _CallProgress, caller: Caller) -> None:
        """Sends the request, and streams the reply to the caller while reading its usage."""
        call, plan, record, observed_call = progress.call, progress.plan, progress.record, progress.observed_call
        mask = SecretMask(call.upstream.secret)
        async with self._client.send(call, plan.body) as response:
            record.http_status = status = response.status
            record.charge = _charge_by_status(plan, status)
            if 300 <= status < 400 and status != 304:
                record.outcome = "failed"
                message = f"answered with a redirect ({status}), and the gateway follows none"
                raise self._failures.end(call.failure("upstream_redirected", message))
            is_stream = response.content_type == "text/event-stream"
            if plan.route.flavour and status < 300:
                progress.reply = EventStreamReader(plan.hide_usage) if is_stream else JsonReplyReader()
            progress.served_model = response.headers.get("x-ms-served-model")  # Azure's, for a deployment.
            progress.is_retry_refused = status in _NEVER_RETRIED or response.headers.get("x-should-retry") == "false"
            returned = [(name, value) for name, value in response.headers.items() if name.lower() not in _NOT_RETURNED]
            caller.start(status, [pair for pair in returned if not mask.is_in(" ".join(pair))])
            is_last = False
            assembler = StreamAssembler(plan.route.flavour) if observed_call and is_stream else None
            while not is_last:
                data = await response.content.readany()
                is_last = response.content.at_eof()
                if observed_call:
                    observed_call.received(data, is_last and not is_stream)
                    # It may be a stream under another content type.
                    observed_call.is_whole &= not observed_call.result.startswith((b"data:", b"event:"))
                passed_on = progress.reply.feed(data, is_last)
                if plan.limits and plan.route.flavour == "responses":  # The caller may use its id at once.
                    self.background.record_created(call, progress.reply.document())
                # Gemini refuses a key with a 400.
                progress.is_key_refused |= status == 401 or (status == 400 and b'"API_KEY_INVALID"' in data)
                progress.was_delivered |= await caller.write(mask.feed(passed_on, is_last), is_last)
                await asyncio.sleep(0)  # Other calls' replies go out before this one is read and priced.
                if assembler:
                    assembler.feed(data)
        if progress.reply.has_ended():
            progress.streamed_bytes = response.content.total_bytes
        if observed_call and assembler:
            progress.assembled = assembler.whole()
            if progress.assembled:
                observed_call.replace_result(progress.assembled)

    def _price(self, progress: _CallProgress, reply: dict[str, Any]) -> None:
        if limits := progress.plan.limits:
            assert self._estimator
            reply = reply | {"model": progress.served_model} if progress.served_model else reply
            flavour = progress.plan.route.flavour
            progress.record.charge = self._estimator.charge(progress.call.upstream, flavour, limits, reply)

    def _record_outcome(self, progress: _CallProgress) -> bool:
        """Records how a complete reply went, and returns whether it is an answer."""
        call, route, status = progress.call, progress.plan.route, progress.record.http_status or 0
        # A response that failed is the failure of the call that made it, and not of one that fetches it.
        problem = progress.reply.problem() if route.metering == "tokens" else None
        is_lookup = status == 404 and route.metering in ("free", "follow_up")
        if progress.is_key_refused or (_is_failure(call.upstream, status) and not is_lookup):
            problem = f"answered {status}"
        progress.record.outcome = "failed" if problem else "answered"
        if progress.is_key_refused and call.upstream.secret:
            self._failures.end(call.failure("secret_refused", f"refused the host's key ({status})"))
        if problem:
            progress.call_try.is_final = progress.is_retry_refused and not call.trace
            self._fail(progress, "upstream_failed", problem, _GRACE_SECONDS.get(status, _USUAL_GRACE_SECONDS))
        elif progress.was_delivered:
            self._failures.succeed(progress.call_try)
        else:
            self._fail(progress, "upstream_stalled", "had not answered when its caller gave up", _USUAL_GRACE_SECONDS)
        return problem is None

    def _continue_in_background(self, progress: _CallProgress, metering: AsyncExitStack) -> bool:
        """Hands over the metering of a response that is still running, also if its stream broke off."""
        if not progress.plan.is_background:
            return False
        state = progress.reply.document()
        if has_ended(state) or not isinstance(state.get("id"), str):
            return False
        progress.call_try.stay_under_way()
        self.background.follow(progress.call, state["id"], partial(self._end_background, progress, metering.pop_all()))
        return True

    async def _end_background(self, progress: _CallProgress, metering: AsyncExitStack, state: dict[str, Any]) -> None:
        """Meters a background response by its last state, which is empty if that is not known."""
        async with metering:
            if not state:
                progress.record.outcome = "stalled"
                self._fail(progress, "upstream_stalled", "had not finished a background response", None)
                return
            self._price(progress, state)
            if progress.observed_call:
                progress.observed_call.replace_result(compact(state))
            if is_error(state):
                progress.record.outcome = "failed"
                self._fail(progress, "upstream_failed", "failed a background response", _USUAL_GRACE_SECONDS)
            else:
                progress.record.outcome = "answered"
                self._failures.succeed(progress.call_try)
