"""MCP's harder cases: unfinished results, a server's own errors, lost sessions and paging."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import mcp
import pytest

from evalledger_host.gateway.lifecycle import running_gateway
from evalledger_host.gateway.tool_proxy import ToolProxy
from evalledger_host.grants.grant import Grants, Zone
from evalledger_host.sandbox.process import NoSandbox
from evalledger_schemas.capabilities import Budget
from tests.support.fake_tool import SCHEMA, structured, verdict
from tests.support.gateway import enter
from tests.support.grading_driver import CHECK, assertion, plan, settings, validator
from tests.support.scripted_subject import generate
from tests.support.sdk_server import ADVICE, SdkServer

pytestmark = pytest.mark.slow

UNFINISHED = {
    "asks": structured(verdict()) | {"resultType": "input_required", "requestState": "s"},
    "untyped": structured(verdict()) | {"requestState": "s"},
    "task": {"resultType": "task", "taskId": "t", "status": "working"},
    "older-task": {"task": {"taskId": "t", "status": "working"}},
    "unknown": structured(verdict()) | {"resultType": "deferred"},
}


def use(grading_driver, server, **changes):
    grading_driver.configure(connectors=settings(server)["connectors"], **changes)


@contextmanager
def tools_gateway(home):
    host_env, zone = home.host_environment(personal=True), Zone("runner", [], [], [], [CHECK])
    with running_gateway(1, Grants(zone, zone, None, Budget(), host_env.config), NoSandbox(), (), 60) as state:
        state.tools = ToolProxy(state, host_env, "default", None, 60)
        yield enter(state, zone)["EVALLEDGER_MCP_KB_URL"], state.failures


def graded_calls(grading_driver):
    """By row: whether it was called, was called with no error, and was never called."""
    grading_driver.save(
        assertion("called", "/tool_calls", "called", value=CHECK),
        assertion("well", "/tool_calls", "called", value={"tool": CHECK, "error": None}),
        assertion("never", "/tool_calls", "called", negate=True, value=CHECK),
    )
    grading_driver.grade(plan("called", "well", "never"))
    found = grading_driver.outcomes()
    return [" ".join(found[at : at + 3]) for at in range(0, len(found), 3)]


@pytest.mark.usefixtures("sandbox")
def test_a_call_that_was_not_made_neither_satisfies_called_nor_gets_past_its_negation(grading_driver, monkeypatch):
    with SdkServer() as server:
        use(grading_driver, server)
        made = generate(grading_driver, monkeypatch, "check:asks", "check:wrong", "check:wrong check:a")
    assert (made["status"], server.calls) == ("succeeded", ["asks", "wrong", "wrong", "a"])
    assert graded_calls(grading_driver) == ["0 0 0", "0 0 0", "1 1 0"]
    errors = [grading_driver.evidence(row, "called")["evidence"]["calls"][0]["error"] for row in (0, 1)]
    assert errors == ["input_required", "rejected"]


@pytest.mark.usefixtures("sandbox")
def test_no_unfinished_result_is_a_made_call_or_a_validators_score(grading_driver, tool, monkeypatch):
    tool.replies = UNFINISHED
    generate(grading_driver, monkeypatch, *(f"check:{name}" for name in UNFINISHED))
    assert graded_calls(grading_driver) == ["0 0 0"] * 2 + ["evidence_partial 0 0"] * 3
    grading_driver.save(validator())
    grading_driver.answers(*UNFINISHED)
    grading_driver.grade(plan("sources"))
    assert grading_driver.outcomes() == ["invalid_result"] * 5


@pytest.mark.usefixtures("sandbox")
def test_a_servers_own_failure_still_fails_the_attempt_and_a_rule_withholds_its_words(grading_driver, cli, monkeypatch):
    with SdkServer() as server:
        use(grading_driver, server)
        assert generate(grading_driver, monkeypatch, "check:breaks")["cause"] == "upstream_failed"
        cli("tools", "rules", grading_driver.file({"rules": {CHECK: {"redact": ["/sources"]}}}))
        generate(grading_driver, monkeypatch, "check:wrong")
    output = cli("show", grading_driver.run).data["rows"][0]["savedAnswer"]["output"]
    assert ("-32602" in output, "withheld" in output, ADVICE in output) == (True, True, False)


@pytest.mark.parametrize("has_sessions", [False, True])
def test_the_official_client_gets_the_servers_error_and_can_correct_itself(grading_driver, home, has_sessions):
    async def correct_itself(url):
        async with mcp.Client(url) as client:
            with pytest.raises(mcp.MCPError) as raised:
                await client.call_tool("check", {"answer": "wrong"})
            server.forget()
            return raised.value.error, await client.call_tool("check", {"answer": "a"})

    with SdkServer(has_sessions) as server:
        use(grading_driver, server)
        with tools_gateway(home) as (url, failures):
            error, result = asyncio.run(correct_itself(url))
    assert (error.code, error.message, error.data) == (-32602, ADVICE, {"field": "answer"})
    assert (result.structured_content, failures.worst_failure()) == (verdict(), None)
    assert (server.calls, len(server.sessions)) == (["wrong", "a"], 2 if has_sessions else 0)


def test_one_trials_success_does_not_clear_anothers_failure_with_the_same_arguments(grading_driver, tool, home):
    both, failed = threading.Barrier(2), threading.Event()

    def reply(call):
        if both.wait(60):
            return call.send("", 500)
        failed.wait(60)
        return call.send(call.message(structured(verdict())))

    def trial(url):
        asked = {"id": 1, "method": "tools/call", "params": {"name": "check", "arguments": {"answer": "a"}}}
        answer = httpx2.post(url, json=asked, timeout=60, trust_env=False).json()
        failed.set()
        return "result" in answer

    tool.replies["a"] = reply
    with tools_gateway(home) as (url, failures), ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(trial, [url, url])) == [False, True]
    assert failures.worst_failure().cause == "upstream_failed"


def test_a_call_that_is_refused_for_its_session_is_repeated_in_a_new_one_if_its_tool_is_the_same(grading_driver):
    with SdkServer(has_sessions=True) as server:
        use(grading_driver, server)
        grading_driver.save(validator())
        grading_driver.answers(*"abcd")

        def restart_once():
            server.before_call = None
            server.forget()

        server.before_call = restart_once
        assert grading_driver.grade(plan("sources"))["cost"]["knownUsd"] == "0.008"
        assert (grading_driver.outcomes(), sorted(server.calls), server.cursors[:2]) == (
            ["1"] * 4,
            list("abcd"),
            [None, ""],
        )

        grading_driver.answers("e")
        server.before_call = server.forget
        assert (grading_driver.grade(plan("sources"))["cost"]["knownUsd"], grading_driver.outcomes()) == (
            "0",
            ["unreachable"],
        )

        def restart_changed():
            server.schema = SCHEMA | {"title": "moved on"}
            restart_once()

        server.before_call = restart_changed
        grading_driver.grade(plan("sources"))
        assert (grading_driver.outcomes(), len(server.calls)) == (["schema_drift"], 4)


def test_a_404_with_no_session_is_not_sent_again(grading_driver, tool):
    tool.replies["a"] = lambda call: call.send("", 404)
    grading_driver.save(validator())
    grading_driver.answers("a")
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), len(tool.calls)) == (["tool_failed"], 1)


def page(cursor):
    listed = [{"name": "check", "inputSchema": SCHEMA}]
    return lambda call: call.send(call.message({"tools": listed, "nextCursor": cursor(json.loads(call.body))}))


def test_paging_ends_when_a_cursor_repeats(grading_driver, tool, cli):
    tool.on_listing = page(lambda _: "")
    assert CHECK in [one["id"] for one in cli("tools", "discover").data["tools"]]


def test_a_list_of_tools_that_never_ends_is_too_large(grading_driver, tool, monkeypatch):
    grading_driver.save(validator())
    grading_driver.answers("a")
    monkeypatch.setattr("evalledger_host.connectors.mcp._MAX_PAGES", 20)
    tool.on_listing = page(lambda asked: str(asked["id"]))
    grading_driver.grade(plan("sources"))
    assert grading_driver.outcomes() == ["response_too_large"]


@pytest.mark.usefixtures("sandbox")
def test_a_call_that_the_tool_says_failed_does_not_satisfy_called(grading_driver, tool, monkeypatch):
    tool.replies = {"declined": {"content": [{"type": "text", "text": "the refund was declined"}], "isError": True}}
    generate(grading_driver, monkeypatch, "check:declined", "check:declined check:a")
    assert graded_calls(grading_driver) == ["0 0 0", "1 1 0"]
