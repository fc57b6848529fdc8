"""The gateway captures every call, result and stream whole, or marks it as incomplete."""

import json

import pytest

from evalledger_host.connectors.redaction import WITHHELD, redacted
from evalledger_host.gateway.streams import StreamAssembler
from tests.support.fake_tool import structured
from tests.support.grading_driver import CHECK, assertion, plan, validator
from tests.support.scripted_subject import STEPS, agent_suite, generate
from tests.support.suites import suite
from tests.support.upstream import chat, events, messages, responses

pytestmark = pytest.mark.slow

NEVER = assertion("never", "/tool_calls", "called", negate=True, value=CHECK)
PRIVATE = json.dumps({"ssn": "private-91b0"})
STREAMED = {"model": "priced", "stream": True}


def text(*blocks, **more):
    return {"content": [{"type": "text", "text": block} for block in blocks], **more}


def chunks(*deltas):
    return events(*({"model": "priced", "choices": [{"index": 0, "delta": delta}]} for delta in deltas))


def spans(cli):
    listed = sorted(cli("trace", "list").data["spans"], key=lambda one: one["startedAt"])
    return [cli("trace", "show", f"{one['traceId']}/{one['spanId']}").data["call"] for one in listed]


def assembled(flavour, pieces):
    assembler = StreamAssembler(flavour)
    for byte in "".join(pieces).encode():
        assembler.feed(bytes([byte]))
    return json.loads(assembler.whole() or "null")


@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize(
    ("then", "due"),
    [
        ('step("check:a", traceparent=parent)', ["0", "1", "1", "1"]),
        ('step("check:a")', ["evidence_unavailable"] * 4),
        ('post(url, {"input": "check:a"})', ["evidence_unavailable"] * 4),
    ],
)
def test_a_call_that_a_suite_makes_beside_its_subjects_answer_is_not_missed(
    grading_driver, monkeypatch, cli, then, due
):
    agent_suite(grading_driver, monkeypatch, "unused")
    each = f"""
        parent = post(url := os.environ["EVALLEDGER_SUBJECT_URL"], {{"input": "claim"}})["traceparent"]
        state.store.set("traceparent", parent)
        if case == "c0":
            {then}
    """
    subject = {"paths": ["agent.py"], "command": ["python", "-I", "-S", "agent.py"], "tools": [CHECK]}
    grading_driver.run = cli("run", suite(STEPS, each, subject=subject, tools=[CHECK])).data["runId"]
    grading_driver.save(NEVER)
    grading_driver.grade(plan("never"))
    assert grading_driver.outcomes() == due


@pytest.mark.usefixtures("sandbox")
def test_a_pattern_that_could_never_match_is_a_fault_even_when_negated(grading_driver, monkeypatch, cli):
    slips = [{"tool": CHECK, "error": True}, {"tool": CHECK, "error": "failed"}, {"tool": CHECK, "arguments": "{}"}]
    patterns = [*slips, "tool:bk/check", {"tool": CHECK, "error": "tool_failed"}, CHECK]
    generate(grading_driver, monkeypatch, *({"input": "check:a", "metadata": {"call": one}} for one in patterns))
    grading_driver.save(assertion("never", "/tool_calls", "called", negate=True, fromPointer="/metadata/call"))
    grading_driver.grade(plan("never"))
    assert grading_driver.outcomes() == [*["assertion_fault"] * 4, "1", "0"]
    for slip in slips:
        assert (
            cli("evaluator", "import", grading_driver.file(assertion("a", "/tool_calls", "called", value=slip))).exit
            == 2
        )


@pytest.mark.usefixtures("sandbox")
def test_a_call_that_the_gateway_refuses_is_still_a_call(grading_driver, monkeypatch, cli, tool):
    generate(grading_driver, monkeypatch, "garbled")
    grading_driver.save(NEVER)
    grading_driver.grade(plan("never"))
    assert (grading_driver.outcomes(), tool.calls) == (["0"], [])
    assert [(span["error"], span["argumentsComplete"]) for span in spans(cli)] == [("invalid_arguments", False)]


@pytest.mark.usefixtures("sandbox")
def test_a_result_that_a_rule_cannot_be_applied_to_is_withheld(grading_driver, monkeypatch, cli, tool):
    tool.replies = {
        "error": text(PRIVATE, isError=True),
        "two": text(PRIVATE, "1 record"),
        "wrapped": text(PRIVATE, structuredContent={"result": PRIVATE}),
        "both": text(PRIVATE, structuredContent={"ok": True}),
        "plain": text(PRIVATE),
        "without": structured({"ok": True}),
    }
    cli("tools", "rules", grading_driver.file({"rules": {CHECK: {"redact": ["/ssn"]}}}))
    generate(grading_driver, monkeypatch, " ".join(f"check:{name}" for name in tool.replies))
    assert [(json.loads(span["result"]), span["resultComplete"]) for span in spans(cli)] == [
        *[(WITHHELD, False)] * 4,
        ({"ssn": "[redacted]"}, False),
        ({"ok": True}, True),
    ]
    output = cli("show").data["rows"][0]["savedAnswer"]["output"]
    assert ("private-" in output, output.count("withheld")) == (False, 4)


