"""Reads the usage that a model's reply reports, in each API's format, and notes what it does not understand."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import Provider

from evalledger_host.pricing.provider_json import object_at, objects_at

# For each format of reply: the price library's provider and flavour that read it.
_READERS = {
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "embeddings": ("openai", "embeddings"),
    "default": ("anthropic", "default"),
    "gemini": ("google", "default"),
}
_TOTALS = {
    "chat": ("prompt_tokens", "completion_tokens"),
    "responses": ("input_tokens", "output_tokens"),
    "default": ("input_tokens", "output_tokens"),
}
# The fields of a usage that are counted, that only break down one that is, or that measure time.
_UNDERSTOOD = re.compile(
    r"(prompt|completion|input|output)_tokens(_details)?|(total|reasoning|cached)_tokens|prompt_cache_(hit|miss)_tokens"
    r"|cache_(creation|read)_input_tokens|cache_creation|iterations|server_tool_use|cost(_details|_in_usd_ticks)?"
    r"|(prompt|candidates|thoughts|total|cachedContent|toolUsePrompt)TokenCount|\w+Tokens?Details"
    r"|\w+_(time|ms)|latency\w*"
)
_PRICED_TOOLS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
# Tools that a provider bills at a price which its reply does not give, each by how many ordinary uses it is worth.
_UNPRICED_TOOLS = {"code_interpreter_call": 1, "shell_call_output": 1, "x_search_call": 1, "image_generation_call": 5}
_SAMPLING = ("message", "fallback_message")
_USD_A_TICK = Decimal("1e-10")


@dataclass
class UsagePart:
    """Counts that are billed together, under the price library's names.

    With no `model`, they belong to the call's own model.
    """

    counts: Counter[str]
    model: object = None


@dataclass
class ReportedUsage:
    """Everything that a reply says it used. `billed` is the cost that the provider itself states."""

    parts: list[UsagePart] = field(default_factory=list)
    billed: Decimal | None = None
    unpriced_tools: int = 0
    is_understood: bool = True

    def total(self, name: str) -> int:
        return sum(part.counts[name] for part in self.parts)


def usage_in(reply: Mapping[str, Any]) -> dict[str, Any]:
    return object_at(reply, "usage") or object_at(reply, "usageMetadata")


def _count(value: object) -> int:
    if value is None:
        return 0
    if not isinstance(value, int) or isinstance(value, bool) or value < 0:
        raise ValueError("not a count")
    return value


def _counts_something(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_counts_something, value.values()))
    if isinstance(value, list):
        return any(map(_counts_something, value))
    return isinstance(value, int | float) and not isinstance(value, bool) and value != 0


@cache
def _reader(provider: str) -> Provider:
    return get_snapshot().find_provider(None, provider, None)


def _counts(flavour: str, usage: Mapping[str, Any]) -> Counter[str]:
    """Returns a usage's counts.

    It has a short cut for ordinary tokens, because the library's reader takes longer than forwarding a call.
    """
    if names := _TOTALS.get(flavour):
        others = (value for name, value in usage.items() if name not in (*names, "total_tokens"))
        if None not in (usage.get(names[0]), usage.get(names[1])) and not any(map(_counts_something, others)):
            return Counter(input_tokens=_count(usage[names[0]]), output_tokens=_count(usage[names[1]]))
    provider, its_flavour = _READERS[flavour]
    _, read = _reader(provider).extract_usage({"usage": usage, "usageMetadata": usage}, api_flavor=its_flavour)
    return Counter({name: _count(count) for name, count in vars(read).items() if count})


def _add_hidden_reasoning(counts: Counter[str], usage: Mapping[str, Any], model: str) -> None:
    """Adds reasoning that the output's count leaves out. Gemini and xAI bill it as output."""
    total = _count(usage.get("total_tokens", usage.get("totalTokenCount")))
    reasoning = counts["output_reasoning_tokens"] or _count(usage.get("reasoning_tokens"))
    hidden = max(0, total - counts["input_tokens"] - counts["output_tokens"])
    if reasoning > counts["output_tokens"] + hidden or (not total and "grok" in model):
        hidden = reasoning
    counts["output_tokens"] += hidden


