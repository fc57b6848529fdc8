"""The validator's contract, against servers that keep it and servers that do not."""

import gzip
import json
import os
import re
import subprocess
import sys
from itertools import repeat
from pathlib import Path

import pytest

from evalledger_kernel.canonical import canonical, digest
from tests.support.fake_tool import FOUND, HASH, REASONED, SCHEMA, SENT, declined, source, structured, verdict
from tests.support.grading_driver import CHECK, assertion, plan, reply_as_judge, settings, validator
from tests.support.paths import REPOSITORY, write

pytestmark = pytest.mark.slow


def text(*blocks):
    return {"content": [{"type": "text", "text": block} for block in blocks]}


def endless(call):
    call.send([lambda: [call.wfile.write(b"b\r\n: waiting\n\n\r\n") for _ in repeat(None)]])


def compressed(call):
    body = gzip.compress(call.message(structured(verdict())).encode())
    call.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Encoding: gzip\r\n")
    call.wfile.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


def rpc_error(call):
    call.send({"jsonrpc": "2.0", "id": json.loads(call.body)["id"], "error": {"code": -32603, "message": FOUND}})


REPLIES = {
    "structured": (structured(verdict()), "1"),
    "one text block": (text(json.dumps(verdict(0))), "0"),
    "as a stream": (lambda call: call.send([f"data: {call.message(structured(verdict()))}\n\n"]), "1"),
    "no sources": (structured(verdict(sources=[])), "1"),
    "abstains": (structured(declined()), "abstained"),
    "not applicable": (structured(declined("not_applicable")), "not_applicable"),
    "failed lookup": (text(FOUND) | {"isError": True}, "tool_failed"),
    "protocol error": (rpc_error, "tool_failed"),
    "status 500": (lambda call: call.send("", 500), "tool_failed"),
    "two text blocks": (text(json.dumps(verdict()), "{}"), "invalid_result"),
    "prose": (text("It looks right."), "invalid_result"),
    "repeated key": (text(json.dumps(verdict())[:-1] + ', "sources": []}'), "invalid_result"),
    "not finite": (text(json.dumps(verdict(float("nan")))), "invalid_result"),
    "a field too many": (structured(verdict() | {"confidence": 1}), "invalid_result"),
    "not json": (lambda call: call.send("{"), "invalid_result"),
    "not a result": ({"content": 7}, "invalid_result"),
    "compressed": (compressed, "invalid_result"),
    "out of range": (structured(verdict(2)), "invalid_measurement"),
    "scored with no value": (structured(verdict(None)), "invalid_measurement"),
    "declines with a value": (structured(declined(value=0)), "invalid_measurement"),
    "declines with a label": (structured(declined(stringValue="no")), "invalid_measurement"),
    "declines with no code": (structured(declined(reasonCode=None)), "invalid_measurement"),
    "declines with no reasoning": (structured(declined(reasoning=None)), "invalid_measurement"),
    "longest reasons": (structured(declined(reasonCode="c" * 128, reasoning="r" * 16_384)), "abstained"),
    "long code": (structured(declined(reasonCode="c" * 129)), "invalid_result"),
    "long reasoning": (structured(declined(reasoning="r" * 16_385)), "invalid_result"),
    "missing source": (structured(verdict(used=["s2"])), "source_missing"),
    "used with none": (structured(verdict(sources=[], used=["s1"])), "source_missing"),
    "wrong hash": (structured(verdict(sources=[source() | {"content": "other"}])), "source_mismatch"),
    "source twice": (structured(verdict(sources=[source(), source()], used=["s1"])), "source_mismatch"),
    "stalls": (lambda call: call.server.stall(call), "timed_out"),
    "endless stream": (endless, "response_too_large"),
    "redirects": (lambda call: call.send("", 307, Location="/again"), "redirected"),
    "hangs up": (lambda call: call.hang_up(), "connection_lost"),
}


def test_each_reply_is_a_score_a_refusal_to_score_or_its_own_error_and_is_paid_for_once(grading_driver, tool):
    tool.replies = {name: reply for name, (reply, _) in REPLIES.items()}
    grading_driver.save(validator(timeoutMs=4_000, maxResponseBytes=20_000))
    grading_driver.answers(*REPLIES)
    graded = grading_driver.grade(plan("sources"))
    assert dict(zip(REPLIES, grading_driver.outcomes(), strict=True)) == {
        name: due for name, (_, due) in REPLIES.items()
    }
    assert sorted(call["answer"] for call in tool.calls) == sorted(REPLIES)
    assert graded["cost"] == {"knownUsd": str(len(REPLIES) * 2 / 1000), "coverage": "complete"}
    assert [graded["counts"][state] for state in ("scored", "abstained", "notApplicable", "errored")] == [4, 2, 1, 27]
    assert graded["coverage"].startswith("0.1176")
    assert grading_driver.gate({"passRate": {"score": "sources", "min": 0}}).codes == ["coverage_below_min"]
    assert FOUND in grading_driver.evidence(list(REPLIES).index("failed lookup"), "sources")["message"]
    assert grading_driver.is_sound()


