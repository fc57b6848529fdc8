"""Each provider's own client through the gateway, and each provider's way of failing."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from itertools import count

import pytest

from evalledger_host.gateway import background, failures
from evalledger_host.gateway.streams import StreamAssembler
from evalledger_host.sandbox.failures import AttemptFailure
from tests.support.cli import eventually
from tests.support.gateway import HELLO, start_gateway  # noqa: F401
from tests.support.upstream import REAL_KEY, chat, events, gemini, reply_normally, responses

FAILED = ("runner_error", "upstream_failed")
USED = (1_000, 100)


def openai_for(gateway, **options):
    from openai import OpenAI

    return OpenAI(base_url=gateway.variables["OPENAI_URL"], api_key=gateway.variables["OPENAI"], **options)


def test_an_azure_deployment_is_priced_by_the_model_that_answers(start, upstream):
    from openai import AzureOpenAI

    def answer(call):
        reply = responses if "/responses" in call.path else chat
        call.send(reply(json.loads(call.body) | {"model": "gpt-4o-2024-11-20"}, "ok", USED))

    upstream.behave, given = answer, (gateway := start(max_usd="1")).variables
    client = AzureOpenAI(azure_endpoint=given["AZURE_URL"], api_key=given["AZURE"], api_version="2024-10-21")
    asked = {"model": "gpt-4o-mini", "messages": HELLO, "max_completion_tokens": 100}
    assert [
        client.chat.completions.create(**asked).choices[0].message.content,
        "".join(chunk.choices[0].delta.content for chunk in client.chat.completions.create(**asked, stream=True)),
        client.responses.create(model="production", input="hello").output_text,
    ] == ["ok"] * 3
    _, path, headers, _ = upstream.seen[0]
    assert (path, headers["api-key"]) == (
        "/openai/deployments/gpt-4o-mini/chat/completions?api-version=2024-10-21",
        REAL_KEY,
    )
    assert (gateway.close(), [(call.model, call.cost_usd) for call in gateway.calls]) == (
        None,
        [("gpt-4o", "0.0035")] * 3,
    )
    assert "evalledger-" not in repr(upstream.seen)


def test_a_stated_budget_refuses_a_deployment_once_its_model_is_seen_to_have_no_price(start, upstream):
    upstream.behave, gateway = lambda call: call.send(chat({"model": "ours"}, "ok", USED)), start(max_usd="5")
    assert [gateway.call("/openai/deployments/a/chat/completions", "AZURE")[0] for _ in range(2)] == [200, 403]
    assert gateway.close() == ("unsupported", "unpriced_call")


@pytest.mark.slow
def test_googles_client_works_and_its_thoughts_are_metered(start, upstream):
    from google import genai

    upstream.behave, given = lambda call: call.send(gemini(call.path, "ok", USED)), (gateway := start()).variables
    with genai.Client(api_key=given["GEMINI"], http_options={"base_url": given["GEMINI_URL"]}) as client:
        asked = {"model": "priced", "contents": "hello"}
        assert client.models.generate_content(**asked).text == "ok"
        assert "".join(chunk.text for chunk in client.models.generate_content_stream(**asked)) == "ok"
        assert client.models.embed_content(**asked).embeddings[0].values == [0.5]
        assert client.models.count_tokens(**asked).total_tokens == 1_000
    assert gateway.call(f"/v1beta/models/priced:countTokens?key={given['GEMINI']}&a=b", "GEMINI", "none")[0] == 200
    assert gateway.call("/v1beta/models/priced:countTokens?key=wrong", "GEMINI", "none")[0] == 401
    assert (gateway.close(), [call.cost_usd for call in gateway.calls]) == (None, ["1.2", "1.2", "1", "0", "0"])
    assert {headers["x-goog-api-key"] for _, _, headers, _ in upstream.seen} == {REAL_KEY}
    assert upstream.seen[-1][1] == "/v1beta/models/priced:countTokens?a=b"


def test_geminis_stream_is_put_together_for_the_evidence():
    assembler = StreamAssembler("gemini")
    assembler.feed("".join(gemini("/priced:streamGenerateContent", "ok", USED)).encode())
    assert json.loads(assembler.whole()) == gemini("/priced:generateContent", "ok", USED)


def test_gemini_refuses_a_key_with_a_400(start, upstream):
    upstream.behave, gateway = (
        lambda call: call.send({"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, 400),
        start(),
    )
    gateway.call("/v1beta/models/priced:generateContent", "GEMINI")
    assert gateway.close() == ("runner_error", "secret_refused")


def test_a_compaction_is_metered(start, upstream):
    reply = {"id": "c", "object": "response.compaction", "usage": {"input_tokens": 1_000, "output_tokens": 100}}
    upstream.behave, gateway = lambda call: call.send(reply), start()
    assert openai_for(gateway).responses.compact(model="priced", input="hello").id == "c"
    assert (gateway.close(), gateway.cost) == (None, Decimal("1.2"))


class Jobs:
    """Serves background responses, which all have the status that a test sets."""

    def __init__(self, upstream):
        self.status, self._numbers = "in_progress", count()
        upstream.behave = self

    def __call__(self, call):
        whole = responses({"model": "priced"}, "ok", USED)
        if call.path == "/v1/responses":
            queued = whole | {"id": f"r{next(self._numbers)}", "status": "queued", "usage": None}
            if json.loads(call.body).get("stream"):
                return call.send(events({"type": "response.created", "response": queued}))
            return call.send(queued)
        status = "cancelled" if call.path.endswith("/cancel") else self.status
        usage = whole["usage"] if status in ("completed", "failed") else None
        return call.send(whole | {"id": call.path.split("/")[3], "status": status, "usage": usage})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("status", "ending"), [("completed", None), ("failed", FAILED)])
def test_a_background_response_is_metered_once_however_often_it_is_polled(start, upstream, stream, status, ending):
    jobs, client = Jobs(upstream), openai_for(gateway := start(max_calls=1))
    list(client.responses.create(model="priced", input="hello", background=True, stream=stream))
    assert (client.responses.retrieve("r0").status, len(gateway.shared.meter.finished)) == ("in_progress", 0)
    jobs.status = status
    assert [client.responses.retrieve("r0").status for _ in range(2)] == [status] * 2
    assert (gateway.close(), [call.cost_usd for call in gateway.calls]) == (ending, ["1.2"])


def test_a_background_response_keeps_its_reservation_until_it_ends_though_the_suite_does_not_poll(
    start, upstream, monkeypatch
):
    monkeypatch.setattr(background, "POLL_SECONDS", 0.01)
    jobs, gateway = Jobs(upstream), start()
    gateway.call("/responses", background=True)
    with closing(gateway.open("/responses", background=True)) as second:
        eventually(lambda: len(upstream.seen) > 10)
        assert [seen[0] for seen in upstream.seen].count("POST") == 1
        jobs.status = "completed"
        assert second.getresponse().status == 200
    assert (gateway.close(), gateway.cost) == (("timed_out", "upstream_stalled"), Decimal("2.4"))


def test_a_background_response_that_is_left_running_is_cancelled_and_has_no_known_cost(start, upstream):
    Jobs(upstream)
    (gateway := start()).call("/responses", background=True)
    assert (gateway.close(), [call.cost_usd for call in gateway.calls]) == (("timed_out", "upstream_stalled"), [None])
    assert upstream.seen[-1][:2] == ("POST", "/v1/responses/r0/cancel")


def test_a_handle_reaches_only_the_responses_that_it_made(start, upstream):
    gateway = start()
    gateway.call("/responses")
    gateway.variables = gateway.enter(gateway.zone)
    assert (gateway.call("/responses/r", method="GET")[0], len(upstream.seen)) == (403, 1)
    assert gateway.close() == ("unsupported", "undeclared_call")


BROKEN_OFF = {"choices": [{"finish_reason": "error", "delta": {"content": ""}}]}
GEMINI_STREAM = ("/v1beta/models/priced:streamGenerateContent", "GEMINI")
NO_ANSWERS = {
    "a flat error event": (("/responses",), ['data: {"type":"error","code":"server_error","message":"x"}\n\n']),
    "a named error event": ((), ['event: error\ndata: {"message": "x"}\n\n', "data: [DONE]\n\n"]),
    "a failed response": (("/responses",), {"status": "failed", "error": None}),
    "a failed response's event": (("/responses",), events({"type": "response.failed", "response": {}})),
    "a choice's error": ((), {"choices": [{"error": {"code": 502}, "message": {"content": "par"}}]}),
    "a finish by error": ((), BROKEN_OFF),
    "a streamed finish by error": ((), [*events(BROKEN_OFF), "data: [DONE]\n\n"]),
    "DeepSeek's lack of room": ((), {"choices": [{"finish_reason": "insufficient_system_resource"}]}),
    "an error in Gemini's array": (GEMINI_STREAM, '[{"candidates": []}, {"error": {"code": 503}}]'),
    "a proxy's page": ((), "<!DOCTYPE html><title>Down for maintenance</title>"),
    "an empty body": ((), ""),
    "a stream with no event": ((), ["data: [DONE]\n\n"]),
    "an error in a stream of another type": ((), events(BROKEN_OFF)[0]),
    "a stream that just stops": (GEMINI_STREAM, gemini(GEMINI_STREAM[0], "ok", USED)[:1]),
}


@pytest.mark.parametrize(("place", "reply"), NO_ANSWERS.values(), ids=NO_ANSWERS)
def test_an_error_under_a_200_is_a_failure(start, upstream, place, reply):
    upstream.behave, gateway = lambda call: call.send(reply), start()
    assert (gateway.call(*place)[0], gateway.close()) == (200, FAILED)
    assert [(call.outcome, call.cost_usd) for call in gateway.calls] == [("failed", None)]


def test_a_trial_that_was_under_way_does_not_clear_anothers_failure(start, upstream):
    has_failed, gateway = threading.Event(), start()
    upstream.behave = lambda call: (
        (has_failed.wait(), reply_normally(call)) if "Slow" in call.headers else call.send({}, 500)
    )
    with closing(gateway.open(max_tokens=9, headers={"Slow": "yes"})) as slow:
        eventually(lambda: upstream.seen)
        assert gateway.call(max_tokens=9)[0] == 500
        has_failed.set()
        assert slow.getresponse().status == 200
    assert gateway.close() == FAILED


def test_a_later_trial_does_not_clear_a_failure_that_a_client_gave_up_on(start, upstream):
    from openai import InternalServerError

    client = openai_for(gateway := start())
    upstream.behave = lambda call: call.send({}, 500, **{"retry-after-ms": "1"})
    with pytest.raises(InternalServerError):
        client.chat.completions.create(model="priced", messages=HELLO)
    upstream.behave = reply_normally
    client.chat.completions.create(model="priced", messages=HELLO)
    assert gateway.close() == FAILED


def test_a_trial_does_not_clear_a_failure_in_another_trace(start, upstream):
    statuses, gateway = iter([500, 200]), start()
    upstream.behave = lambda call: call.send(call.model_reply(), next(statuses))
    for trace in "ab":
        gateway.call(headers={"traceparent": f"00-{trace * 32}-{'1' * 16}-01"})
    assert gateway.close() == FAILED


@pytest.mark.parametrize("at_once", [1, 8])
@pytest.mark.parametrize("status", [500, 529])
def test_eight_trials_that_each_fail_once_all_recover(start, upstream, status, at_once):
    together, gateway = threading.Barrier(at_once, timeout=60), start()
    upstream.behave = lambda call: (together.wait(), call.send({}, status))
    with ThreadPoolExecutor(at_once) as pool:
        assert set(pool.map(lambda _: gateway.call(max_tokens=9)[0], range(8))) == {status}
    upstream.behave = reply_normally
    assert ([gateway.call(max_tokens=9)[0] for _ in range(8)], gateway.close()) == ([200] * 8, None)


def test_a_trial_that_keeps_failing_ends_the_attempt_once_its_time_is_up(monkeypatch):
    tracker, failure = failures.FailureTracker(), AttemptFailure(*FAILED, "answered 529")
    for now in (0, 1, 2, 4, 8, 16, 299, 300):
        assert tracker.fatal_failure is None
        monkeypatch.setattr(failures, "monotonic", lambda now=now: now)
        tracker.fail(tracker.begin("request"), failure, grace_seconds=300)
    assert tracker.fatal_failure == failure


@pytest.mark.parametrize(("status", "headers"), [(402, {}), (403, {}), (404, {}), (500, {"x-should-retry": "false"})])
def test_a_later_trial_does_not_clear_a_failure_that_no_client_retries(start, upstream, status, headers):
    upstream.behave, gateway = lambda call: call.send({}, status, **headers), start()
    gateway.call()
    upstream.behave = reply_normally
    assert (gateway.call()[0], gateway.close()) == (200, FAILED)
