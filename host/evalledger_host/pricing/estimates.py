"""The most that a model call can use, which the budget holds back while the call is under way."""

import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.charges import Charge
from evalledger_host.pricing.prices import TOOL_USE_USD, UNLISTED_MULTIPLE, UNPRICED, Prices, Rate
from evalledger_host.pricing.provider_json import is_error
from evalledger_host.pricing.request_limits import Demand, demand_of

# The price table does not say how much a model can write. The first that matches does.
_LARGEST_OUTPUTS = {
    r"gpt-4o.*(:extended|64k)": 64_000,
    r"gpt-4\.1|gpt-4-32k": 32_768,
    r"gpt-4o|gpt-4-|gpt-4$|gpt-3\.?5": 16_384,
    r"gpt-5-pro": 272_000,
    r"gpt-[5-9]|\bo[134]\b|claude": 128_000,
    r"gemini": 65_536,
    r"deepseek": 393_216,
    r"\bmuse-": 524_288,
    r"kimi-k[3-9]": 1_048_576,
}
_OTHER_OUTPUT, _MOST_OTHER_OUTPUT = 131_072, 262_144
_OTHER_CONTEXT = 1_048_576
# Their limit on the output may leave the reasoning out.
_REASONS_APART = re.compile(r"grok|gemini-(?!1|2\.0)|deepseek-(reasoner|r1)")
# Their replies leave out reasoning that is billed.
_REASONS_UNSEEN = re.compile(r"gpt-[5-9]|\bo[134]\b|codex|claude|grok|gemini-(?!1|2\.0)")
# What a model is taken to have written unseen: this much at least, and more in a long call.
_UNSEEN_TOKENS, _UNSEEN_TOKENS_A_SECOND = 4_096, 250
# A model with no price is already counted at a high one, so its text is counted at a usual length.
_BYTES_A_TOKEN = 3
_MOST_TOOL_USES = 1_000
# OpenRouter lists a model's cheapest provider, and may choose another.
ROUTED_MULTIPLE = 4


@lru_cache(maxsize=256)
def _largest_output(model: str, context_window: int | None) -> int:
    known = (count for pattern, count in _LARGEST_OUTPUTS.items() if re.search(pattern, model))
    return next(known, min(context_window or _OTHER_OUTPUT, _MOST_OTHER_OUTPUT))


def most_output(model: str, rate: Rate, limit: int | None, reasoning_limit: int | None = None) -> int:
    """Gives the most tokens that one answer can be billed for, under the limits that its request states."""
    largest = _largest_output(model.lower(), rate.context_window)
    if limit is None:
        return largest
    if reasoning_limit is not None:
        return limit + reasoning_limit
    return limit + largest if _REASONS_APART.search(model.lower()) else limit


def _tokens(demand: Demand, model: str, rate: Rate) -> tuple[int, int]:
    input_tokens = demand.input_tokens
    if demand.has_unseen_input:
        input_tokens = max(input_tokens, rate.context_window or _OTHER_CONTEXT)
    return input_tokens, most_output(model, rate, demand.output_tokens, demand.reasoning_tokens) * demand.choices


@lru_cache(maxsize=1024)
def _most(rate: Rate, input_tokens: int, output_tokens: int) -> Decimal:
    return rate.most(input_tokens, output_tokens)


