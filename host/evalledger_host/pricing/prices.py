"""Prices a call to a model, by the host's own table or else by the list prices that `genai-prices` ships offline."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices

from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.charges import Charge
from evalledger_host.pricing.provider_json import Terms, terms_of
from evalledger_host.pricing.usage import ReportedUsage, UsagePart, read_usage, usage_in
from evalledger_host.results.common.native import whole_number
from evalledger_schemas.config import Price

# For the budget alone: the multiple of its ordinary price for a call with usage or terms that have no price, and the
# price of one use of a provider's own tool.
UNLISTED_MULTIPLE = 6
TOOL_USE_USD = Decimal("0.05")

_PER_TOKEN = Decimal("1e-6")
_DISCOUNTED_TERMS = {("service_tier", "flex"), ("service_tier", "batch")}
_TOOL_PRICES = {"web_searches": "web_searches_kcount", "storage_searches": "storage_searches_kcount"}
# These cost more than ordinary tokens, as which the library would count them if it has no price for them.
_DEARER_TOKENS = {
    "cache_write_1h_tokens": "cache_write_1h_mtok",
    "input_audio_tokens": "input_audio_mtok",
    "output_audio_tokens": "output_audio_mtok",
    "output_image_tokens": "output_image_mtok",
}


@dataclass(frozen=True, eq=False)
class ModelRate:
    """One model's prices, under its name `entry` in a price table.

    `unlisted` are the terms that were asked for and have no price, so that `price` is the one without them.
    """

    entry: str
    price: ModelPrice
    context_window: int | None = None
    unlisted: Terms = ()

    @lru_cache(maxsize=1024)  # noqa: B019
    def cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        """Returns the cost of that many ordinary tokens."""
        return self.price.calc_price(Usage(input_tokens=input_tokens, output_tokens=output_tokens))["total_price"]

    def has(self, name: str) -> bool:
        return vars(self.price).get(name) is not None

    @cached_property
    def flat(self) -> tuple[Decimal, Decimal] | None:
        """The price of one input token and one output token, or None if there are tiers or a fee for each request."""
        stated = vars(self.price)
        rates = stated.get("input_mtok"), stated.get("output_mtok")
        if isinstance(rates[0], Decimal) and isinstance(rates[1], Decimal) and not self.cost(0, 0):
            return rates[0] * _PER_TOKEN, rates[1] * _PER_TOKEN
        return None

    @lru_cache(maxsize=1024)  # noqa: B019
    def max_cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        """Returns the cost if every token is of the dearest kind, such as audio or a write to the cache."""
        dearest = {"input": Decimal(0), "output": Decimal(0)}
        for name, price in vars(self.price).items():
            if price is None or not name.endswith("_mtok"):
                continue
            if isinstance(price, TieredPrices):
                price = max([price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)])
            direction = "output" if name.startswith("output") else "input"
            dearest[direction] = max(dearest[direction], price)
        return (input_tokens * dearest["input"] + output_tokens * dearest["output"]) * _PER_TOKEN + self.cost(0, 0)


# For the budget alone: a model that has no price. Few cost more.
UNPRICED = ModelRate("", ModelPrice(input_mtok=Decimal(30), output_mtok=Decimal(180)))


def _configured(price: Price) -> ModelPrice:
    rates = {f"{name}_mtok": Decimal(rate) for name, rate in price if rate is not None}
    return ModelPrice(**rates)


@lru_cache(maxsize=256)
def _listed(provider: str, model: str, terms: Terms, minute: int) -> ModelRate | None:
    """Returns a model's list price at that minute, if it has one."""
    try:
        _, found = get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None
    now = datetime.fromtimestamp(minute * 60, UTC)
    variants = [one.when for one in found.price_variants or () if not one.constraint or one.constraint.active(now)]
    unlisted = tuple(term for term in terms if dict([term]) not in variants)
    return ModelRate(found.id[:128], found.get_prices(now, dict(terms)), found.context_window, unlisted)


