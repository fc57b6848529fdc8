"""The gateway keeps an attempt within its budget, whatever its calls cost or report."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import start_gateway  # noqa: F401
from tests.support.upstream import chat, events, reply_normally

EXHAUSTED = ("resource_exhausted", "budget_exhausted")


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
    upstream.behave = lambda call: (together.wait(), reply_normally(call))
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


def stream_without_usage(call, text="ok"):
    call.send(chat(json.loads(call.body) | {"stream_options": {}}, text, (1, 1)))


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
    upstream.behave = reply_normally
    assert (gateway.call(model="our-own")[0], gateway.close()) == (200, None)


def test_a_tool_with_no_limit_passes_the_budget_by_one_call_at_most(start, upstream):
    """Each makes 400 searches, which cost $4."""
    reply = {"usage": {"input_tokens": 1_000, "output_tokens": 100}, "output": [{"type": "web_search_call"}] * 400}
    upstream.behave, gateway = lambda call: (time.sleep(0.1), call.send(reply)), start()
    asked = {"model": "gpt-4.1-mini", "tools": [{"type": "web_search"}]}
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: gateway.call("/responses", **asked), range(12)))
    assert (gateway.close(), len(upstream.seen)) == (EXHAUSTED, 3)


def test_a_dear_route_at_openrouter_passes_the_budget_by_one_call_at_most(start, upstream):
    """Each is billed at about forty times the list price."""
    reply = {"usage": {"prompt_tokens": 1_000, "completion_tokens": 16_000, "cost": 0.4}}
    upstream.behave, gateway = lambda call: (time.sleep(0.1), call.send(reply)), start(max_usd="1")
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: gateway.call(name="ROUTER", model="openai/gpt-4o-mini"), range(12)))
    assert (gateway.close(), len(upstream.seen)) == (EXHAUSTED, 3)


def test_a_stream_under_another_content_type_is_metered(start, upstream):
    upstream.behave, gateway = lambda call: call.send("".join(call.model_reply())), start()
    assert (gateway.call(stream=True)[0], gateway.close(), gateway.calls[0].output_tokens) == (200, None, 7)
