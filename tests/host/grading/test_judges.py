"""The APIs that a judge's model may speak, held to the providers' own client libraries."""

import json

import aiohttp
import anthropic
import openai
import pytest

from tests.support.grading_driver import judge, plan, reply_as_judge
from tests.support.upstream import chat, messages

pytestmark = pytest.mark.slow

VERDICT = '{"reasoning": "it holds", "value": true}'


def sent(seen):
    """A request's target, the headers that its API defines, and its body."""
    _, target, headers, body = seen
    wanted = ("authorization", "x-api-key", "api-key", "anthropic-version", "content-type")
    return target, {name.lower(): value for name, value in headers.items() if name.lower() in wanted}, json.loads(body)


def grade(grading_driver, model, *answers, **changes):
    grading_driver.configure(models={"priced": model}, **changes)
    grading_driver.save(judge())
    grading_driver.answers(*answers)
    return grading_driver.grade(plan("judge"))


def as_anthropic(call):
    request = json.loads(call.body)
    answer = request["messages"][0]["content"]
    reply = messages(request, VERDICT, (100, 10)) | {"stop_reason": "end_turn" if answer == "yes" else answer}
    reply["content"].insert(0, {"type": "thinking", "thinking": "Let me see.", "signature": "s"})
    call.send(anthropic.types.Message.model_validate(reply).to_dict())