def _cost_of(part: UsagePart, rate: ModelRate, flavour: str, used: ReportedUsage) -> Decimal:
    """Returns what the rate has a price for, and notes the rest in `used`."""
    counts = +part.counts
    if rate.flat and counts.keys() <= {"input_tokens", "output_tokens"}:
        return counts["input_tokens"] * rate.flat[0] + counts["output_tokens"] * rate.flat[1]
    used.unpriced_tools += sum(counts[name] for name, price in _TOOL_PRICES.items() if not rate.has(price))
    for name, price in _DEARER_TOKENS.items():
        is_ordinary = flavour == "gemini" and name == "input_audio_tokens"  # Unless its model lists another price.
        used.is_understood &= not counts[name] or is_ordinary or rate.has(price)
    return rate.price.calc_price(Usage(**counts))["total_price"]


class Prices:
    """The host's own price table, with the list prices behind it."""

    def __init__(self, configured: Mapping[str, Price]) -> None:
        self._configured = {model: ModelRate(model, _configured(price)) for model, price in configured.items()}
        get_snapshot()  # Loading it must not hold up the first call.

    def is_configured(self, model: str) -> bool:
        return model in self._configured

    def is_routed(self, upstream: Upstream, *models: str) -> bool:
        """Returns whether the price is OpenRouter's listed one, which is only that of the cheapest route."""
        return upstream.prices == "openrouter" and not any(map(self.is_configured, models))

    def rate(self, upstream: Upstream, *models: object, terms: Terms = ()) -> ModelRate | None:
        """Returns the rate of the first of these models that has one, looking in the host's own table first."""
        names = [model for model in models if isinstance(model, str) and len(model) <= 256]
        if own := next((self._configured[name] for name in names if name in self._configured), None):
            return replace(own, unlisted=terms) if terms else own
        minute = int(time.time()) // 60
        for name in names if upstream.prices else ():
            if listed := _listed(upstream.prices, name, terms, minute):
                return listed
        return None

    def _table_charge(
        self, upstream: Upstream, flavour: str, used: ReportedUsage, rate: ModelRate | None, terms: Terms
    ) -> Charge:
        """Prices the usage by the tables. If a part has no price, the charge has only a minimum and an assumed cost."""
        known = assumed = Decimal(0)
        is_whole = True
        for part in used.parts:
            its_rate = self.rate(upstream, part.model, terms=terms) if part.model else rate
            try:
                cost = _cost_of(part, its_rate, flavour, used) if its_rate else None
            except (ValueError, ArithmeticError):  # Its counts contradict each other.
                cost = None
            if its_rate is None or cost is None:
                tokens = part.counts["input_tokens"], part.counts["output_tokens"]
                assumed += max(one.max_cost(*tokens) for one in (UNPRICED, its_rate or UNPRICED))
                is_whole = False
            elif _DISCOUNTED_TERMS.intersection(its_rate.unlisted):
                assumed += cost
                is_whole = False
            else:
                is_all = used.is_understood and not its_rate.unlisted
                known += cost
                assumed += cost if is_all else cost * UNLISTED_MULTIPLE
                is_whole &= is_all
        if is_whole and not used.unpriced_tools:
            return Charge(known)
        return Charge(at_least=known if rate else None, assumed=assumed + used.unpriced_tools * TOOL_USE_USD)

    def charge(
        self, upstream: Upstream, flavour: str, asked_for: object, reply: Mapping[str, Any], asked_terms: Terms = ()
    ) -> Charge:
        """Prices the usage that the upstream reported. Without that, all is unknown."""
        answering = reply.get("model") or reply.get("modelVersion")
        if (used := read_usage(flavour, reply, str(answering or asked_for))) is None:
            return Charge()
        if upstream.api == "azure" and answering and not self.is_configured(str(asked_for)):
            asked_for = None  # A deployment's name need not be its model's.
        for part in used.parts:
            if part.model == answering:
                part.model = None
        terms = terms_of(dict(asked_terms), reply, usage_in(reply))
        rate = self.rate(upstream, answering, asked_for, terms=terms)
        cost = self._table_charge(upstream, flavour, used, rate, terms)
        # A figure from any other server can only raise the table's.
        is_trusted = upstream.prices in ("openrouter", "x-ai")
        if used.billed is not None and (is_trusted or used.billed > (cost.usd or cost.at_least or 0)):
            cost = Charge(used.billed)
        tokens = whole_number(used.total("input_tokens")), whole_number(used.total("output_tokens"))
        return Charge(cost.usd, *tokens, rate.entry if rate else None, cost.at_least, cost.assumed)
