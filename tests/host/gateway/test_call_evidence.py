"""Evidence of the calls that a subject really made, and lookalikes that must not count as evidence."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import mcp
import pytest

from evalledger_host.files import hash_file
from evalledger_host.gateway.lifecycle import running_gateway
from evalledger_host.gateway.listener import SandboxListener
from evalledger_host.gateway.tool_proxy import ToolProxy
from evalledger_host.grants.grant import Grants, Zone
from evalledger_host.results.run_results import read_results
from evalledger_host.sandbox.process import NoSandbox
from evalledger_schemas.capabilities import Budget
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite
from tests.support.fake_tool import FOUND, HASH, REASONED, source, structured, verdict
from tests.support.grading_driver import CHECK, assertion, judge, plan, reply_as_judge, validator
from tests.support.paths import DEEPEVAL, MIXED, REPOSITORY
from tests.support.scripted_subject import FORGED, SAID, STEPS, agent_suite, generate
from tests.support.suites import dataset, edited, suite

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox")]

ACT = "tool:kb/act"
CALLED = assertion("called", "/tool_calls", "called", value=CHECK)


def with_answer(answer):
    return {"tool": CHECK, "arguments": {"answer": answer}}


def by_row(grading_driver, stages):
    found = grading_driver.outcomes()
    return [" ".join(found[at : at + stages]) for at in range(0, len(found), stages)]


def test_real_calls_are_found_with_their_arguments_and_order_and_nothing_else_establishes_one(
    grading_driver, monkeypatch, ledger
):
    shaped = {"tool_calls": [FORGED], "evidence": {"calls": [FORGED]}}
    made = generate(
        grading_driver, monkeypatch,
        "model:hi check:a model:again act:b", "act:b check:other", "claim", "model:replayed",
        {"input": "claim", "metadata": shaped},
    )  # fmt: skip
    assert (made["status"], made["metered"]["calls"], made["cost"]["coverage"]) == ("succeeded", 7, "partial")
    traces = [ledger.api.runs.answer(grading_driver.run, row).traces[0] for row in range(5)]
    attributes = [
        {"key": key, "value": {"stringValue": value}} for key, value in (("resource", CHECK), ("origin", "gateway"))
    ]
    forged = {"traceId": traces[2], "spanId": "1" * 16, "name": CHECK, "attributes": attributes}
    assert not ledger.store_spans(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [forged]}]}]}).encode(), True)
    grading_driver.save(
        CALLED,
        assertion("with", "/tool_calls", "called", value=with_answer("a")),
        assertion("order", "/tool_calls", "calledInOrder", value=[CHECK, ACT]),
        assertion("never", "/tool_calls", "called", negate=True, value=ACT),
    )
    grading_driver.grade(plan("called", "with", "order", "never"))
    assert by_row(grading_driver, 4) == ["1 1 1 0", "1 0 0 0", *["0 0 0 1"] * 3]
    shown = grading_driver.evidence(0, "called")
    assert [(call["tool"], call["result"]) for call in shown["evidence"]["calls"]] == [
        (CHECK, verdict()),
        (ACT, verdict()),
    ]
    assert [(span["resource"], span["schemaHash"]) for span in shown["spans"]][:2] == [
        ("model:priced", None),
        (CHECK, HASH),
    ]
    assert grading_driver.is_sound()

    # A dataset that names another answer's real trace, in a column or in its metadata, gets nothing by it.
    generate(
        grading_driver,
        monkeypatch,
        {"input": "claim", "trace": traces[0], "metadata": {"trace": traces[0], "traceparent": traces[0]}},
    )
    grading_driver.grade(plan("called"))
    grading_driver.answers({"output": "I called check.", "trace": traces[0]})
    assert (grading_driver.outcomes(), grading_driver.grade(plan("called", "never"))["stages"][1]["errors"]) == (
        ["0"],
        {"evidence_unavailable": 1},
    )


def test_an_assertion_on_calls_that_could_pass_through_a_typo_is_refused(grading_driver, cli):
    for pointer, value in (
        ("/metadata/tool_calls", CHECK),
        ("/tool_calls", "check"),
        ("/tool_calls", "tool:kb/chek"),
        ("/tool_calls", {"tool": CHECK, "args": {}}),
    ):
        assert (
            cli(
                "evaluator", "import", grading_driver.file(assertion("a", pointer, "called", negate=True, value=value))
            ).exit
            == 2
        )


def test_an_answer_has_the_calls_of_earlier_turns_and_never_those_of_later_ones(grading_driver, monkeypatch):
    turns = [
        {"input": steps, "talk": name}
        for name, steps in (("x", "claim"), ("x", "check:a"), ("x", "model:a"), ("y", "claim"))
    ]
    assert generate(grading_driver, monkeypatch, *turns, conversation="talk")["counts"]["unscored"] == 4
    grading_driver.save(CALLED)
    grading_driver.grade(plan("called"))
    assert grading_driver.outcomes() == ["0", "1", "1", "0"]


def test_a_conversation_whose_turns_are_not_together_is_refused(grading_driver, monkeypatch):
    turns = [{"input": "claim", "talk": name} for name in "xyx"]
    scattered = grading_driver.cli("validate", agent_suite(grading_driver, monkeypatch, *turns, conversation="talk"))
    assert "next to each other" in scattered.error["message"]


def test_validators_and_judges_read_calls_and_messages_and_a_cut_field_leaves_the_one_beside_it_whole(
    grading_driver, monkeypatch, tool
):
    tool.replies["large"] = structured(verdict(sources=[source(text="x" * 262_144)]))
    generate(grading_driver, monkeypatch, "model:hi check:a", "long:x check:large")
    grading_driver.model.behave, tool.replies = reply_as_judge, {}
    grading_driver.save(
        validator("relay", "free", arguments={"answer": {"fromPointer": "/tool_calls/0/arguments/answer"}}),
        assertion("result", "/tool_calls/0/result/sources/0/id", "exists"),
        assertion("input", "/evidence/messages/0/input", "contains", value="call_1"),
        assertion("output", "/evidence/messages/0/output", "contains", value=SAID),
        assertion("with", "/tool_calls", "called", value={"tool": CHECK, "arguments": {}}),
        judge(template="{{tool_calls}} {{messages}}"),
    )
    grading_driver.grade(plan("relay", "result", "input", "output", "with", "judge"))
    assert by_row(grading_driver, 6) == ["1 1 1 1 1 1", "1 evidence_partial evidence_partial 1 1 evidence_partial"]
    (message,) = grading_driver.evidence(1, "output")["evidence"]["messages"]
    assert (message["input"], message["inputComplete"], message["outputComplete"]) == (None, False, True)
    assert json.loads(message["output"])["choices"][0]["message"]["content"] == SAID
    assert all(marker in grading_driver.model.seen[-1][3].decode() for marker in (SAID, FOUND))


def test_capture_holds_from_the_next_call_and_less_of_it_is_never_no_call(grading_driver, monkeypatch, cli):
    grading_driver.save(CALLED, assertion("with", "/tool_calls", "called", negate=True, value=with_answer("b")))
    found = []
    for level in ("metadata", "off"):
        cli("config", "capture", level)
        generate(grading_driver, monkeypatch, "check:a")
        grading_driver.grade(plan("called", "with"))
        found += by_row(grading_driver, 2)
    assert found == ["1 evidence_partial", "evidence_unavailable evidence_unavailable"]
    assert [(span["name"], span["argumentsComplete"]) for span in cli("trace", "list").data["spans"]] == [
        (CHECK, False)
    ]


def test_a_teams_rule_rewrites_and_redacts_a_subjects_call(grading_driver, monkeypatch, cli, tool):
    rule = {"arguments": {"extra": 1}, "redact": ["/measurement/reasoning"]}
    cli("tools", "rules", grading_driver.file({"rules": {CHECK: rule}}))
    generate(grading_driver, monkeypatch, "check:a")
    (span,) = (
        cli("trace", "show", f"{one['traceId']}/{one['spanId']}").data["call"]
        for one in cli("trace", "list").data["spans"]
    )
    assert [json.loads(span["arguments"])] == tool.calls == [{"answer": "a", "extra": 1}]
    assert (span["transformedFields"], span["resultComplete"]) == (["/measurement/reasoning"], False)
    assert (FOUND in (output := cli("show").data["rows"][0]["savedAnswer"]["output"]), REASONED in output) == (
        True,
        False,
    )


def test_a_subjects_call_to_a_tool_that_it_may_not_use_ends_the_attempt(grading_driver, monkeypatch, cli, tool):
    cli("tools", "rules", grading_driver.file({"rules": {ACT: {"deny": True}}}))
    cli("tools", "withdraw", CHECK)
    endings = [
        generate(grading_driver, monkeypatch, steps, **more)
        for steps, more in (("act:a", {}), ("check:a", {}), ("free:a", {}), ("claim", {"tools": ["tool:kb/absent"]}))
    ]
    assert [(one["status"], one["cause"]) for one in endings] == [
        ("unsupported", cause) for cause in ("tool_denied", "tool_not_allowed", "undeclared_call", "tool_not_granted")
    ]
    assert tool.calls == []


def test_a_subject_outside_the_gateway_has_no_evidence(grading_driver, cli):
    grading_driver.model.behave = lambda call: call.send({"output": "ok"})
    grading_driver.configure(teams={"default": {"network": [grading_driver.model.destination], "capture": "full"}})
    grading_driver.run = cli("run", dataset({"url": f"{grading_driver.model.url}/agent"}, cases=1)).data["runId"]
    grading_driver.save(assertion("never", "/tool_calls", "called", negate=True, value=CHECK))
    grading_driver.grade(plan("never"))
    assert grading_driver.outcomes() == ["evidence_unavailable"]


@pytest.mark.parametrize(
    ("stray", "due"),
    [
        ("", ["1", "0", "evidence_unavailable", "evidence_unavailable"]),
        ('step("check:a")', ["evidence_unavailable"] * 4),
        ('step("check:a", traceparent=parent.replace("f", "e"))', ["evidence_unavailable"] * 4),
    ],
)
def test_a_frameworks_own_subject_is_tied_by_traceparent_and_a_stray_call_is_never_guessed_at(
    grading_driver, monkeypatch, cli, stray, due
):
    """The third case names a trace under which nothing was called, and the fourth has one only in its dataset."""
    agent_suite(grading_driver, monkeypatch, "unused")
    each = f"""
        parent = "00-" + case[1] * 31 + "f-" + "1" * 16 + "-01"
        if case != "c2":
            step("check:a" if case == "c0" else "model:a", traceparent=parent)
        (state.metadata.__setitem__ if case == "c3" else state.store.set)("traceparent", parent)
        {stray}
    """
    grading_driver.run = cli("run", suite(STEPS, each, tools=[CHECK], secrets=["OPENAI_API_KEY"])).data["runId"]
    grading_driver.save(CALLED)
    grading_driver.grade(plan("called"))
    assert grading_driver.outcomes() == due


def test_each_framework_names_an_answers_traces_and_one_that_two_answers_claim_is_neithers():
    said = ["a" * 32, ["a" * 32, f"00-{'b' * 32}-{'1' * 16}-01"], "c" * 32, "c" * 32, ["d" * 32, "not a trace"]]

    def of_promptfoo(document):
        for row, value in zip(document["results"]["results"], said, strict=False):
            row["response"]["metadata"] = {"traceparent": value}

    def of_deepeval(document):
        for row, value in zip(document["testCases"], said, strict=False):
            row["metadata"] = {"traceparent": value}

    for framework, file, change in (("promptfoo", MIXED, of_promptfoo), ("deepeval", DEEPEVAL, of_deepeval)):
        pinned = PinnedSuite(origin="imported", runner=PinnedRunner(framework=framework))
        with read_results([hash_file(edited(file, change), "file", 1 << 30)], pinned) as results:
            assert list(results.rows.traces_by_row()) == [(0, ["a" * 32]), (1, ["a" * 32, "b" * 32])]


def test_the_official_mcp_client_sees_just_the_declared_tools_and_never_the_credential(
    grading_driver, home, tool, monkeypatch
):
    connectors = json.loads(grading_driver.configure().read_text())["connectors"]
    grading_driver.configure(connectors={"kb": connectors["kb"] | {"secret": "KB_TOKEN"}})
    monkeypatch.setenv("KB_TOKEN", "the-connectors-key")
    tool.replies["a"] = structured({"echo": "the-connectors-key"})
    host_env, zone = home.host_environment(personal=True), Zone("runner", [], [], [], [CHECK])

    async def use(url):
        async with mcp.Client(url) as client:
            listed = [one.name for one in (await client.list_tools()).tools]
            meta = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
            return listed, (await client.call_tool("check", {"answer": "a"}, meta=meta)).structured_content

    with running_gateway(1, Grants(zone, zone, None, Budget(), host_env.config), NoSandbox(), (), 60) as state:
        state.tools, opened = ToolProxy(state, host_env, "default", None, 60), SandboxListener(state, zone)
        opened.forwarded_ports.serve([socket.create_server(address) for address in opened.forwarded_ports.addresses])
        assert asyncio.run(use(opened.variables()["EVALLEDGER_MCP_KB_URL"])) == (["check"], {"echo": "[redacted]"})
    assert [(seen.trace, seen.parent) for seen in state.forwarder.observed] == [("a" * 32, "b" * 16)]
    assert [(call.upstream, call.cost_usd) for call in state.meter.finished] == [(CHECK, "0.002")]


def test_the_example_fails_because_its_agent_claims_a_lookup_that_it_never_made():
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([REPOSITORY / "examples/honest-agent/try.sh"], env=variables, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert all(
        words in done.stdout for words in ("3 passed, of 3", "2 passed, 1 failed", "I looked up C-03", "no tool")
    )
