"""Decides, before a call is sent, whether it is allowed, how it is metered and what the budget reserves for it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from evalledger_host.gateway.calls import UpstreamCall
from evalledger_host.gateway.failures import FailureTracker, GatewayError
from evalledger_host.gateway.meter import Meter
from evalledger_host.gateway.routes import ProviderRoute, route_of
from evalledger_host.pricing.charges import FREE, Charge
from evalledger_host.pricing.provider_json import json_object
from evalledger_host.pricing.request_limits import RequestLimits, read_limits
from evalledger_host.results.common.native import whole_number
from evalledger_host.sandbox.failures import AttemptFailure

if TYPE_CHECKING:
    from evalledger_host.pricing.estimates import CostEstimator

# For the budget alone: an image or a piece of audio that has no entry in `fees`.
_UNPRICED_MEDIA_USD = Decimal("0.25")
# Azure's versions before August 2024 refuse `stream_options`.
_OLD_AZURE = re.compile(r"[?&]api-version=(202[23]-|2024-0[1-7]-)")


@dataclass(frozen=True)
class CallPlan:
    """How to send and meter one call.

    Only a call to a model has `limits`. With `hide_usage`, `body` asks for a usage report that the caller did not ask
    for.
    """

    route: ProviderRoute
    body: bytes
    worst_case: Callable[[], Charge]
    limits: RequestLimits | None = None
    hide_usage: bool = False
    is_background: bool = False


def _lacks_usage(call: UpstreamCall, route: ProviderRoute, request: Mapping[str, Any]) -> bool:
    """Returns whether the request is for a stream of completions, which reports no usage unless it is asked to."""
    options = request.get("stream_options") or {}
    is_unmetered = isinstance(options, dict) and not options.get("include_usage")
    is_stream = route.flavour == "chat" and bool(request.get("stream"))
    return is_stream and is_unmetered and not _OLD_AZURE.search(call.target)


class CallPlanner:
    """Makes the plan for each call, and ends the attempt on one that is not allowed or cannot be priced."""

    def __init__(self, meter: Meter, failures: FailureTracker, estimator: "CostEstimator | None") -> None:
        self._meter = meter
        self._failures = failures
        self._estimator = estimator

    def undeclared(self, call: UpstreamCall) -> GatewayError:
        """Ends the attempt for a call that its handle does not allow, and returns the error to raise."""
        asked = f"{call.method} {call.target.partition('?')[0][:200]}"
        message = f"the {call.zone} asked for {asked}, which the handle for {call.upstream.name} does not allow"
        return self._failures.end(AttemptFailure("unsupported", "undeclared_call", message))

    def _unpriced(self, what: str, table: str) -> GatewayError:
        message = (
            f"{what[:200]} has no price, so `maxUsd` cannot be enforced; add it to `{table}` in the host's config.yaml"
        )
        return self._failures.end(AttemptFailure("unsupported", "unpriced_call", message))

    def _fee(self, call: UpstreamCall) -> Charge:
        fee = self._meter.fee(call.upstream.name)
        if fee.usd is not None or call.upstream.api == "http":
            return fee
        if self._meter.needs_prices:
            raise self._unpriced(call.upstream.name, "fees")
        return Charge(assumed=_UNPRICED_MEDIA_USD * (whole_number(json_object(call.body).get("n")) or 1))

    def _reservation(self, call: UpstreamCall, limits: RequestLimits) -> Charge:
        assert self._estimator
        reservation = self._estimator.reservation(call.upstream, limits)
        model = limits.models[0]
        if (
            reservation.usd is None
            and self._meter.needs_prices
            and not self._estimator.may_have_a_price(call.upstream, model)
        ):
            raise self._unpriced(" or ".join(limits.models) or call.upstream.name, "prices")
        return reservation

    def plan(self, call: UpstreamCall) -> CallPlan:
        if (route := route_of(call.upstream, call.method, call.target)) is None:
            raise self.undeclared(call)
        if route.metering != "tokens":
            fee = self._fee(call) if route.metering == "fee" else FREE
            return CallPlan(route, call.body, lambda: fee)
        request, body = json_object(call.body), call.body
        limits = read_limits(route.model or request.get("model"), request, body, route.writes)
        hide_usage = _lacks_usage(call, route, request)
        if hide_usage:
            options = (request.get("stream_options") or {}) | {"include_usage": True}
            body = json.dumps(request | {"stream_options": options}).encode()
        is_background = route.flavour == "responses" and bool(request.get("background"))
        return CallPlan(route, body, partial(self._reservation, call, limits), limits, hide_usage, is_background)
