"""The gateway by itself, between the providers' own clients and a loopback upstream."""

import gzip
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from decimal import Decimal
from http.client import IncompleteRead
from urllib.parse import urlsplit

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalledger_host.gateway import listener, replies
from evalledger_host.grants.grant import Zone
from tests.support.cli import eventually
from tests.support.gateway import CONFIG, HELLO, start_gateway  # noqa: F401
from tests.support.tls import write_certificate
from tests.support.upstream import REAL_KEY, Upstream, events, reply_normally


def owed(upstream):
    return (upstream.tokens["input"] + 2 * upstream.tokens["output"]) / Decimal(1_000)


def test_the_providers_own_clients_work_and_each_call_is_metered_as_the_server_counts_it(start, upstream):
    from anthropic import Anthropic
    from openai import OpenAI

    given = (gateway := start()).variables
    openai = OpenAI(base_url=given["OPENAI_URL"], api_key=given["OPENAI"])
    anthropic = Anthropic(base_url=given["ANTHROPIC_URL"], api_key=given["ANTHROPIC"])
    chat, message = {"model": "priced", "messages": HELLO}, {"model": "priced", "messages": HELLO, "max_tokens": 9}
    with anthropic.messages.stream(**message) as stream:
        streamed = "".join(stream.text_stream)
    assert [
        openai.chat.completions.create(**chat).choices[0].message.content,
        # It would raise on a last chunk with no choices, which it did not ask for.
        "".join(chunk.choices[0].delta.content for chunk in openai.chat.completions.create(**chat, stream=True)),
        openai.responses.create(model="priced", input="hello").output_text,
        next(iter(list(openai.responses.create(model="priced", input="hello", stream=True)))).delta,
        anthropic.messages.create(**message).content[0].text,
        streamed,
    ] == ["ok"] * 6
    *_, last = openai.chat.completions.create(**chat, stream=True, stream_options={"include_usage": True})
    assert (last.usage.completion_tokens, gateway.close(), len(gateway.calls)) == (7, None, 7)
    assert (gateway.cost, sum(call.output_tokens for call in gateway.calls)) == (owed(upstream), 49)
    assert "evalledger-" not in repr(upstream.seen)
    assert REAL_KEY not in repr(given)


def test_a_stream_is_passed_on_before_the_upstream_has_finished_it(start, upstream):
    arrived = threading.Event()
    upstream.behave = lambda call: call.send([(reply := call.model_reply())[0], arrived.wait, *reply[1:]])
    with closing(start().open(stream=True)) as connection:
        response = connection.getresponse()
        assert b'"content": "o"' in response.readline()
        arrived.set()
        assert response.read().endswith(b"[DONE]\n\n")


def test_hanging_up_before_the_usage_does_not_make_a_call_free(start, upstream):
    gone, gateway = threading.Event(), start()
    upstream.behave = lambda call: call.send([(reply := call.model_reply())[0], gone.wait, *reply[1:]])
    with closing(gateway.open(stream=True)) as connection:
        connection.getresponse().close()
    gone.set()
    eventually(lambda: gateway.shared.meter.finished)
    assert (gateway.close(), gateway.cost) == (None, owed(upstream))


USAGE = {"prompt_tokens": 1_000, "completion_tokens": 100}


@pytest.mark.parametrize(
    ("model", "reply", "entry", "usd"),
    [
        ("gpt-4o-mini", {"model": "gpt-4o-mini-2024-07-18", "usage": USAGE}, "gpt-4o-mini", "0.00021"),
        ("priced", {"usage": USAGE | {"prompt_tokens_details": {"cached_tokens": 500}}}, "priced", "0.75"),
        ("a model of our own", {"usage": USAGE}, None, None),
        ("priced", {"choices": []}, None, None),
        ("priced", {"usage": USAGE | {"completion_tokens": -100}}, None, None),
        ("priced", {"usage": USAGE | {"completion_tokens": "many"}}, None, None),
        ("priced", {"usage": USAGE | {"prompt_tokens": 10**30}}, "priced", None),
        ("priced", "not JSON", None, None),
    ],
)
def test_a_call_is_priced_from_the_table_or_its_cost_is_unknown(start, upstream, model, reply, entry, usd):
    upstream.behave, gateway = lambda call: call.send(reply), start()
    assert (gateway.call(model=model)[0], gateway.close()) == (200, None)
    assert [(call.model, call.cost_usd) for call in gateway.calls] == [(entry, usd)]