def test_the_evidence_has_what_was_sent_and_returned_and_a_url_in_it_is_never_fetched(grading_driver, tool):
    tool.replies["yes"] = structured(
        verdict(sources=[source(text=f"{grading_driver.model.url}/page"), source("s2")], used=["s2"])
    )
    grading_driver.save(validator())
    grading_driver.answers("yes")
    grading_driver.grade(plan("sources"))
    shown = grading_driver.evidence(0, "sources")
    (call,), (span,), (paid,) = shown["evidence"]["calls"], shown["spans"], shown["calls"]
    assert (call["arguments"], call["result"]) == (
        {"answer": "yes", "extra": SENT},
        tool.replies["yes"]["structuredContent"],
    )
    assert (shown["measurement"]["reasoning"], shown["evidence"]["usedSourceIds"]) == (REASONED, ["s2"])
    assert (span["traceId"], span["spanId"], span["schemaHash"]) == (paid["traceId"], paid["spanId"], HASH)
    assert (span["argumentsComplete"], span["resultComplete"], grading_driver.model.seen) == (True, True, [])


@pytest.mark.parametrize("framing", ["{}", "event: message\ndata: {}\n\n"])
def test_a_response_may_have_its_limit_with_its_framing_and_not_a_byte_more(grading_driver, tool, framing):
    def of_size(size):
        def reply(call):
            body = framing.format(call.message(structured(verdict())))
            body = body.replace('"result"', " " * (size - len(body)) + '"result"')
            call.send(body if framing == "{}" else [body])

        return reply

    tool.replies = {str(size): of_size(size) for size in (1_000, 1_001, 262_144, 262_145)}
    grading_driver.save(validator("small", maxResponseBytes=1_000), validator("large"))
    grading_driver.answers(*tool.replies)
    grading_driver.grade(plan("small", "large"))
    too_large = "response_too_large"
    assert grading_driver.outcomes() == ["1", "1", too_large, "1", too_large, "1", too_large, too_large]


