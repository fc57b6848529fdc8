"""Decides, before a call is sent, whether it is allowed, how it is metered and what the budget reserves for it.

Only the routes listed here are allowed, because a provider's key can also train models, store files and create keys.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

from evalledger_host.gateway.calls import UpstreamCall
from evalledger_host.gateway.failures import FailureTracker, GatewayError
from evalledger_host.gateway.meter import Meter
from evalledger_host.grants.upstreams import Upstream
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

# A follow-up reads, cancels or deletes a response, which was metered when it was made.
Metering = Literal["tokens", "free", "fee", "follow_up"]


class ProviderRoute(NamedTuple):
    """An allowed route, and how it is metered.

    `flavour` is the format in which its reply reports usage, and `writes` says whether it produces output tokens.
    `model` and `response` are those that its path names.
    """

    metering: Metering
    flavour: str = ""
    writes: bool = True
    model: str | None = None
    response: str | None = None


def _openai_routes(base: str) -> dict[str, ProviderRoute]:
    return {
        f"POST {base}(/chat)?/completions": ProviderRoute("tokens", "chat"),
        f"POST {base}/responses(/compact)?": ProviderRoute("tokens", "responses"),
        f"POST {base}/embeddings": ProviderRoute("tokens", "embeddings", writes=False),
        f"POST {base}/(moderations|responses/input_tokens)": ProviderRoute("free"),
        f"POST {base}/(images|audio)/[a-z]+": ProviderRoute("fee"),
        f"GET {base}/models(/.+)?": ProviderRoute("free"),
        f"(GET|DELETE) {base}/responses/(?P<response>[^/]+)": ProviderRoute("follow_up", "responses"),
        f"GET {base}/responses/(?P<response>[^/]+)/input_items": ProviderRoute("follow_up", "responses"),
        f"POST {base}/responses/(?P<response>[^/]+)/cancel": ProviderRoute("follow_up", "responses"),
    }


_OPENAI = _openai_routes("(/openai)?(/v1|/deployments/(?P<model>[^/]+))?")
_GOOGLE = "(/v1(alpha|beta)?)?"
_GEMINI_MODEL = f"POST {_GOOGLE}/models/(?P<model>[^/:]+)(:|%3[Aa])"
_PATTERNS = {
    "openai": _OPENAI,
    "azure": _OPENAI,
    "anthropic": {
        "POST (/v1)?/messages": ProviderRoute("tokens", "default"),
        "POST (/v1)?/messages/count_tokens": ProviderRoute("free"),
        "GET (/v1)?/models(/.+)?": ProviderRoute("free"),
    },
    "gemini": {
        f"{_GEMINI_MODEL}(generateContent|streamGenerateContent)": ProviderRoute("tokens", "gemini"),
        f"{_GEMINI_MODEL}(embedContent|batchEmbedContents)": ProviderRoute("tokens", "gemini", writes=False),
        f"{_GEMINI_MODEL}countTokens": ProviderRoute("free"),
        f"GET {_GOOGLE}/models(/[^/:]+)?": ProviderRoute("free"),
        **_openai_routes(f"{_GOOGLE}/openai"),
    },
}
_MODEL_ROUTES = {api: [(re.compile(text), route) for text, route in known.items()] for api, known in _PATTERNS.items()}
# Each is a way out of the upstream's base path at some server.
_ESCAPE = re.compile(r"(^|[/\\])\.\.([/\\;]|$)|%2e|%2f|%5c", re.IGNORECASE)


def route_of(upstream: Upstream, method: str, target: str) -> ProviderRoute | None:
    """Returns the route of a call, or None if it is not allowed.

    `target` is what follows the upstream's URL, as it was sent.
    """
    path = target.partition("?")[0]
    if path[:1] not in ("", "/") or _ESCAPE.search(unquote(path)) or method in ("TRACE", "CONNECT"):
        return None
    if upstream.api == "http":
        return ProviderRoute("fee")
    for pattern, route in _MODEL_ROUTES[upstream.api]:
        if found := pattern.fullmatch(f"{method} {path}"):
            named = {name: unquote(text) for name, text in found.groupdict().items() if text}
            if any("/" in text for text in named.values()):
                return None
            return route._replace(model=named.get("model"), response=named.get("response"))
    return None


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


@dataclass(frozen=True)
class CallPlanner:
    """Makes the plan for each call, and ends the attempt on one that is not allowed or cannot be priced."""

    meter: Meter
    failures: FailureTracker
    estimator: "CostEstimator | None"

    def undeclared(self, call: UpstreamCall) -> GatewayError:
        """Ends the attempt for a call that its handle does not allow, and returns the error to raise."""
        asked = f"{call.method} {call.target.partition('?')[0][:200]}"
        message = f"the {call.zone} asked for {asked}, which the handle for {call.upstream.name} does not allow"
        return self.failures.end(AttemptFailure("unsupported", "undeclared_call", message))

    def _unpriced(self, what: str, table: str) -> GatewayError:
        message = (
            f"{what[:200]} has no price, so `maxUsd` cannot be enforced; add it to `{table}` in the host's config.yaml"
        )
        return self.failures.end(AttemptFailure("unsupported", "unpriced_call", message))

    def _fee(self, call: UpstreamCall) -> Charge:
        fee = self.meter.fee(call.upstream.name)
        if fee.usd is not None or call.upstream.api == "http":
            return fee
        if self.meter.needs_prices:
            raise self._unpriced(call.upstream.name, "fees")
        return Charge(assumed=_UNPRICED_MEDIA_USD * (whole_number(json_object(call.body).get("n")) or 1))

    def _reservation(self, call: UpstreamCall, limits: RequestLimits) -> Charge:
        assert self.estimator
        reservation = self.estimator.reservation(call.upstream, limits)
        needs_price = reservation.usd is None and self.meter.needs_prices
        if needs_price and not self.estimator.may_have_a_price(call.upstream, limits.models[0]):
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