@pytest.mark.parametrize("path", ["", "/v1"])
def test_anthropic_is_asked_as_its_own_client_asks_and_its_reply_is_priced(grading_driver, upstream, monkeypatch, path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", upstream.key)
    upstream.behave = as_anthropic
    model = {"url": upstream.url + path, "secret": "ANTHROPIC_API_KEY", "model": "claude-haiku-4-5"}
    graded = grade(grading_driver, model, "yes", "refusal", "max_tokens", prices={})
    assert grading_driver.outcomes() == ["1", "invalid_verdict", "invalid_verdict"]
    assert graded["cost"] == {"knownUsd": "0.00045", "coverage": "complete"}
    ours = sent(upstream.seen[0])
    with anthropic.Anthropic(base_url=upstream.url) as client:
        client.messages.create(**ours[2])
    theirs = sent(upstream.seen[-1])
    assert (ours[0], ours[2]) == (theirs[0], theirs[2])
    assert (ours[1]["x-api-key"], ours[1]["anthropic-version"]) == (upstream.key, "2023-06-01")
    schema = ours[2]["output_config"]["format"]["schema"]
    assert anthropic.transform_schema(schema) == schema


def test_a_claude_model_without_structured_outputs_is_asked_in_words(grading_driver, upstream):
    refusal = {"type": "invalid_request_error", "message": "'claude-3-haiku' does not support output format."}
    upstream.behave = lambda call: (
        call.send({"type": "error", "error": refusal}, 400) if b"output_config" in call.body else as_anthropic(call)
    )
    grade(grading_driver, {"url": upstream.url, "api": "anthropic"}, "yes")
    assert (grading_driver.outcomes(), len(upstream.seen)) == (["1"], 2)


@pytest.mark.parametrize(
    ("path", "more"),
    [
        ("", {"apiVersion": "2025-04-01-preview", "model": "prod"}),
        ("/openai/deployments/prod?api-version=2025-04-01-preview", {}),
        ("/openai/deployments/prod/chat/completions?api-version=2025-04-01-preview", {}),
    ],
)
def test_an_azure_deployment_is_asked_as_its_own_client_asks(grading_driver, upstream, monkeypatch, path, more):
    monkeypatch.setenv("JUDGE_KEY", upstream.key)
    graded = grade(grading_driver, {"url": upstream.url + path, "secret": "JUDGE_KEY", **more}, "yes")
    assert (grading_driver.outcomes(), graded["cost"]["knownUsd"]) == (["1"], "0.0002")
    ours = sent(upstream.seen[0])
    place = {"azure_endpoint": upstream.url, "azure_deployment": "prod", "api_version": "2025-04-01-preview"}
    with openai.AzureOpenAI(api_key=upstream.key, **place) as client:
        client.chat.completions.create(**ours[2])
    target, headers, body = sent(upstream.seen[1])
    headers.pop("authorization", None)
    assert (target, headers, body) == ours
    assert body.keys() == {"model", "messages", "response_format", "max_completion_tokens"}


def test_an_azure_deployment_with_no_price_of_its_own_is_priced_by_the_model_that_answers(
    grading_driver, upstream, monkeypatch
):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", upstream.key)
    upstream.behave = lambda call: call.send(chat({"model": "gpt-4.1"}, VERDICT, (100, 10)))
    model = {"url": upstream.url, "secret": "AZURE_OPENAI_API_KEY", "model": "gpt-4.1-mini"}
    assert grade(grading_driver, model, "yes", prices={})["cost"] == {"knownUsd": "0.00028", "coverage": "complete"}


@pytest.mark.parametrize(
    ("refusals", "due"),
    [
        ({b'"json_schema"': "This response_format type is unavailable now"}, ("json_object", "max_tokens")),
        ({b'"response_format"': "Structured outputs are not enabled"}, (None, "max_tokens")),
        (
            {
                b'"max_tokens"': "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
                b'"json_schema"': "'response_format' of type 'json_schema' is not supported with this model.",
            },
            ("json_object", "max_completion_tokens"),
        ),
    ],
)
def test_a_refused_form_is_replaced_at_no_cost_and_the_verdict_is_held_as_strictly(
    grading_driver, upstream, cli, refusals, due
):
    def behave(call):
        for part, words in refusals.items():
            if part in call.body:
                return call.send({"error": {"message": words}}, 400)
        return reply_as_judge(call, json.loads(call.body)["messages"][1]["content"])

    upstream.behave = behave
    answers = [VERDICT, "It is true.", '{"value": true}', '{"reasoning": "r", "value": 7}']
    graded = grade(grading_driver, {"url": f"{upstream.url}/v1"}, *answers, concurrency=1)
    assert grading_driver.outcomes() == ["1", "invalid_verdict", "invalid_verdict", "invalid_measurement"]
    assert graded["cost"] == {"knownUsd": "0.0008", "coverage": "complete"}
    last = json.loads(upstream.seen[-1][3])
    assert (last.get("response_format", {}).get("type"), last[due[1]]) == (due[0], 1_024)
    assert len(upstream.seen) <= len(answers) + 2
    assert cli("sample", grading_driver.run, "--evaluator", "judge", "--row", 0).data["counts"]["errored"] == 0
    assert grading_driver.is_sound()


def test_another_refusal_is_sent_once_and_a_reply_that_ended_in_an_error_is_no_verdict(grading_driver, upstream):
    def behave(call):
        request = json.loads(call.body)
        if request["messages"][1]["content"] == "long":
            return call.send({"error": {"message": "max_tokens is too large: this model supports at most 512"}}, 400)
        reply = chat(request, VERDICT, (100, 10))
        reply["choices"][0]["finish_reason"] = "error"
        return call.send(reply)

    upstream.behave = behave
    grade(grading_driver, {"url": f"{upstream.url}/v1"}, "long", "broken")
    assert (grading_driver.outcomes(), len(upstream.seen)) == (["model_failed"] * 2, 2)


@pytest.mark.parametrize(
    ("secret", "model", "outcome"),
    [
        ("OPENAI_API_KEY", "gpt-4o-mini", "1"),
        ("XAI_API_KEY", "grok-3-mini", "funds_exhausted"),
        ("GEMINI_API_KEY", "gemini-2.5-flash", "funds_exhausted"),
        ("OPENROUTER_API_KEY", "openai/gpt-4.1", "funds_exhausted"),
    ],
)
def test_a_judge_reserves_for_reasoning_past_its_limit_and_for_a_dearer_route(
    grading_driver, upstream, cli, monkeypatch, secret, model, outcome
):
    """At its list price, each could write its 1,024 tokens for under a cent."""
    monkeypatch.setenv(secret, upstream.key)
    upstream.behave = reply_as_judge
    cli("funds", "set", "0.02")
    grade(grading_driver, {"url": f"{upstream.url}/v1", "secret": secret, "model": model}, "yes", prices={})
    assert (grading_driver.outcomes(), len(upstream.seen)) == ([outcome], int(outcome == "1"))


def test_a_judge_may_be_given_an_hour_and_its_socket_waits_as_long(grading_driver, monkeypatch):
    limits, timeout = [], aiohttp.ClientTimeout
    monkeypatch.setattr("aiohttp.ClientTimeout", lambda **given: limits.append(given["sock_read"]) or timeout(**given))
    grading_driver.save(judge(timeoutMs=3_600_000))
    grading_driver.answers("yes")
    grading_driver.grade(plan("judge"))
    assert (grading_driver.outcomes(), limits[-1] >= 3_600) == (["1"], True)
