"""Works out what to reserve for a call to a model before it is sent, and what to charge once it has ended."""

import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

from evalledger_host.grants.upstreams import Upstream
from evalledger_host.pricing.charges import Charge
from evalledger_host.pricing.prices import TOOL_USE_USD, UNLISTED_MULTIPLE, UNPRICED, ModelRate, Prices
from evalledger_host.pricing.provider_json import is_error
from evalledger_host.pricing.request_limits import RequestLimits

# The price table does not say how much a model can write. The first pattern that matches gives that.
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
_OTHER_OUTPUT, _MAX_OTHER_OUTPUT = 131_072, 262_144
_OTHER_CONTEXT = 1_048_576
# Their limit on the output may leave the reasoning out.
_REASONING_OUTSIDE_LIMIT = re.compile(r"grok|gemini-(?!1|2\.0)|deepseek-(reasoner|r1)")
# Their replies leave out reasoning that is billed.
_REASONING_HIDDEN = re.compile(r"gpt-[5-9]|\bo[134]\b|codex|claude|grok|gemini-(?!1|2\.0)")
# What a model is taken to have written unseen: this much at least, and more in a long call.
_UNSEEN_TOKENS, _UNSEEN_TOKENS_PER_SECOND = 4_096, 250
# A model with no price is already counted at a high one, so its text is counted at a usual length.
_BYTES_PER_TOKEN = 3
_MAX_TOOL_USES = 1_000
# OpenRouter lists a model's cheapest provider, and may choose another.
ROUTED_MULTIPLE = 4


@lru_cache(maxsize=256)
def _largest_output(model: str, context_window: int | None) -> int:
    known = (count for pattern, count in _LARGEST_OUTPUTS.items() if re.search(pattern, model))
    return next(known, min(context_window or _OTHER_OUTPUT, _MAX_OTHER_OUTPUT))


def max_output_tokens(model: str, rate: ModelRate, limit: int | None, reasoning_limit: int | None = None) -> int:
    """Returns the most tokens that one answer can be billed for, under the limits that its request states."""
    largest = _largest_output(model.lower(), rate.context_window)
    if limit is None:
        return largest
    if reasoning_limit is not None:
        return limit + reasoning_limit
    return limit + largest if _REASONING_OUTSIDE_LIMIT.search(model.lower()) else limit


def _max_tokens(limits: RequestLimits, model: str, rate: ModelRate) -> tuple[int, int]:
    input_tokens = limits.input_tokens
    if limits.has_unseen_input:
        input_tokens = max(input_tokens, rate.context_window or _OTHER_CONTEXT)
    return input_tokens, max_output_tokens(model, rate, limits.output_tokens, limits.reasoning_tokens) * limits.choices


