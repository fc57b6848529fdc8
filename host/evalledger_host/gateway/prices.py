"""What a model call costs: by the host's own table, else by the list prices that `genai-prices` ships, read offline."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice

from evalledger_host.gateway.meter import Charge
from evalledger_host.grants.upstreams import Upstream
from evalledger_host.results.native import whole
from evalledger_schemas.config import Price

# Of a call that has yet to say what it used.
_BYTES_A_TOKEN = 3
_OUTPUT_TOKENS = 4_096


# Where each form of reply counts the tokens in, and out.
_TOTALS = {"chat": ("prompt_tokens", "completion_tokens"), "responses": ("input_tokens", "output_tokens")}
_TOTALS["default"] = _TOTALS["responses"]
_PER_TOKEN = Decimal("1e-6")


@dataclass(frozen=True, eq=False)
class Rate:
    entry: str
    price: ModelPrice

    def cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        return _rough_cost(self, input_tokens, output_tokens)

    @cached_property
    def flat(self) -> tuple[Decimal, Decimal] | None:
        """For a token in and a token out, where there are no tiers and no fee for the request itself."""
        stated = vars(self.price)
        rates = stated.get("input_mtok"), stated.get("output_mtok")
        if isinstance(rates[0], Decimal) and isinstance(rates[1], Decimal) and not _rough_cost(self, 0, 0):
            return rates[0] * _PER_TOKEN, rates[1] * _PER_TOKEN
        return None


def _counts_something(value: object) -> bool:
    return any(map(_counts_something, value.values())) if isinstance(value, dict) else bool(value)


def _plain_charge(rate: Rate | None, flavour: str, usage: object) -> Charge | None:
    """Most calls use only ordinary tokens, and the table's general reckoning takes longer than forwarding one."""
    if not (rate and rate.flat and flavour in _TOTALS and isinstance(usage, dict)):
        return None
    counts = [usage.get(name) for name in _TOTALS[flavour]]
    others = (value for name, value in usage.items() if name not in (*_TOTALS[flavour], "total_tokens"))
    match counts:
        case [int(used), int(made)] if whole(used) and whole(made) and not any(map(_counts_something, others)):
            return Charge(used * rate.flat[0] + made * rate.flat[1], used, made, rate.entry)
    return None


def _configured(price: Price) -> ModelPrice:
    rates = {f"{name}_mtok": Decimal(rate) for name, rate in price if rate is not None}
    return ModelPrice(**rates)


@lru_cache(maxsize=256)
def _listed(provider: str, model: str, tier: str | None, minute: int) -> Rate | None:
    try:
        _, found = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None
    context = {"service_tier": tier} if tier else None
    return Rate(found.id[:128], found.get_prices(datetime.fromtimestamp(minute * 60, UTC), context))


@lru_cache(maxsize=1024)
def _rough_cost(rate: Rate, input_tokens: int, output_tokens: int) -> Decimal:
    return rate.price.calc_price(Usage(input_tokens=input_tokens, output_tokens=output_tokens))["total_price"]


class Prices:
    def __init__(self, configured: Mapping[str, Price]) -> None:
        self._configured = {model: Rate(model, _configured(price)) for model, price in configured.items()}
        self._dialects = {api: get_snapshot().find_provider(None, api, None) for api in ("openai", "anthropic")}

    def is_configured(self, model: str) -> bool:
        return model in self._configured

    def rate(self, upstream: Upstream, *models: object, tier: object = None) -> Rate | None:
        """Of the first of these models that has one, the host's own table first."""
        names = [model for model in models if isinstance(model, str) and len(model) <= 256]
        if own := next((self._configured[name] for name in names if name in self._configured), None):
            return own
        minute = int(time.time()) // 60
        for name in names if upstream.prices else ():
            if listed := _listed(upstream.prices, name, tier if isinstance(tier, str) else None, minute):
                return listed
        return None

    def estimate(self, rate: Rate | None, request: Mapping[str, Any], size: int) -> Charge:
        """What the budget holds back while the call is under way."""
        stated = (whole(request.get(key)) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
        output_tokens = min(next(filter(None, stated), _OUTPUT_TOKENS), _OUTPUT_TOKENS)
        input_tokens = 1 << (size // _BYTES_A_TOKEN).bit_length()
        return Charge(_rough_cost(rate, input_tokens, output_tokens) if rate else None, input_tokens, output_tokens)

    def charge(self, upstream: Upstream, flavour: str, asked_for: object, reply: Mapping[str, Any]) -> Charge:
        """By the usage that the upstream reported. Without that, all is unknown."""
        rate = self.rate(upstream, reply.get("model"), asked_for, tier=reply.get("service_tier"))
        if plain := _plain_charge(rate, flavour, reply.get("usage")):
            return plain
        try:
            _, usage = self._dialects[upstream.api].extract_usage(reply, api_flavor=flavour)
            input_tokens, output_tokens = whole(usage.input_tokens), whole(usage.output_tokens)
        except (ValueError, TypeError, ArithmeticError):
            return Charge()
        if input_tokens == 0:  # No call is empty, so the server does not count.
            return Charge()
        if rate:
            with suppress(ValueError, ArithmeticError):
                return Charge(rate.price.calc_price(usage)["total_price"], input_tokens, output_tokens, rate.entry)
        return Charge(None, input_tokens, output_tokens)
