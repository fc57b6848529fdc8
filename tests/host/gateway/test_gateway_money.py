"""What the gateway holds for a call, and what it charges."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from evalledger_host.grants.upstreams import Upstream as Granted
from evalledger_host.pricing.estimates import Holds
from evalledger_host.pricing.prices import Prices
from evalledger_schemas.config import Price
from tests.support.gateway import start_gateway  # noqa: F401
from tests.support.upstream import chat as whole_chat
from tests.support.upstream import events, honestly

# A dollar for a million tokens in, and ten for a million out.
OURS = {"ours": Price(input="1", output="10"), "grok-ours": Price(input="1", output="10")}
EXHAUSTED = ("resource_exhausted", "budget_exhausted")


def granted(prices="openai"):
    return Granted("KEY", "", "openai", prices=prices)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", ["max_usd", "max_tokens", "max_calls"])
def test_seeded_calls_of_every_size_pass_a_budget_by_one_call_at_most(start, upstream, seed, limit):
    """GPT-4o costs $2.50 and $10 a million. Some calls never report what they were billed."""
    chance, requests, billed = random.Random(seed), [], []
    for _ in range(80):
        stated, choices = chance.choice([None, 200, 8_000, 16_000]), chance.choice([1, 1, 4])
        has_a_file = chance.random() < 0.2
        script = {
            "used": [chance.randint(60_000, 120_000) if has_a_file else 20, (stated or 16_384) * choices],
            "pause": chance.random() / 20,
            "is_silent": chance.random() < 0.1,
        }
        messages = [{"content": [{"type": "file", "file": {"file_id": "f"}}] if has_a_file else "hello"}]
        requests.append({"model": "gpt-4o", "max_tokens": stated, "n": choices, "messages": messages, "user": script})

    def bill(call):
        script = json.loads(call.body)["user"]
        tokens_in, tokens_out = script["used"]
        usd = (tokens_in * 2.5 + tokens_out * 10) / 1e6
        billed.append({"max_usd": usd, "max_tokens": tokens_in + tokens_out, "max_calls": 1}[limit])
        time.sleep(script["pause"])
        call.send(
            {} if script["is_silent"] else {"usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}}
        )

    budget = {"max_usd": "2", "max_tokens": 300_000, "max_calls": 9}[limit]
    upstream.behave, gateway = bill, start(**{limit: budget})
    with ThreadPoolExecutor(40) as pool:
        statuses = list(pool.map(lambda request: gateway.call(**request)[0], requests))
    assert (gateway.close(), statuses.count(200)) == (EXHAUSTED, len(billed))
    assert 0 < sum(billed) - max(billed) < float(budget)


@pytest.mark.parametrize("model", ["gpt-4o-mini", "gpt-4o"])
def test_a_cheap_suite_that_states_no_limit_keeps_its_concurrency(start, upstream, model):
    together, gateway = threading.Barrier(24, timeout=60), start()
    upstream.behave = lambda call: (together.wait(), honestly(call))
    with ThreadPoolExecutor(24) as pool:
        statuses = set(pool.map(lambda _: gateway.call(model=model)[0], range(24)))
    assert (statuses, gateway.close()) == ({200}, None)


def test_calls_whose_worst_case_does_not_fit_wait_and_then_succeed(start):
    gateway = start(max_usd="1")
    with ThreadPoolExecutor(20) as pool:
        statuses = set(pool.map(lambda _: gateway.call(max_tokens=64_000)[0], range(20)))
    assert (statuses, gateway.close()) == ({200}, None)


def test_images_with_no_fee_draw_on_the_default_budget(start, upstream):
    upstream.behave, gateway = lambda call: call.send({"data": []}), start()
    assert [gateway.call("/images/generations", n=10)[0] for _ in range(5)] == [200] * 4 + [403]
    assert (gateway.close(), {call.cost_usd for call in gateway.calls}) == (EXHAUSTED, {None})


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
def test_a_hold_is_the_most_that_its_request_allows(request_, least_in, tokens_out):
    holds, request = Holds(Prices(OURS)), {"model": "ours"} | request_
    demand = holds.demand(request["model"], request, json.dumps(request).encode(), has_output=True)
    hold = holds.hold(granted(), demand)
    assert (0 <= hold.input_tokens - least_in < 500, hold.output_tokens) == (True, tokens_out)
    assert hold.usd >= Decimal(hold.input_tokens + 10 * tokens_out) / 10**6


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


def stream_without_usage(call, text="ok"):
    call.send(whole_chat(json.loads(call.body) | {"stream_options": {}}, text, (1, 1)))


@pytest.mark.parametrize("model", ["our-own", "gpt-5.4"])
def test_whole_streams_with_no_usage_are_counted_by_their_length(start, upstream, model):
    upstream.behave, gateway = stream_without_usage, start()
    assert {gateway.call(model=model, stream=True)[0] for _ in range(40)} == {200}
    assert (gateway.close(), {call.cost_usd for call in gateway.calls}) == (None, {None})


def test_streams_with_no_usage_pass_a_budget_by_one_call_at_most(start, upstream):
    """Each could be 10,000 tokens, which cost $0.10."""
    upstream.behave, gateway = lambda call: stream_without_usage(call, "x" * 10_000), start(max_usd="1")
    with ThreadPoolExecutor(30) as pool:
        list(pool.map(lambda _: gateway.call(model="gpt-4o", stream=True), range(30)))
    assert gateway.close() == EXHAUSTED
    assert 5 <= len(upstream.seen) <= 10


@pytest.mark.parametrize(
    "fail",
    [
        lambda call: call.send({}, 502),
        lambda call: call.hang_up(),
        lambda call: call.send({"error": {"code": 503}}),
        lambda call: call.send(events({"error": {"code": 503}})),
    ],
)
def test_one_failure_of_an_unpriced_model_leaves_room_for_its_retry(start, upstream, fail):
    upstream.behave, gateway = fail, start()
    gateway.call(model="our-own")
    upstream.behave = honestly
    assert (gateway.call(model="our-own")[0], gateway.close()) == (200, None)


def test_a_tool_with_no_limit_passes_the_budget_by_one_call_at_most(start, upstream):
    """Each makes 400 searches, which cost $4."""
    reply = message() | {"output": [{"type": "web_search_call"}] * 400}
    upstream.behave, gateway = lambda call: (time.sleep(0.1), call.send(reply)), start()
    asked = {"model": "gpt-4.1-mini", "tools": [{"type": "web_search"}]}
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: gateway.call("/responses", **asked), range(12)))
    assert (gateway.close(), len(upstream.seen)) == (EXHAUSTED, 3)


def test_a_dear_route_at_openrouter_passes_the_budget_by_one_call_at_most(start, upstream):
    """Each is billed at about forty times the list price."""
    reply = chat(completion_tokens=16_000, cost=0.4)
    upstream.behave, gateway = lambda call: (time.sleep(0.1), call.send(reply)), start(max_usd="1")
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: gateway.call(name="ROUTER", model="openai/gpt-4o-mini"), range(12)))
    assert (gateway.close(), len(upstream.seen)) == (EXHAUSTED, 3)


@pytest.mark.parametrize(
    ("model", "largest"), [("kimi-k3", 1_048_576), ("muse-ember-1.0", 524_288), ("gpt-4-32k", 32_768)]
)
def test_a_model_that_can_write_more_than_most_is_held_for_it(model, largest):
    holds = Holds(Prices({}))
    assert holds.hold(granted(), holds.demand(model, {}, b"{}", has_output=True)).output_tokens == largest


def test_a_stream_under_another_content_type_is_metered(start, upstream):
    upstream.behave, gateway = lambda call: call.send("".join(call.model_reply())), start()
    assert (gateway.call(stream=True)[0], gateway.close(), gateway.calls[0].output_tokens) == (200, None, 7)