def test_arguments_may_have_256_kib_with_repeats_counted_and_what_is_absent_stops_the_call(grading_driver, tool):
    both = {"answer": {"fromPointer": "/output"}, "extra": {"fromPointer": "/metadata/extra"}}
    grading_driver.save(
        validator(arguments=both), validator("needs", arguments={"answer": {"fromPointer": "/output/0"}})
    )
    half = "x" * ((262_144 - len('{"answer":"","extra":""}')) // 2)
    grading_driver.answers(*({"output": half, "metadata": {"extra": half + more}} for more in ("", "x")), "plain")
    grading_driver.grade(plan("sources", "needs"))
    assert grading_driver.outcomes() == [
        "1",
        "missing_value",
        "arguments_too_large",
        "missing_value",
        "1",
        "missing_value",
    ]
    assert sorted(map(len, tool.calls)) == [1, 2]


def test_a_projection_past_its_limit_is_partial_though_the_response_was_within_its_own(grading_driver, tool):
    """The sources are in it twice: as the call's result, and by themselves."""
    long = "a" * 20_000
    tool.replies = {name: structured(verdict(sources=[source(text="x" * 255_000)])) for name in ("short", long)}
    grading_driver.save(validator(), assertion("reads", "/evidence/sources/0"))
    grading_driver.answers("short", long)
    grading_driver.grade(plan(enrichment="sources", dependents=["reads"]))
    assert grading_driver.outcomes() == ["1", "1", "evidence_partial", "enrichment_unavailable"]


def test_drift_is_found_before_the_call_and_is_mended_by_discovery_and_a_new_version(grading_driver, tool, cli):
    grading_driver.save(validator())
    grading_driver.answers("yes")
    tool.schema = SCHEMA | {"title": "moved on"}
    assert (grading_driver.grade(plan("sources"))["cost"]["knownUsd"], grading_driver.outcomes(), tool.calls) == (
        "0",
        ["schema_drift"],
        [],
    )
    assert [one["code"] for one in cli("ready", "--evaluator", "sources").data["checks"] if not one["ok"]] == [
        "schema_drift"
    ]
    moved = digest(canonical(tool.schema))
    found = {one["id"]: one for one in cli("tools", "discover").data["tools"]}
    assert (len(found), found[CHECK]["schemaHash"], found[CHECK]["pinnedHash"]) == (
        4,
        moved,
        HASH,
    )
    assert cli("evaluator", "import", grading_driver.file(validator(schemaHash=moved))).error["code"] == "schema_drift"
    grading_driver.configure(connectors=json.loads(json.dumps(settings(tool)["connectors"]).replace(HASH, moved)))
    assert grading_driver.save(validator(schemaHash=moved))["saved"][0]["version"] == 2
    assert (grading_driver.grade(plan("sources@2"))["counts"]["scored"], len(tool.calls)) == (1, 1)
    tool.names = ["other", "free"]
    grading_driver.grade(plan("sources@2"))
    assert grading_driver.outcomes() == ["tool_missing"]


def test_a_schema_that_moves_in_the_middle_of_a_pass_stops_the_next_call(grading_driver, tool):
    grading_driver.configure(concurrency=1)
    grading_driver.save(validator())
    grading_driver.answers(*"abc")
    tool.on_call = lambda _: setattr(tool, "schema", SCHEMA | {"title": "moved on"})
    grading_driver.grade(plan("sources"))
    assert grading_driver.outcomes() == ["1", "schema_drift", "schema_drift"]


def test_only_a_call_known_not_to_have_run_is_tried_again_and_never_in_a_sample(grading_driver, tool, cli):
    def busy(times):
        def reply(call):
            is_busy = tool.calls.count(json.loads(call.body)["params"]["arguments"]) <= times
            call.send("", 429) if is_busy else call.send(call.message(structured(verdict())))

        return reply

    tool.replies = {"thrice": busy(3), "always": busy(99), "refused": lambda call: call.send("", 401)}
    grading_driver.save(validator())
    grading_driver.answers(*tool.replies)
    assert grading_driver.grade(plan("sources"))["cost"] == {"knownUsd": "0.002", "coverage": "complete"}
    assert grading_driver.outcomes() == ["1", "rate_limited", "connector_auth"]
    assert [len(one["calls"]) for one in grading_driver.executions()] == [4, 4, 1]
    assert (
        cli("sample", grading_driver.run, "--evaluator", "sources", "--row", 1).data["counts"]["errored"],
        len(tool.calls),
    ) == (1, 10)


def test_a_connector_that_is_down_or_refuses_its_credential_costs_nothing(grading_driver, tool, cli, monkeypatch):
    grading_driver.save(validator())
    grading_driver.answers("yes")
    connectors = settings(tool)["connectors"]
    grading_driver.configure(connectors={"kb": connectors["kb"] | {"secret": "KB_TOKEN"}})
    found = []
    for change in (
        lambda: None,
        lambda: (
            monkeypatch.setenv("KB_TOKEN", "the-connectors-key")
            or setattr(tool, "on_listing", lambda call: call.send("", 403))
        ),
        lambda: setattr(tool, "on_listing", lambda call: call.hang_up()),
    ):
        change()
        found += [
            grading_driver.grade(plan("sources"))["cost"]["knownUsd"],
            *grading_driver.outcomes(),
            cli("ready", "--evaluator", "sources").exit,
        ]
    assert found == ["0", "connector_auth", 2, "0", "connector_auth", 2, "0", "unreachable", 2]
    assert (tool.calls, tool.seen[-1][2]["Authorization"], cli("tools", "discover").exit) == (
        [],
        "Bearer the-connectors-key",
        6,
    )


def test_a_connectors_key_is_masked_in_its_result(grading_driver, tool, monkeypatch):
    grading_driver.save(validator())
    grading_driver.answers("yes")
    grading_driver.configure(connectors={"kb": settings(tool)["connectors"]["kb"] | {"secret": "KB_TOKEN"}})
    monkeypatch.setenv("KB_TOKEN", "the-connectors-key")
    tool.replies["yes"] = structured(verdict(reasoning="It sent the-connectors-key."))
    grading_driver.grade(plan("sources"))
    shown = grading_driver.evidence(0, "sources", "--pass", grading_driver.last)
    assert (shown["code"], "the-connectors-key" in json.dumps(shown)) == ("evidence_partial", False)


def evidence_under(grading_driver, rule):
    """Sets the team's rule for the tool, grades one answer, and returns its evidence."""
    grading_driver.save(validator())
    grading_driver.answers("yes")
    assert grading_driver.cli("tools", "rules", grading_driver.file({"rules": {CHECK: rule}})).data["rules"] == {
        CHECK: rule
    }
    grading_driver.grade(plan("sources"))
    return grading_driver.evidence(0, "sources", "--pass", grading_driver.last)


def test_a_rule_can_deny_a_tool(grading_driver, tool):
    assert (evidence_under(grading_driver, {"deny": True})["code"], tool.calls) == ("tool_denied", [])


def test_a_rule_can_set_a_tools_arguments(grading_driver, tool):
    rewritten = evidence_under(grading_driver, {"arguments": {"extra": [1.5, None]}})
    assert [rewritten["evidence"]["calls"][0]["arguments"]] == tool.calls == [{"answer": "yes", "extra": [1.5, None]}]


def test_a_rule_can_redact_a_tools_result(grading_driver):
    redacted = evidence_under(grading_driver, {"redact": ["/measurement/reasoning", "/absent"]})
    assert redacted["code"] == "evidence_partial"
    assert redacted["spans"][0]["transformedFields"] == ["/measurement/reasoning"]
    assert REASONED not in json.dumps(redacted)


def test_a_rule_for_an_unknown_tool_is_refused(grading_driver, cli):
    rules = grading_driver.file({"rules": {"tool:kb/chek": {"deny": True}}})
    assert cli("tools", "rules", rules).error["code"] == "tool_not_found"


STDIO = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    answer = asked.get("params", {}).get("arguments", {}).get("answer", "")
    if answer == "dies":
        os._exit(1)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "", "version": ""}},
        "tools/list": {"tools": [{"name": "check", "inputSchema": SCHEMA}]},
        "tools/call": RESULT,
    }.get(asked["method"])
    if "id" in asked:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        head = {"jsonrpc": "2.0", "id": asked["id"]}
        text = json.dumps(reply | head if answer.endswith("last") else head | reply)
        padding = " " * (int(answer.split()[0] if answer else 0) - len(text))
        print("a stray line", text.replace('"result"', padding + '"result"'), sep="\\n", flush=True)
