"""A server that turns calls away is waited for, on a clock that only the waiting moves."""

import asyncio
from types import SimpleNamespace

import pytest

from evalledger_host.connectors.outages import retry_after
from evalledger_host.grading.paid_calls import RETRY_SECONDS
from tests.support.cli import eventually
from tests.support.fake_tool import structured, verdict
from tests.support.grading_driver import judge, plan, reply_as_judge, validator
from tests.support.streams import payload_of


@pytest.fixture
def clock(grading_driver, monkeypatch):
    """`on_wait` is called in each step of a wait."""
    made = SimpleNamespace(now=0.0, on_wait=lambda: None)

    async def sleep(seconds):
        made.now += seconds
        made.on_wait()
        await asyncio.sleep(0)

    monkeypatch.setattr("evalledger_host.grading.paid_calls.RETRY_SECONDS", RETRY_SECONDS)
    monkeypatch.setattr("evalledger_host.connectors.outages.monotonic", lambda: made.now)
    monkeypatch.setattr("evalledger_host.connectors.outages.sleep", sleep)
    grading_driver.save(judge())
    return made


def refuse_until(clock, end, status, body="", **headers):
    """Returns a behaviour for the model, and the list of the times at which it is called."""
    times = []

    def behave(call):
        times.append(clock.now)
        call.send(body, status, **headers) if clock.now < end else reply_as_judge(call)

    return behave, times


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503, 529])
def test_an_outage_of_four_minutes_is_ridden_out_with_no_funds_held(grading_driver, clock, ledger, status):
    grading_driver.model.behave, _ = refuse_until(clock, 240, status)
    held = []
    clock.on_wait = lambda: held or held.append(ledger.api.grading.funds().spent_usd)
    grading_driver.answers("yes")
    assert grading_driver.grade(plan("judge"))["cost"] == {"knownUsd": "0.0002", "coverage": "complete"}
    assert (grading_driver.outcomes(), held, grading_driver.is_sound()) == (["1"], ["0"], True)


@pytest.mark.parametrize(
    ("headers", "due"),
    [
        ({"retry-after": "90"}, 90),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:29:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 90),
        ({"retry-after": "Wed, 21 Oct 2015 07:29:30 GMT"}, 0),
        *(({"retry-after": text}, None) for text in ("", "soon", "-1", "nan", "inf")),
    ],
)
def test_each_form_of_retry_after_is_read(headers, due):
    assert retry_after(headers) == due


@pytest.mark.slow
def test_the_wait_that_a_server_asks_for_holds_every_row(grading_driver, clock):
    grading_driver.configure(concurrency=1)
    grading_driver.model.behave, times = refuse_until(clock, 90, 429, **{"Retry-After": "90"})
    grading_driver.answers(*"abc")
    grading_driver.grade(plan("judge"))
    assert (grading_driver.outcomes(), len(times), times[1] >= 90) == (["1"] * 3, 4, True)


def test_a_validators_server_is_waited_for_too(grading_driver, clock, tool):
    def reply(call):
        if clock.now < 90:
            return call.send("", 429, **{"retry-after-ms": "90000"})
        return call.send(call.message(structured(verdict())))

    tool.replies["yes"] = reply
    grading_driver.save(validator())
    grading_driver.answers("yes")
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), len(tool.calls)) == (["1"], 2)


@pytest.mark.slow
def test_a_503_is_waited_out_for_a_listing_and_never_for_a_tool_that_may_have_run(grading_driver, clock, tool):
    def list_tools(call):
        if clock.now > 100:
            tool.on_listing = None
        call.send("", 503)

    tool.replies["yes"] = lambda call: call.send("", 503)
    grading_driver.save(validator())
    grading_driver.answers("yes")
    tool.on_listing = list_tools
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), len(tool.calls)) == (["tool_failed"], 1)


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "60"}])
@pytest.mark.slow
def test_an_outage_that_lasts_ends_the_pass_without_a_wait_for_each_row(grading_driver, clock, headers):
    grading_driver.configure(concurrency=1)
    grading_driver.model.behave, times = refuse_until(clock, float("inf"), 529, **headers)
    grading_driver.answers(*map(str, range(60)))
    assert grading_driver.grade(plan("judge"))["cost"] == {"knownUsd": "0", "coverage": "complete"}
    assert (set(grading_driver.outcomes()), 300 <= times[-1] < 1_200) == ({"overloaded"}, True)
    assert [len(one["calls"]) for one in grading_driver.executions()][10:] == [0] * 50


@pytest.mark.slow
def test_a_model_that_stays_silent_is_given_up_too(grading_driver, clock):
    def stall(call):
        clock.now += 400
        call.server.stall(call)

    grading_driver.configure(concurrency=1)
    grading_driver.save(judge("brief", timeoutMs=1_000))
    grading_driver.model.behave = stall
    grading_driver.answers(*"abcde")
    grading_driver.grade(plan("brief"))
    assert grading_driver.outcomes() == ["timed_out"] * 3 + ["not_answering"] * 2


@pytest.mark.parametrize(
    ("body", "headers", "due"),
    [
        ({"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}, {}, "quota_exhausted"),
        ({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, {}, "quota_exhausted"),
        ("", {"Retry-After": "86400"}, "rate_limited"),
    ],
)
def test_a_refusal_that_waiting_cannot_mend_is_met_once(grading_driver, clock, body, headers, due):
    grading_driver.configure(concurrency=1)
    grading_driver.model.behave, times = refuse_until(clock, float("inf"), 429, body, **headers)
    grading_driver.answers(*"abc")
    grading_driver.grade(plan("judge"))
    assert (grading_driver.outcomes(), times, clock.now) == ([due] * 3, [0], 0)


def test_a_call_that_may_have_run_is_not_sent_again(grading_driver, clock):
    grading_driver.model.behave, times = refuse_until(clock, float("inf"), 500)
    grading_driver.answers("yes")
    assert grading_driver.grade(plan("judge"))["cost"]["coverage"] == "unknown"
    assert (grading_driver.outcomes(), times) == (["model_failed"], [0])


@pytest.mark.slow
def test_a_waiting_worker_keeps_its_pass_past_the_lease_and_hears_a_cancellation(served, team, upstream):
    served.save(judge())
    served.answers("yes")
    served.worker("one")
    served.worker("two")
    waits = ["5", "500"]  # The lease is of two seconds.
    upstream.behave = lambda call: call.send("", 429, **{"Retry-After": waits.pop(0)})
    view = team.admin.passes.request(served.run, {"plan": plan("judge")})
    eventually(lambda: not waits)
    team.admin.passes.cancel(view.pass_id)
    ended = eventually(lambda: (now := team.admin.passes.get(view.pass_id)).closed and now)
    assert (ended.status, ended.counts.cancelled, len(upstream.seen), served.spent()) == ("cancelled", 1, 2, "0")
    assert [payload_of(entry.line)["type"] for entry in team.admin.log.entries().items].count("work.assigned") == 1