class Holds:
    """Works out each call's hold. It learns from answers which model an Azure deployment, or an alias, stands for."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._answering: dict[tuple[str, str], set[str]] = {}
        self._unpriced: set[tuple[str, str]] = set()
        self._markups: dict[tuple[str, str], Decimal] = {}

    demand = staticmethod(demand_of)

    def charge(self, upstream: Upstream, flavour: str, demand: Demand, reply: Mapping[str, Any]) -> Charge:
        """Prices a call that has ended, and remembers which model answered it."""
        asked_for, answering = demand.models[0], reply.get("model") or reply.get("modelVersion")
        known = self._answering.setdefault((upstream.name, asked_for), set())
        if not answering and len(known) == 1:  # A compaction's reply names no model.
            reply = {**reply, "model": min(known)}
        charge = self._prices.charge(upstream, flavour, asked_for, reply, demand.terms)
        if charge.input_tokens is not None and charge.usd is None and charge.at_least is None:
            self._unpriced.add((upstream.name, asked_for))
        elif isinstance(answering, str) and (charge.model or self._prices.rate(upstream, answering)):
            known.add(answering)
        if upstream.prices == "openrouter" and not is_error(reply):
            self._note_markup(upstream, asked_for, charge)
        return charge

    def _note_markup(self, upstream: Upstream, model: str, charge: Charge) -> None:
        """Remembers the most that OpenRouter has billed for a model, as a multiple of its list price."""
        markup = self._markups.get((upstream.name, model), Decimal(1))
        rate = self._prices.rate(upstream, model, charge.model)
        listed = rate.cost(charge.input_tokens or 0, charge.output_tokens or 0) if rate else 0
        if listed and charge.usd:
            markup = max(markup, charge.usd / listed)
        self._markups[upstream.name, model] = markup

    def may_have_a_price(self, upstream: Upstream, model: str) -> bool:
        """At Azure and OpenRouter, only the first answer tells."""
        is_told_later = upstream.api == "azure" or upstream.prices == "openrouter"
        return is_told_later and (upstream.name, model) not in self._unpriced

    def _of_model(self, upstream: Upstream, demand: Demand, asked_for: str) -> Charge:
        answering = self._answering.get((upstream.name, asked_for))
        names = {asked_for, *(answering or ())}
        if self._prices.is_configured(asked_for):
            names = {name for name in names if self._prices.is_configured(name)}
        elif upstream.api == "azure":
            names = answering or set()
        holds = []
        for name in names:
            if (rate := self._prices.rate(upstream, name, terms=demand.terms)) is None:
                continue
            tokens = _tokens(demand, name, rate)
            usd = _most(rate, *tokens) * (UNLISTED_MULTIPLE if rate.unlisted else 1)
            # An account's own settings can serve any call at priority.
            if priority := self._prices.rate(upstream, name, terms=(("service_tier", "priority"),)):
                usd = max(usd, _most(rate if priority.unlisted else priority, *tokens))
            if self._prices.is_routed(upstream, name):
                usd *= ROUTED_MULTIPLE * self._markups.get((upstream.name, asked_for), 1)
            holds.append(Charge(usd, *tokens, rate.entry))
        if holds:
            return max(holds, key=lambda hold: hold.drawn)
        tokens = _tokens(demand, "" if upstream.api == "azure" else asked_for, UNPRICED)
        return Charge(None, *tokens, assumed=_most(UNPRICED, *tokens))

    def _allowed(self, upstream: Upstream, demand: Demand) -> Charge:
        """Its `usd` is None if a model has no price. Each model that the request names may be billed in turn."""
        holds = [self._of_model(upstream, demand, model) for model in demand.models]
        usd = sum(hold.drawn for hold in holds) * demand.rounds + demand.tool_uses * TOOL_USE_USD
        return Charge(
            usd if all(hold.usd is not None for hold in holds) else None,
            sum(hold.input_tokens or 0 for hold in holds) * demand.rounds,
            sum(hold.output_tokens or 0 for hold in holds) * demand.rounds,
            holds[0].model,
            assumed=usd,
        )

    def hold(self, upstream: Upstream, demand: Demand) -> Charge:
        """Gives what the request allows, with a wide margin for a tool with no limit and a route with no bill yet."""
        if demand.has_unlimited_tool:
            demand = replace(demand, tool_uses=max(demand.tool_uses, _MOST_TOOL_USES))
        hold, model = self._allowed(upstream, demand), demand.models[0]
        if self._prices.is_routed(upstream, model) and hold.usd and (upstream.name, model) not in self._markups:
            return replace(hold, usd=max(hold.usd, _most(UNPRICED, hold.input_tokens, hold.output_tokens)))
        return hold

    def unreported(self, upstream: Upstream, demand: Demand, written: int | None, seconds: float) -> Charge:
        """Gives what the budget keeps for a call that never said what it used.

        `written` is the length in bytes of what the model wrote, or None if the end of its work was not seen.
        """
        allowed = self._allowed(upstream, demand)
        is_priced = allowed.usd is not None
        if written is None and is_priced:
            return allowed
        input_tokens, output_tokens = demand.input_tokens, written or 0
        if not is_priced:
            input_tokens, output_tokens = input_tokens // _BYTES_A_TOKEN, output_tokens // _BYTES_A_TOKEN
        names = " ".join([*demand.models, allowed.model or ""]).lower()
        if written is None or demand.reasoning_tokens or _REASONS_UNSEEN.search(names):
            output_tokens += max(_UNSEEN_TOKENS, int(seconds * _UNSEEN_TOKENS_A_SECOND)) * demand.choices
        seen = replace(demand, input_tokens=input_tokens, output_tokens=output_tokens, reasoning_tokens=0, choices=1)
        return min(allowed, self._allowed(upstream, seen), key=lambda charge: (charge.drawn, charge.tokens))
