"""What is reserved for a call to a model, and what it is charged."""

import json
from decimal import Decimal

import pytest
from genai_prices import Usage
from hypothesis import given
from hypothesis import strategies as st

from evalledger_host.grants.upstreams import Upstream as Granted
from evalledger_host.pricing.estimates import CostEstimator
from evalledger_host.pricing.prices import Prices
from evalledger_host.pricing.request_limits import read_limits
from evalledger_schemas.config import Price
from tests.support.gateway import CONFIG

# A dollar for a million tokens in, and ten for a million out.
OURS = {"ours": Price(input="1", output="10"), "grok-ours": Price(input="1", output="10")}


def granted(prices="openai"):
    return Granted("KEY", "", "openai", prices=prices)


IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
THINKING = {"thinkingConfig": {"thinkingBudget": 5}}
INLINE = {"inlineData": {"mimeType": "image/png", "data": "A" * 900_000}}


@pytest.mark.parametrize(
    ("request_", "least_in", "tokens_out"),
    [
        ({}, 0, 131_072),
        ({"max_completion_tokens": 90_000, "n": 3}, 0, 270_000),
        ({"max_tokens": 10, "prompt": ["a", "b"], "best_of": 2}, 0, 40),
        ({"max_tokens": 10, "reasoning": {"max_tokens": 5_000}}, 0, 5_010),
        ({"max_tokens": 10, "model": "grok-ours"}, 0, 131_082),
        ({"generationConfig": {"maxOutputTokens": 10, "candidateCount": 2} | THINKING}, 0, 30),
        ({"max_tokens": 10, "messages": [{"content": [IMAGE, IMAGE]}]}, 100_000, 10),
        ({"max_tokens": 10, "contents": [{"parts": [INLINE]}]}, 50_000, 10),
        ({"max_tokens": 10, "contents": [{"parts": [{"fileData": {"fileUri": "files/a"}}]}]}, 1_048_576, 10),
        ({"max_tokens": 10, "search_parameters": {}}, 1_048_576, 10),
        ({"max_output_tokens": 10, "previous_response_id": "r"}, 1_048_576, 10),
        ({"max_output_tokens": 10, "tools": [{"type": "web_search"}]}, 1_048_576, 10),
        ({"max_output_tokens": 10, "tools": [{"type": "function", "parameters": {"type": "file"}}]}, 4_096, 10),
    ],
)  # fmt: skip
def test_a_reservation_is_the_most_that_its_request_allows(request_, least_in, tokens_out):
    estimator, request = CostEstimator(Prices(OURS)), {"model": "ours"} | request_
    limits = read_limits(request["model"], request, json.dumps(request).encode(), has_output=True)
    reservation = estimator.reservation(granted(), limits)
    assert (0 <= reservation.input_tokens - least_in < 500, reservation.output_tokens) == (True, tokens_out)
    assert reservation.usd >= Decimal(reservation.input_tokens + 10 * tokens_out) / 10**6


@pytest.mark.parametrize(
    ("model", "largest"), [("kimi-k3", 1_048_576), ("muse-ember-1.0", 524_288), ("gpt-4-32k", 32_768)]
)
def test_a_reservation_covers_a_model_with_an_unusually_large_output(model, largest):
    estimator = CostEstimator(Prices({}))
    assert estimator.reservation(granted(), read_limits(model, {}, b"{}", has_output=True)).output_tokens == largest


def chat(**usage):
    return {"usage": {"prompt_tokens": 1_000, "completion_tokens": 100} | usage}


def message(**usage):
    return {"usage": {"input_tokens": 1_000, "output_tokens": 100} | usage}


def step(kind, **named):
    return {"type": kind, "input_tokens": 1_000, "output_tokens": 100, **named}