"""


def test_over_stdio_a_long_line_or_a_dead_process_fails_only_its_own_call(grading_driver, tool):
    script = write("server.py", f"SCHEMA, RESULT = {SCHEMA!r}, {structured(verdict())!r}{STDIO}").resolve()
    tools = settings(tool)["connectors"]["kb"]["tools"]
    grading_driver.configure(
        connectors={"kb": {"command": [sys.executable, "-I", "-S", str(script)], "tools": tools}}, concurrency=1
    )
    grading_driver.save(validator(maxResponseBytes=1_000))
    grading_driver.answers("1000", "1001", "3000000", "3000000 last", "dies", "1000 last")
    grading_driver.grade(plan("sources"))
    assert grading_driver.outcomes() == ["1", *["response_too_large"] * 3, "connection_lost", "1"]


def test_someone_elses_server_is_discovered_and_called_and_its_answer_is_no_score(grading_driver, cli):
    connector = {"command": [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]}
    grading_driver.configure(connectors={"time": connector}, teams={})
    pinned = {one["name"]: one["schemaHash"] for one in cli("tools", "discover").data["tools"]}["get_current_time"]
    connector["tools"] = {"get_current_time": {"schemaHash": pinned, "classification": "data"}}
    grading_driver.configure(connectors={"time": connector}, teams={}, capture="full")
    cli("tools", "allow", "time/get_current_time")
    arguments = {"timezone": {"fromPointer": "/output"}}
    grading_driver.save(validator(toolResourceId="tool:time/get_current_time", schemaHash=pinned, arguments=arguments))
    grading_driver.answers("Asia/Tokyo", "Nowhere/Land", {"output": 7})
    assert grading_driver.grade(plan("sources"))["cost"]["coverage"] == "unknown"
    assert grading_driver.outcomes() == ["invalid_result", "tool_failed", "invalid_arguments"]
    assert "+09:00" in grading_driver.evidence(0, "sources")["spans"][0]["result"]


def test_the_example_fails_its_gate_on_unsupported_answers_and_shows_the_evidence(cli, upstream, monkeypatch):
    example = REPOSITORY / "examples" / "grounded-answers"
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    upstream.behave = reply_as_judge
    variables = os.environ | {"JUDGE": "1", "OPENAI_API_KEY": upstream.key, "OPENAI_BASE_URL": f"{upstream.url}/v1"}
    done = subprocess.run([example / "try.sh"], env=variables, capture_output=True, text=True)
    assert (done.returncode, "inconclusive" in done.stdout, "warning" in done.stderr) == (1, False, False), done.stderr
    assert all(
        words in done.stdout for words in ("does not say 10", "Up to 5 unused days", "does not say 50", "35 euros")
    )
    assert (len(upstream.seen), upstream.seen[0][2]["Authorization"]) == (7, f"Bearer {upstream.key}")
    assert re.search(r"faithful v1 +7 passed; cost \$0\.000147\n", done.stdout)