class CostEstimator:
    """Prices one attempt's calls to models, before and after they are made.

    It learns from the replies which model an Azure deployment, or an alias, stands for.
    """

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._answering: dict[tuple[str, str], set[str]] = {}
        self._unpriced: set[tuple[str, str]] = set()
        self._markups: dict[tuple[str, str], Decimal] = {}

    def charge(self, upstream: Upstream, flavour: str, limits: RequestLimits, reply: Mapping[str, Any]) -> Charge:
        """Prices a call that has ended, and remembers which model answered it."""
        asked_for = limits.models[0]
        answering = reply.get("model") or reply.get("modelVersion")
        known = self._answering.setdefault((upstream.name, asked_for), set())
        if not answering and len(known) == 1:  # A compaction's reply names no model.
            reply = {**reply, "model": min(known)}
        charge = self._prices.charge(upstream, flavour, asked_for, reply, limits.terms)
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
        """Returns whether a model with no listed price may still get one.

        At Azure and OpenRouter, only the first reply tells.
        """
        is_told_later = upstream.api == "azure" or upstream.prices == "openrouter"
        return is_told_later and (upstream.name, model) not in self._unpriced

    def _model_worst_case(self, upstream: Upstream, limits: RequestLimits, asked_for: str) -> Charge:
        answering = self._answering.get((upstream.name, asked_for))
        names = {asked_for, *(answering or ())}
        if self._prices.is_configured(asked_for):
            names = {name for name in names if self._prices.is_configured(name)}
        elif upstream.api == "azure":
            names = answering or set()
        charges = []
        for name in names:
            if (rate := self._prices.rate(upstream, name, terms=limits.terms)) is None:
                continue
            tokens = _max_tokens(limits, name, rate)
            usd = rate.max_cost(*tokens) * (UNLISTED_MULTIPLE if rate.unlisted else 1)
            # An account's own settings can serve any call at priority.
            if priority := self._prices.rate(upstream, name, terms=(("service_tier", "priority"),)):
                usd = max(usd, (rate if priority.unlisted else priority).max_cost(*tokens))
            if self._prices.is_routed(upstream, name):
                usd *= ROUTED_MULTIPLE * self._markups.get((upstream.name, asked_for), 1)
            charges.append(Charge(usd, *tokens, rate.entry))
        if charges:
            return max(charges, key=lambda charge: charge.budgeted_usd)
        tokens = _max_tokens(limits, "" if upstream.api == "azure" else asked_for, UNPRICED)
        return Charge(None, *tokens, assumed=UNPRICED.max_cost(*tokens))

    def _request_worst_case(self, upstream: Upstream, limits: RequestLimits) -> Charge:
        """Returns the most that a request allows, with no `usd` if a model has no price.

        Each model that the request names may be billed in turn.
        """
        charges = [self._model_worst_case(upstream, limits, model) for model in limits.models]
        usd = sum(charge.budgeted_usd for charge in charges) * limits.rounds + limits.tool_uses * TOOL_USE_USD
        return Charge(
            usd if all(charge.usd is not None for charge in charges) else None,
            sum(charge.input_tokens or 0 for charge in charges) * limits.rounds,
            sum(charge.output_tokens or 0 for charge in charges) * limits.rounds,
            charges[0].model,
            assumed=usd,
        )

    def reservation(self, upstream: Upstream, limits: RequestLimits) -> Charge:
        """Returns what to reserve for a request.

        It adds a wide margin for a tool with no limit, and for a route that has not been billed yet.
        """
        if limits.has_unlimited_tool:
            limits = replace(limits, tool_uses=max(limits.tool_uses, _MAX_TOOL_USES))
        charge = self._request_worst_case(upstream, limits)
        model = limits.models[0]
        if self._prices.is_routed(upstream, model) and charge.usd and (upstream.name, model) not in self._markups:
            return replace(charge, usd=max(charge.usd, UNPRICED.max_cost(charge.input_tokens, charge.output_tokens)))
        return charge

    def unreported(self, upstream: Upstream, limits: RequestLimits, written: int | None, seconds: float) -> Charge:
        """Returns what the budget keeps for a call that never said what it used.

        `written` is the length in bytes of what the model wrote, or None if the end of its work was not seen.
        """
        allowed = self._request_worst_case(upstream, limits)
        is_priced = allowed.usd is not None
        if written is None and is_priced:
            return allowed
        input_tokens, output_tokens = limits.input_tokens, written or 0
        if not is_priced:
            input_tokens, output_tokens = input_tokens // _BYTES_PER_TOKEN, output_tokens // _BYTES_PER_TOKEN
        names = " ".join([*limits.models, allowed.model or ""]).lower()
        if written is None or limits.reasoning_tokens or _REASONING_HIDDEN.search(names):
            output_tokens += max(_UNSEEN_TOKENS, int(seconds * _UNSEEN_TOKENS_PER_SECOND)) * limits.choices
        seen = replace(limits, input_tokens=input_tokens, output_tokens=output_tokens, reasoning_tokens=0, choices=1)
        return min(
            allowed, self._request_worst_case(upstream, seen), key=lambda charge: (charge.budgeted_usd, charge.tokens)
        )