REASONED = {"completion_tokens_details": {"reasoning_tokens": 50}}
LONG_WRITE = {"cache_creation_input_tokens": 1_000, "cache_creation": {"ephemeral_1h_input_tokens": 1_000}}
SEARCHED = {"output": [{"type": "web_search_call"}]}
GROUNDED = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}]}
GEMINI = {"usageMetadata": {"promptTokenCount": 1_000, "candidatesTokenCount": 40, "thoughtsTokenCount": 60}}
OPUS = ("anthropic", "default", "claude-opus-5")
PLAIN, ROUTED = ("openai", "chat", "ours"), ("openrouter", "chat", "openai/gpt-4o-mini")
CHARGES = {
    "reasoning within the output": (*PLAIN, chat(total_tokens=1_100, **REASONED), "0.002", None),
    "xAI's reasoning": (*PLAIN, chat(total_tokens=1_150, **REASONED), "0.0025", None),
    "Gemini's reasoning": (*PLAIN, chat(total_tokens=4_000), "0.031", None),
    "reasoning and no total": (*PLAIN, chat(completion_tokens_details={"reasoning_tokens": 900}), "0.011", None),
    "Gemini's own form": ("google", "gemini", "ours", GEMINI, "0.002", None),
    "fast": (*OPUS, message(speed="fast"), "0.015", None),
    "fast with no price": ("anthropic", "default", "claude-opus-4-6", message(speed="fast"), None, "0.0075"),
    "a region's premium": (*OPUS, message(inference_geo="us"), None, "0.0075"),
    "usual": (*OPUS, message(speed="standard", service_tier="standard", inference_geo="global"), "0.0075", None),
    "a compaction": (*OPUS, message(iterations=[step("compaction"), step("message")]), "0.015", None),
    "an advisor": (*OPUS, message(iterations=[step("message"), step("advisor_message", model="ours")]), "0.0095", None),
    "an unpriced advisor": (*OPUS, message(iterations=[step("advisor_message", model="x")]), None, "0.0075"),
    "an hour's cache": (*OPUS, message(**LONG_WRITE), "0.0175", None),
    "an hour's cache with no price": ("anthropic", "default", "ours", message(**LONG_WRITE), None, "0.003"),
    "Anthropic's search": (*OPUS, message(server_tool_use={"web_search_requests": 2}), "0.0275", None),
    "OpenAI's search": ("openai", "responses", "gpt-5.4", message() | SEARCHED, "0.014", None),
    "a search with no price": ("google", "gemini", "ours", GEMINI | GROUNDED, None, "0.002"),
    "code": ("openai", "responses", "ours", message() | {"output": [{"type": "code_interpreter_call"}]}, None, "0.002"),
    "priority": ("openai", "chat", "gpt-5.4", chat() | {"service_tier": "priority"}, "0.008", None),
    "flex with no price": (*PLAIN, chat() | {"service_tier": "flex"}, None, "0"),
    "audio with no price": (*PLAIN, chat(completion_tokens_details={"audio_tokens": 50}), None, "0.002"),
    "a count that is new": (*PLAIN, chat(num_sources_used=3), None, "0.002"),
    "times": (*PLAIN, chat(queue_time=0.2, num_sources_used=0), "0.002", None),
    "OpenRouter's bill": (*ROUTED, chat(cost=0.25), "0.25", None),
    "a bill for an unlisted model": ("openrouter", "chat", "new/model", chat(cost=0), "0", None),
    "own key": (*ROUTED, chat(cost=0.05, is_byok=True, cost_details={"upstream_inference_cost": 1}), "1.05", None),
    "another server's bill of nothing": (*PLAIN, chat(cost=0), "0.002", None),
    "xAI's bill": ("x-ai", "chat", "ours", chat(cost_in_usd_ticks=3 * 10**8), "0.03", None),
}  # fmt: skip


@pytest.mark.parametrize(("prices", "flavour", "model", "reply", "usd", "at_least"), CHARGES.values(), ids=CHARGES)
def test_all_that_is_billed_is_counted_or_the_cost_is_only_a_floor(prices, flavour, model, reply, usd, at_least):
    charge = Prices(OURS).charge(granted(prices), flavour, model, reply)
    assert (charge.usd, charge.at_least) == (usd and Decimal(usd), at_least and Decimal(at_least))
    assert usd or charge.assumed > charge.at_least


@given(st.integers(1, 2_000_000), st.integers(1, 200_000), st.sampled_from([0, 0, 1]))
@pytest.mark.parametrize("model", ["gpt-4o-mini", "gpt-5.4", "priced"])
def test_the_short_way_of_pricing_a_call_agrees_with_the_price_librarys(model, used, made, cached):
    table = Prices(CONFIG.prices)
    usage = {"prompt_tokens": used, "completion_tokens": made, "prompt_tokens_details": {"cached_tokens": cached}}
    counted = Usage(input_tokens=used, output_tokens=made, cache_read_tokens=cached)
    due = table.rate(granted(), model).price.calc_price(counted)["total_price"]
    assert table.charge(granted(), "chat", model, {"model": model, "usage": usage}).usd == due


def test_a_server_that_counts_no_tokens_has_not_said_that_a_call_was_free():
    reply = {"model": "priced", "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    assert Prices(CONFIG.prices).charge(Granted("OPENAI", "", "openai"), "chat", "priced", reply).usd is None