def _iterations(whole: Counter[str], usage: Mapping[str, Any], used: ReportedUsage) -> list[UsagePart]:
    """Splits the usage into its billed parts.

    Anthropic's totals leave out compactions, advisors and tries that another model took over.
    """
    sampled, others = [], []
    for step in objects_at(usage, "iterations"):
        part = UsagePart(_counts("default", step), step.get("model"))
        if step.get("type") in _SAMPLING:
            sampled.append(part)
        else:
            others.append(part)
            used.is_understood &= step.get("type") in ("compaction", "advisor_message")
    if not sampled or any(ReportedUsage(sampled).total(name) < whole[name] for name in _TOTALS["default"]):
        return [UsagePart(whole), *others]
    sampled[0].counts["web_searches"] = whole["web_searches"]
    return [*sampled, *others]


def _add_tools(counts: Counter[str], reply: Mapping[str, Any], model: str, used: ReportedUsage) -> None:
    """Counts the uses of the provider's own tools."""
    for name, count in object_at(usage_in(reply), "server_tool_use").items():
        if name == "web_search_requests":
            counts["web_searches"] = _count(count)
        elif name != "web_fetch_requests":  # A fetch costs only its tokens.
            used.unpriced_tools += _count(count)
    if object_at(reply, "container"):  # Anthropic's code execution is billed by the hour.
        used.unpriced_tools += 1
    for item in objects_at(reply, "output"):
        kind = str(item.get("type"))
        if kind in _PRICED_TOOLS and object_at(item, "action").get("type", "search") == "search":
            counts[_PRICED_TOOLS[kind]] += 1
        used.unpriced_tools += _UNPRICED_TOOLS.get(kind, 0)
    for candidate in objects_at(reply, "candidates"):
        grounding = object_at(candidate, "groundingMetadata")
        if queries := grounding.get("webSearchQueries"):  # Gemini 2 bills the prompt, and later ones each query.
            counts["web_searches"] += 1 if "gemini-2" in model else len(queries)
        elif _has_sources(grounding):
            used.unpriced_tools += 1
    if re.search("-search-(preview|api)", model):
        used.unpriced_tools += 1


def _has_sources(grounding: Mapping[str, Any]) -> bool:
    return any("web" not in chunk for chunk in objects_at(grounding, "groundingChunks"))


def _amount(value: object) -> Decimal | None:
    if not isinstance(value, int | float) or isinstance(value, bool):
        return None
    amount = Decimal(str(value))
    return amount if amount.is_finite() and amount >= 0 else None


def _billed(usage: Mapping[str, Any]) -> Decimal | None:
    """Returns xAI's or OpenRouter's own figure. With the caller's own provider key, OpenRouter's is only its fee."""
    if ticks := _amount(usage.get("cost_in_usd_ticks")):
        return ticks * _USD_A_TICK
    cost = _amount(object_at(usage, "cost").get("total_cost", usage.get("cost")))
    if cost is None or not usage.get("is_byok"):
        return cost
    inference = _amount(object_at(usage, "cost_details").get("upstream_inference_cost"))
    return None if inference is None else cost + inference


def read_usage(flavour: str, reply: Mapping[str, Any], model: str) -> ReportedUsage | None:
    """Returns the reply's usage, or None if it states none or one that cannot be true."""
    usage, used = usage_in(reply), ReportedUsage()
    try:
        counts = _counts(flavour, usage)
        if flavour != "embeddings":
            _add_hidden_reasoning(counts, usage, model)
        if cached := _count(usage.get("prompt_cache_hit_tokens", usage.get("cached_tokens"))):
            counts["cache_read_tokens"] = cached
        _add_tools(counts, reply, model, used)
        used.parts = _iterations(counts, usage, used)
    except (ValueError, TypeError, ArithmeticError):
        return None
    used.billed = _billed(usage)
    unread = [value for name, value in usage.items() if not _UNDERSTOOD.fullmatch(name)]
    long_lived = object_at(object_at(usage, "input_tokens_details"), "cache_write_tokens_details").get("ttl_12h_tokens")
    has_unread_cost = used.billed is None and usage.get("cost") is not None
    used.is_understood &= not (_counts_something(unread) or long_lived or has_unread_cost)
    # No call is empty, so a server that says so does not count.
    return used if used.total("input_tokens") else None
