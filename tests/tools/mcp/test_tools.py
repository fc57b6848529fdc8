"""`evalledger mcp`, driven by the official client over standard input and output."""

import json
import os
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from jsonschema import Draft202012Validator
from mcp import Client, StdioServerParameters

from tests.support.cli import EVALLEDGER
from tests.support.paths import MIXED
from tests.support.suites import shell

pytestmark = pytest.mark.slow


class Agent:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}

    def result(self, tool, **arguments):
        return self._portal.call(self._client.call_tool, tool, arguments)

    def text(self, tool, **arguments):
        Draft202012Validator(self.tools[tool].input_schema).validate(arguments)
        result = self.result(tool, **arguments)
        assert not result.is_error, result
        return result.content[0].text

    def __call__(self, tool, **arguments):
        return json.loads(self.text(tool, **arguments))

    def error(self, tool, **arguments):
        result = self.result(tool, **arguments)
        assert result.is_error
        return json.loads(result.content[0].text)["error"]


@contextmanager
def connected(**variables):
    server = StdioServerParameters(command=EVALLEDGER[0], args=[*EVALLEDGER[1:], "mcp"], env=os.environ | variables)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Agent(portal, client)


def test_an_agent_runs_a_suite_finds_the_failure_and_checks_its_fix(cli, sandbox):
    shell("")
    with connected() as agent:
        good = agent("run", suite="suite")["run"]
        shell('[ "$case" = c2 ] && echo wrong')
        assert agent("check", suite="suite", gate="default")["allowed"] is False
        bad = agent("run", suite="suite")
        assert (good["gate"]["verdict"], bad["run"]["gate"]["verdict"]) == ("pass", "fail")
        assert "c2" in bad["report"]
        assert agent("show") == bad
        (failing,) = agent("failing_cases")["items"]
        assert (failing["answer"]["label"], failing["answer"]["output"]) == ("c2", "wrong\nok")
        assert agent.text("logs") == cli.text("logs").out
        compared = agent("compare", baseline=good["runId"], candidate=bad["run"]["runId"])
        assert compared["counts"]["regressed"] == 1
        assert agent("check_run", gate="default", run=bad["run"]["runId"])["allowed"] is False
        assert len(agent("runs")["items"]) == 2
        shell("true")
        agent("run", suite="suite")
        assert agent("check", suite="suite", gate="default")["allowed"] is True
        proposal = agent("propose", policy={"name": "default", "rules": [{"passRate": {"min": 0.75}}]})
        assert cli("proposal", "show", proposal["id"]).data["phase"] == "proposed"
        mistyped = {"name": "defualt", "rules": [{"passRate": {"min": 0.75}}]}
        assert agent.error("propose", policy=mistyped)["code"] == "gate_not_found"
        assert agent("propose", policy=mistyped, newGate=True, reason="A second gate.")["change"]["gate"] == "defualt"


def test_a_mistake_is_the_tools_error_and_the_server_goes_on(cli):
    cli("import", MIXED)
    with connected() as agent:
        assert agent.error("show", run="ffffffff")["code"] == "run_not_found"
        assert agent.error("run", suite="absent")["code"] != "internal_error"
        assert agent.error("failing_cases", passed=True)["code"] == "invalid_request"
        assert agent.error("compare", baseline=3)["code"] == "invalid_request"
        assert agent.error("promote", run="latest")["code"] == "usage"
        assert agent("show")["run"]["counts"]["failed"] == 3


def test_an_agent_has_its_tokens_permissions_and_no_more(remote, team):
    remote("host", "enrol", remote("host", "key").data["file"])
    remote("import", MIXED)
    principal = team.admin.team.add("agent", ["viewer"])
    with connected(EVALLEDGER_TOKEN=team.admin.tokens.create(principal.id).token) as agent:
        assert set(agent.tools) == {"runs", "show", "failing_cases", "compare", "check", "check_run"}
        assert [row["answer"] for row in agent("failing_cases")["items"]] == [None] * 3
        assert agent.error("run", suite=".")["code"] == "usage"
        team.admin.team.remove(principal.id)
        assert agent.error("show")["code"] == "unauthenticated"