def test_a_validators_result_that_a_rule_cannot_be_applied_to_is_withheld(grading_driver, cli, tool):
    tool.replies["wrapped"] = text(PRIVATE, structuredContent={"result": PRIVATE})
    cli("tools", "rules", grading_driver.file({"rules": {CHECK: {"redact": ["/ssn"]}}}))
    grading_driver.save(validator())
    grading_driver.answers("wrapped")
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), "private-" in json.dumps(spans(cli))) == (["evidence_partial"], False)


def test_a_redaction_that_points_into_text_or_a_list_withholds_the_result():
    for payload, pointer in (({"result": PRIVATE}, "/result/ssn"), ([{"ssn": 1}], "/ssn"), (PRIVATE, "/ssn")):
        assert redacted(payload, [pointer]) == (WITHHELD, [pointer])


def test_a_redaction_of_an_absent_field_changes_nothing():
    for payload in ({"people": []}, {"people": None}, {"people": [{}]}):
        assert redacted(payload, ["/people/0/ssn"]) == (payload, [])


@pytest.mark.usefixtures("sandbox")
def test_a_result_that_says_two_things_is_kept_with_both_and_is_not_whole(grading_driver, monkeypatch, cli, tool):
    tool.replies = {
        "differs": text("do otherwise", structuredContent={"ok": True}),
        "error": text(structuredContent={"ok": False}, isError=True),
        "same": text('{"ok": true}', structuredContent={"ok": True}),
        "text": text("yes", structuredContent={"result": "yes"}),
        "list": text("a", "2", structuredContent={"result": ["a", 2]}),
    }
    generate(grading_driver, monkeypatch, " ".join(f"check:{name}" for name in tool.replies))
    found = spans(cli)
    assert [span["resultComplete"] for span in found] == [False, False, True, True, True]
    assert json.loads(found[0]["result"]) == tool.replies["differs"]


@pytest.mark.usefixtures("sandbox")
def test_a_streamed_reply_is_read_as_one_text_however_many_its_pieces(grading_driver, monkeypatch, cli):
    done = "data: [DONE]\n\n"
    replies = {
        "split": [*chunks(*({"content": part} for part in ("for", "bid", "den"))), done],
        "long": [*chunks(*[{"content": "word "}] * 4_000), done],
        "cut": chunks({"content": "for"}),
    }
    made = agent_suite(grading_driver, monkeypatch, *(f"stream:{name}" for name in replies))
    grading_driver.model.behave = lambda call: call.send(replies[json.loads(call.body)["messages"][0]["content"]])
    grading_driver.run = cli("run", made).data["runId"]
    grading_driver.save(assertion("clean", "/evidence/messages/0/output", "contains", negate=True, value="forbidden"))
    grading_driver.grade(plan("clean"))
    assert grading_driver.outcomes() == ["0", "1", "evidence_partial"]


def test_a_stream_is_assembled_only_if_it_is_whole_and_readable():
    for flavour, form, said in (
        ("chat", chat, lambda reply: reply["choices"][0]["message"]["content"]),
        ("responses", responses, lambda reply: reply["output"][0]["content"][0]["text"]),
        ("default", messages, lambda reply: reply["content"][0]["text"]),
    ):
        *pieces, last = form(STREAMED, "héllo", (1, 2))
        assert said(assembled(flavour, [piece.replace("\n", "\r\n") for piece in (*pieces, last)])) == "héllo"
        for ending in ([], ["data: {\n\n", last], [*events({"type": "error", "error": {"code": 1}}), last]):
            assert assembled(flavour, [*pieces, *ending]) is None


def test_a_streamed_tool_call_is_assembled_from_its_pieces():
    parts = ({"name": "f", "arguments": '{"a"'}, {"arguments": ":1}"})
    pieces = chunks(*({"role": "assistant", "tool_calls": [{"index": 0, "function": part}]} for part in parts))
    assert assembled("chat", [*pieces, "data: [DONE]"])["choices"][0]["message"] == {
        "role": "assistant",
        "tool_calls": [{"index": 0, "function": {"name": "f", "arguments": '{"a":1}'}}],
    }


def test_an_untied_answer_is_told_of_an_enrichment_only_where_there_is_one(grading_driver):
    grading_driver.save(NEVER)
    grading_driver.answers("yes")
    grading_driver.grade(plan("never"))
    shown = json.dumps(grading_driver.evidence(0, "never"))
    assert ("a trace that no other does" in shown, "evidenceFrom: enrichment" in shown) == (True, False)
