"""Suites whose model is busy, broken or silent about its usage, run by the command with default settings."""

import json
from itertools import count

import pytest

from evalledger_host.connectors import outages
from tests.support.records import counts, event_bodies, exit_status_cause
from tests.support.suites import configure, dataset
from tests.support.upstream import REAL_KEY, chat, reply_normally

pytestmark = pytest.mark.usefixtures("sandbox")


@pytest.fixture
def run(embedded, home, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", REAL_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    configure(home, secrets={"OPENAI_API_KEY": {"url": f"{upstream.url}/v1", "api": "OpenAI"}})

    def run(model, cases):
        suite = dataset({"model": model, "secrets": ["OPENAI_API_KEY"]}, cases=cases)
        return embedded("run", suite, "--bundle-only", "--out", "bundle")

    return run


@pytest.fixture
def waits(monkeypatch):
    """The seconds that each pause took, on a clock that only pauses move."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(outages, "sleep", sleep)
    monkeypatch.setattr(outages, "monotonic", lambda: sum(taken))
    return taken


def without_usage(text):
    return lambda call: call.send(chat(json.loads(call.body), text, (1, 1)) | {"usage": None})


@pytest.mark.parametrize("model", ["our-own", "gpt-5"])
def test_a_server_that_reports_no_usage_serves_a_whole_suite_at_an_unknown_cost(run, upstream, model):
    upstream.behave = without_usage("ok")
    answer = run(model, 40)
    assert (answer.exit, counts(answer)) == (0, {"planned": 40, "passed": 40})
    assert {call.get("costUsd") for call in event_bodies("call.finished")} == {None}


def test_long_answers_with_no_usage_still_use_up_the_budget(run, upstream):
    upstream.behave = without_usage("word " * 20_000)
    assert (exit_status_cause(run("our-own", 40)), len(upstream.seen)) == (
        (3, "resource_exhausted", "budget_exhausted"),
        2,
    )


@pytest.mark.parametrize("status", [429, 503, 529])
def test_a_busy_model_is_waited_for_over_minutes(run, upstream, waits, status):
    upstream.behave = lambda call: call.send({}, status) if sum(waits) < 200 else reply_normally(call)
    answer = run("gpt-4o", 2)
    assert (answer.exit, counts(answer)) == (0, {"planned": 2, "passed": 2})


def test_a_model_is_not_asked_again_before_the_time_that_it_names(run, upstream, waits):
    numbers = count()
    upstream.behave = lambda call: (
        reply_normally(call) if next(numbers) else call.send({}, 429, **{"Retry-After": "90"})
    )
    assert (run("gpt-4o", 1).exit, round(sum(waits))) == (0, 90)


@pytest.mark.parametrize(("code", "tries"), [("insufficient_quota", 1), ("busy", len(outages.RETRY_SECONDS) + 1)])
def test_a_model_that_is_given_up_is_not_waited_for_on_every_row(run, upstream, waits, code, tries):
    upstream.behave = lambda call: call.send({"error": {"code": code}}, 429)
    assert (exit_status_cause(run("gpt-4o", 5)), len(upstream.seen)) == ((3, "subject_error", "upstream_failed"), tries)