def test_a_plain_api_gets_its_own_header_and_is_charged_its_fee(start, upstream):
    gateway, trace = start(), "0af7651916cd43dd8448eb211c80319c"
    sent = {"traceparent": f"00-{trace}-b7ad6b7169203331-01", "Host": "elsewhere", "X-Token": "mine"}
    assert gateway.call("/search?q=a%20b", "PAID", method="GET", headers=sent)[:2] == (200, '{"output": "ok"}')
    ((method, path, headers, _),) = upstream.seen
    assert (method, path, headers["X-Token"]) == ("GET", "/api/search?q=a%20b", REAL_KEY)
    assert (headers["Host"], "Authorization" in headers) == (upstream.destination, False)
    assert (gateway.close(), gateway.cost, gateway.calls[0].trace) == (None, Decimal("0.25"), trace)


def test_a_handle_is_good_for_one_upstream_one_zone_and_one_attempt(start, upstream):
    first, later = start(), start()
    subjects = first.enter(Zone("subject", first.zone.upstreams, [], []))
    for handle in (first.variables["PAID"], subjects["OPENAI"], later.variables["OPENAI"], REAL_KEY, "\xe9"):
        assert first.call(handle=handle)[0] == 401
    assert (len(upstream.seen), first.call()[0], first.close()) == (0, 200, None)
    with pytest.raises(ConnectionRefusedError):
        first.call()
    assert later.call(handle=first.variables["OPENAI"])[0] == 401


@pytest.mark.parametrize(
    ("name", "method", "path"),
    [
        ("OPENAI", "POST", "/fine_tuning/jobs"),
        ("OPENAI", "POST", "/organization/admin_api_keys"),
        ("OPENAI", "DELETE", "/models/x"),
        ("OPENAI", "GET", "/models/../files"),
        ("ANTHROPIC", "POST", "/v1/messages/batches"),
        ("PAID", "GET", "/../admin"),
        ("PAID", "GET", "/%2e%2e/admin"),
        ("PAID", "GET", "/%252e%252e/admin"),
        ("PAID", "TRACE", "/"),
    ],
)
def test_a_route_that_is_not_allowed_is_refused_and_ends_the_attempt(start, upstream, name, method, path):
    gateway = start()
    assert (gateway.call(path, name, method=method)[0], gateway.call()[0], upstream.seen) == (403, 403, [])
    assert gateway.close() == ("unsupported", "undeclared_call")


def send_compressed(call):
    body = gzip.compress(REAL_KEY.encode())
    call.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


@pytest.mark.parametrize(
    "echo",
    [
        lambda call: call.send({"error": f"Incorrect key {REAL_KEY}"}, 400, Seen=REAL_KEY),
        lambda call: call.send(list(f"data: {REAL_KEY}")),
        send_compressed,
    ],
)
def test_a_key_that_the_upstream_quotes_does_not_come_back(start, upstream, echo):
    upstream.behave = echo
    _, body, headers = start().call(stream=True)
    assert (REAL_KEY in body + headers, "*" * len(REAL_KEY) in body) == (False, True)


@given(st.lists(st.sampled_from([b"abab", b"ababc", b"a", b"-key", b"ababc-key", b"\n"])), st.integers(1, 12))
def test_masking_is_the_same_however_a_reply_is_cut(parts, size):
    whole, mask = b"".join(parts), replies.SecretMask("ababc-key")
    passed = [mask.feed(whole[at : at + size], False) for at in range(0, len(whole), size)]
    assert b"".join([*passed, mask.feed(b"", True)]) == whole.replace(b"ababc-key", b"*" * 9)


def test_a_redirect_is_not_followed_nor_passed_on(start, upstream):
    with Upstream() as other:
        upstream.behave, gateway = lambda call: call.send({}, 307, Location=f"{other.url}/v1/responses"), start()
        status, _, headers = gateway.call()
        assert (status, other.url in headers, other.seen) == (403, False, [])
    assert gateway.close() == ("runner_error", "upstream_redirected")


