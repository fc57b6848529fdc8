"""Decides, before a call is sent, whether it may be, how it is metered and what the budget holds for it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from evalledger_host.gateway.calls import Call
from evalledger_host.gateway.faults import Faults, RefusalError
from evalledger_host.gateway.meter import Meter
from evalledger_host.gateway.routes import Route, route_of
from evalledger_host.pricing.charges import FREE, Charge
from evalledger_host.pricing.provider_json import json_object
from evalledger_host.results.native import whole
from evalledger_host.sandbox.stops import Stop

if TYPE_CHECKING:
    from evalledger_host.pricing.estimates import Holds
    from evalledger_host.pricing.request_limits import Demand

# For the budget alone: an image or a piece of audio that has no entry in `fees`.
_UNPRICED_MEDIA_USD = Decimal("0.25")
# Azure's versions before August 2024 refuse `stream_options`.
_OLD_AZURE = re.compile(r"[?&]api-version=(202[23]-|2024-0[1-7]-)")


@dataclass(frozen=True)
class Plan:
    """A model's call has a `demand`. With `hide_usage`, `body` asks for a usage that the caller did not."""

    route: Route
    body: bytes
    worst_case: Callable[[], Charge]
    demand: "Demand | None" = None
    hide_usage: bool = False
    is_background: bool = False


def _lacks_usage(call: Call, route: Route, request: Mapping[str, Any]) -> bool:
    """A stream of completions reports its usage only on request."""
    options = request.get("stream_options") or {}
    is_unmetered = isinstance(options, dict) and not options.get("include_usage")
    is_a_stream = route.flavour == "chat" and bool(request.get("stream"))
    return is_a_stream and is_unmetered and not _OLD_AZURE.search(call.target)


class Planner:
    def __init__(self, meter: Meter, faults: Faults, holds: "Holds | None") -> None:
        self._meter, self._faults, self._holds = meter, faults, holds

    def undeclared(self, call: Call) -> RefusalError:
        asked = f"{call.method} {call.target.partition('?')[0][:200]}"
        words = f"the {call.zone} asked for {asked}, which the handle for {call.upstream.name} is not good for"
        return self._faults.end(Stop("unsupported", "undeclared_call", words))

    def _unpriced(self, what: str, table: str) -> RefusalError:
        words = f"{what[:200]} has no price, so `maxUsd` cannot be held; add it to `{table}` in the host's config.yaml"
        return self._faults.end(Stop("unsupported", "unpriced_call", words))

    def _fee(self, call: Call) -> Charge:
        fee = self._meter.fee(call.upstream.name)
        if fee.usd is not None or call.upstream.api == "http":
            return fee
        if self._meter.needs_prices:
            raise self._unpriced(call.upstream.name, "fees")
        return Charge(assumed=_UNPRICED_MEDIA_USD * (whole(json_object(call.body).get("n")) or 1))

    def _hold(self, call: Call, demand: "Demand") -> Charge:
        assert self._holds
        hold, model = self._holds.hold(call.upstream, demand), demand.models[0]
        if hold.usd is None and self._meter.needs_prices and not self._holds.may_have_a_price(call.upstream, model):
            raise self._unpriced(" or ".join(demand.models) or call.upstream.name, "prices")
        return hold

    def plan(self, call: Call) -> Plan:
        if (route := route_of(call.upstream, call.method, call.target)) is None:
            raise self.undeclared(call)
        if route.metering != "tokens":
            fee = self._fee(call) if route.metering == "fee" else FREE
            return Plan(route, call.body, lambda: fee)
        assert self._holds
        request, body = json_object(call.body), call.body
        demand = self._holds.demand(route.model or request.get("model"), request, body, route.writes)
        if hide_usage := _lacks_usage(call, route, request):
            options = (request.get("stream_options") or {}) | {"include_usage": True}
            body = json.dumps(request | {"stream_options": options}).encode()
        is_background = route.flavour == "responses" and bool(request.get("background"))
        return Plan(route, body, partial(self._hold, call, demand), demand, hide_usage, is_background)
