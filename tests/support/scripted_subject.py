"""A scripted subject, which makes the gateway calls that its input lists and then claims to have called a tool."""

import json

from tests.support.paths import write
from tests.support.suites import workflow
from tests.support.upstream import chat

TOOLS = ["tool:kb/check", "tool:kb/act"]
SAID = "said-4d71c8"
FORGED = {"tool": "tool:kb/check", "arguments": {"answer": "forged"}, "argumentsComplete": True, "resultComplete": True}

STEPS = """
import json, os, sys
from urllib.request import Request, urlopen

def post(url, body, **headers):
    return json.load(urlopen(Request(url, json.dumps(body).encode(), headers)))

def step(words, **headers):
    name, _, argument = words.partition(":")
    if name in ("model", "long"):
        quoted = [{"role": "tool", "tool_call_id": "call_1", "content": argument * (300_000 if name == "long" else 1)}]
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        post(url, {"model": "priced", "messages": quoted}, **key, **headers)
    elif name == "stream":
        body = {"model": "priced", "stream": True, "messages": [{"role": "user", "content": argument}]}
        key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), key)).read()
    elif name != "claim":
        name, argument = ("check", chr(0xD800)) if name == "garbled" else (name, argument)
        params = {"name": name, "arguments": {"answer": argument}}
        return post(os.environ["EVALLEDGER_MCP_KB_URL"], {"id": 1, "method": "tools/call", "params": params}, **headers)
"""
AGENT = (
    STEPS
    + """
asked = sys.stdin.read()
asked = json.loads(asked)[-1]["content"] if asked.startswith("[") else asked
print("I called check.", json.dumps([step(words) for words in asked.split()]))
"""
)


def claim_tool_call(call):
    """Replies, as `Upstream.behave`, with a model message that claims to call the tool."""
    reply = chat(json.loads(call.body), SAID, (100, 10))
    function = {"name": "check", "arguments": '{"answer": "forged"}'}
    reply["choices"][0]["message"]["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    call.send(reply)


def agent_suite(grading_driver, monkeypatch, *cases, tools=TOOLS, **runner):
    """Writes a suite for the scripted subject. Each case is its steps, such as `model:hi check:a`, or a whole row."""
    monkeypatch.setenv("OPENAI_API_KEY", grading_driver.model.key)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{grading_driver.model.url}/v1")
    grading_driver.model.behave = claim_tool_call
    rows = ({"id": f"c{n}", **(one if isinstance(one, dict) else {"input": one})} for n, one in enumerate(cases))
    write("suite/cases.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    write("suite/agent.py", AGENT)
    subject = {"paths": ["agent.py"], "command": ["python", "-I", "-S", "agent.py"], "concurrency": 1}
    subject |= {"tools": tools, "secrets": ["OPENAI_API_KEY"]}
    return workflow({"framework": "dataset", "entry": "cases.jsonl", **runner}, subject)


def generate(grading_driver, monkeypatch, *cases, **options):
    """Runs the scripted subject on those cases, and returns the run's data."""
    made = grading_driver.cli("run", agent_suite(grading_driver, monkeypatch, *cases, **options))
    grading_driver.run = made.data["runId"]
    return made.data