FAILURES = {
    "an error": (lambda call: call.send({}, 500), "upstream_failed", "answered 500", None),
    "a rate limit": (lambda call: call.send({}, 429), "upstream_failed", "answered 429", "0"),
    "a refused key": (lambda call: call.send({}, 401), "secret_refused", "refused the host's key", "0"),
    "silence": (lambda call: call.hang_up(), "upstream_failed", "broke off", None),
    "an unknown model": (lambda call: call.send({}, 404), "upstream_failed", "answered 404", "0"),
    "an error called a success": (lambda call: call.send({"error": "busy"}), "upstream_failed", "in its reply", None),
    "an error in a stream": (
        lambda call: call.send(events({"type": "error", "error": {"type": "overloaded_error"}})),
        "upstream_failed", "error in its stream", None,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("behave", "cause", "words", "usd"), FAILURES.values(), ids=FAILURES)
def test_a_failure_with_no_successful_retry_fails_the_attempt(start, upstream, behave, cause, words, usd):
    upstream.behave, gateway = behave, start()
    gateway.call()
    upstream.behave = reply_normally
    gateway.call(messages=["another question"])
    assert (gateway.close(), words in gateway.failure.explanation) == (("runner_error", cause), True)
    assert (gateway.calls[0].outcome, gateway.calls[0].cost_usd) == ("failed", usd)


def test_a_retry_that_succeeds_clears_the_failure(start, upstream):
    statuses, gateway = iter([503, *[429] * 9, 200]), start(max_usd="100")
    upstream.behave = lambda call: call.send({}, next(statuses))
    assert ([gateway.call(max_tokens=4_096)[0] for _ in range(11)][-1], gateway.close()) == (200, None)


def test_a_bad_request_is_not_the_upstreams_failure(start, upstream):
    upstream.behave, gateway = lambda call: call.send({}, 400), start()
    assert (gateway.call()[0], gateway.close()) == (400, None)


def test_an_upstream_that_is_down_ends_an_attempt_that_would_retry_for_ever(start, upstream):
    upstream.__exit__()
    gateway = start()
    assert [gateway.call()[0] for _ in range(7)] == [502] * 6 + [403]
    assert (gateway.close(), gateway.cost) == (("runner_error", "upstream_failed"), 0)


def test_a_reply_that_breaks_off_does_not_look_whole(start, upstream):
    upstream.behave, gateway = lambda call: call.send([call.model_reply()[0], call.hang_up]), start()
    with pytest.raises((IncompleteRead, ConnectionError)):
        gateway.call(stream=True)
    assert (gateway.close(), gateway.calls[0].cost_usd) == (("runner_error", "upstream_failed"), None)


def test_an_upstream_that_stalls_ends_the_attempt(start, upstream):
    upstream.behave, gateway = upstream.stall, start(seconds=0.2)
    assert (gateway.call()[0], gateway.close()) == (403, ("timed_out", "upstream_stalled"))
    assert (gateway.calls[0].outcome, gateway.calls[0].cost_usd) == ("stalled", None)


def test_a_caller_that_gave_up_waiting_is_a_stall_too(start, upstream):
    upstream.behave, gateway = lambda call: (upstream.stall(call), reply_normally(call)), start()
    with closing(gateway.open()):
        eventually(lambda: upstream.seen)
    eventually(lambda: not any(one.transport for door in gateway.shared.listeners for one in door._http.connections))
    upstream.released.set()
    eventually(lambda: gateway.shared.meter.finished)
    assert (gateway.close(), gateway.cost) == (("timed_out", "upstream_stalled"), owed(upstream))


@pytest.mark.parametrize(
    ("budget", "served"), [({"max_usd": "0.2"}, 7), ({"max_calls": 5}, 5), ({"max_tokens": 100}, 5)]
)
def test_however_many_call_at_once_the_budget_is_passed_by_one_call_at_most(start, upstream, budget, served):
    """Each costs $0.031, for 17 tokens in and 7 out."""
    gateway = start(**budget)
    with ThreadPoolExecutor(40) as pool:
        statuses = list(pool.map(lambda _: gateway.call()[0], range(80)))
    assert (statuses.count(200), len(upstream.seen)) == (served, served)
    assert (gateway.close(), gateway.cost) == (("resource_exhausted", "budget_exhausted"), owed(upstream))


def test_a_budget_that_is_met_exactly_is_not_exhausted(start):
    gateway = start(max_usd="0.5", max_calls=2)
    assert ([gateway.call("/", "PAID")[0] for _ in range(2)], gateway.close()) == ([200, 200], None)


def test_without_a_stated_budget_there_is_one_of_ten_dollars_which_calls_without_usage_draw_on(start, upstream):
    upstream.behave, gateway = lambda call: call.send({}), start()
    assert [gateway.call(max_tokens=4_096)[0] for _ in range(3)] == [200, 200, 403]
    assert (gateway.close()[1], "maxUsd: 10" in gateway.failure.explanation) == ("budget_exhausted", True)


def test_a_stated_budget_refuses_a_model_with_no_price_before_it_is_called(start, upstream):
    gateway = start(max_usd="5")
    assert (gateway.call(model="ours")[0], upstream.seen) == (403, [])
    assert gateway.close() == ("unsupported", "unpriced_call")


def test_a_request_over_the_size_limit_ends_the_attempt(start, upstream, monkeypatch):
    monkeypatch.setattr(listener, "MAX_REQUEST_BYTES", 100)
    gateway = start()
    assert [gateway.call("/", "PAID", body="x" * size)[0] for size in (100, 101)] == [200, 403]
    assert gateway.close() == ("resource_exhausted", "request_too_large")


def test_a_reply_over_the_size_limit_ends_the_attempt(start, monkeypatch):
    monkeypatch.setattr(replies, "MAX_READ_BYTES", 100)
    gateway = start()
    with suppress(IncompleteRead, ConnectionError):
        gateway.call()
    assert gateway.close() == ("resource_exhausted", "reply_too_large")


def test_too_many_connections_end_the_attempt(start, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    gateway = start()
    with ExitStack() as held:
        for _ in range(4):
            assert gateway.shared.failures.fatal_failure is None
            held.enter_context(closing(gateway.open("/", "PAID"))).getresponse().read()
    assert gateway.close() == ("resource_exhausted", "connection_limit")


@pytest.mark.parametrize(("port", "reply"), [("OPENAI_URL", b""), ("HTTP_PROXY", b"HTTP/1.1 408")])
def test_a_connection_that_does_not_finish_its_headers_is_closed(start, monkeypatch, port, reply):
    monkeypatch.setattr(listener, "WAIT_SECONDS", 0.2)
    monkeypatch.setattr("evalledger_host.gateway.tunnels.HEAD_SECONDS", 0.2)
    gateway = start()
    with socket.create_connection(("127.0.0.1", urlsplit(gateway.variables[port]).port), 20) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\n")
        assert connection.recv(12) == reply
    assert gateway.close() is None


def test_a_request_whose_body_stalls_ends_the_attempt(start, monkeypatch):
    monkeypatch.setattr(listener, "WAIT_SECONDS", 0.2)
    gateway = start()
    assert gateway.call(body="{", headers={"Content-Length": "9"})[0] >= 400
    assert gateway.close() == ("timed_out", "request_stalled")


def test_https_and_http_reach_a_declared_host_through_the_proxy_and_no_other(start, upstream):
    write_certificate()
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain("cert.pem", "key.pem")
    with Upstream(tls=serving) as secure, Upstream() as blocked, Upstream() as other:
        gateway = start(network=[secure.destination, upstream.destination], blocked=[blocked.destination])
        trusted = ssl.create_default_context(cafile="cert.pem")
        with httpx2.Client(proxy=gateway.variables["HTTPS_PROXY"], verify=trusted) as client:
            assert [client.get(f"{one.url}/a?b=c").json()["output"] for one in (secure, upstream)] == ["ok", "ok"]
            assert (client.get(blocked.url).status_code, gateway.shared.failures.fatal_failure) == (403, None)
            with pytest.raises(httpx2.ProxyError):
                client.get(f"https://{other.destination}")
        assert (upstream.seen[0][1], blocked.seen, other.seen) == ("/a?b=c", [], [])
    assert gateway.close() == ("unsupported", "undeclared_network")
    assert [(call.outcome, call.cost_usd) for call in gateway.calls] == [("tunnelled", None)] * 2


@pytest.mark.parametrize("port", ["OPENAI_URL", "HTTP_PROXY"])
def test_garbage_gets_an_error_and_the_gateway_goes_on(start, port):
    gateway = start()
    for garbage in (b"\x16\x03\x01\r\n\r\n", b"CONNECT [ HTTP/1.1\r\n\r\n", b"GET http://a:b/ HTTP/1.1\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", urlsplit(gateway.variables[port]).port), 60) as connection:
            connection.sendall(garbage)
            assert connection.recv(100).split()[1] in (b"400", b"401")
    assert (gateway.call()[0], gateway.close()) == (200, None)
