"""What every runner must do, with the real framework in the real sandbox. The agent is `support/probe.py`."""

import json
import os
import secrets
import signal
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from evalledger_host.sandbox import supervisor
from tests.support.cli import processes_naming
from tests.support.paths import REPOSITORY, program, write
from tests.support.records import counts, event_bodies, exit_status_cause, files_holding
from tests.support.runner import RemoteRunner
from tests.support.suites import VERSIONS, configure, workflow
from tests.support.upstream import REAL_KEY, Upstream, reply_normally

pytestmark = pytest.mark.slow

PROBE = (REPOSITORY / "tests/support/probe.py").read_text()
EXPECTATION = "EXPECTATION-5e1b"
SEARCH_KEY = "search-REAL-77c0a1"

INSPECT = """
import anyio, probe
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

@solver
def agent():
    async def solve(state, generate):
        answer = await anyio.to_thread.run_sync(probe.answer, state.input_text, abandon_on_cancel=True)
        state.output = ModelOutput.from_content("agent", answer)
        return state
    return solve

@task
def suite():
    return Task([Sample(id=case, input=case, target="ok") for case in CASES], solver=agent(), scorer=match("exact"))
"""
DEEPEVAL = """
import probe, pytest
from deepeval import assert_test
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase

@pytest.mark.parametrize("case", CASES)
def test_agent(case):
    answer = probe.answer(case)
    assert_test(LLMTestCase(name=case, input=case, actual_output=answer, expected_output="ok"), [ExactMatchMetric()])
"""
PROMPTFOO_PROVIDER = """
import probe
def call_api(prompt, options, context):
    return {"output": probe.answer(prompt)}
"""
PYTEST = """
import probe, pytest

@pytest.mark.parametrize("case", CASES)
def test_agent(case):
    assert probe.answer(case) == "ok"
"""
COMMAND = """
import json, os, probe

with open(os.environ["EVALLEDGER_RESULTS"], "w", buffering=1) as results:
    for case in CASES:
        try:
            answer = probe.answer(case)
            row = {"output": answer, "passed": answer == "ok"}
        except RuntimeError as error:
            row = {"output": None, "error": str(error)}
        print(json.dumps({"id": case, "input": case, **row}), file=results)
"""


def inspect(cases):
    write("suite/task.py", f"CASES = {cases}  # {EXPECTATION}{INSPECT}")
    return {"entry": "task.py", "args": ["--model", "none", "--max-samples", "1", "--no-fail-on-error"]}


def deepeval(cases):
    write("suite/test_agent.py", f"CASES = {cases}  # {EXPECTATION}{DEEPEVAL}")
    return {"entry": "test_agent.py"}


def plain_pytest(cases):
    write("suite/test_agent.py", f"CASES = {cases}  # {EXPECTATION}{PYTEST}")
    return {"entry": "test_agent.py"}


def command(cases):
    write("suite/evaluate.py", f"CASES = {cases}  # {EXPECTATION}{COMMAND}")
    return {"command": ["python", "evaluate.py"]}


def promptfoo(cases):
    program("node")
    write("suite/provider.py", PROMPTFOO_PROVIDER)
    checks = [{"type": "equals", "value": "ok"}]
    tests = [{"description": case, "vars": {"case": case}, "assert": checks} for case in cases]
    config = {"description": EXPECTATION, "prompts": ["{{case}}"], "providers": ["file://provider.py"], "tests": tests}
    write("suite/config.json", json.dumps(config))
    return {"entry": "config.json", "args": ["-j", "1"]}


def dataset(cases):
    write("suite/cases.csv", "id,input,expected,note\n" + "".join(f"{one},{one},ok,{EXPECTATION}\n" for one in cases))
    return {"entry": "cases.csv", "scorer": "equals"}


SUITES = {
    "inspect": inspect,
    "deepeval": deepeval,
    "promptfoo": promptfoo,
    "pytest": plain_pytest,
    "command": command,
    "dataset": dataset,
    "remote": dataset,
}


@pytest.fixture(params=SUITES)
def world(request, embedded, home, sandbox, upstream, monkeypatch, tmp_path):
    """A dataset has no code of its own, so there the probe is the subject. Elsewhere it is both."""
    kind, daemon = request.param, f"daemon-{secrets.token_hex(8)}"
    is_dataset, mount = SUITES[kind] is dataset, write("mounted/data.txt", "x").parent.resolve()
    write("mounted.private", "x")
    variables = {"PLANTED": "1", "OPENAI_API_KEY": REAL_KEY, "SEARCH_TOKEN": SEARCH_KEY}
    with Upstream() as declared, Upstream() as undeclared, Upstream("127.0.0.2") as elsewhere:
        facts = {
            "hostKey": str(home.host_key), "keys": [REAL_KEY[::-1], SEARCH_KEY[::-1]], "daemon": daemon[::-1],
            "mount": str(mount), "declared": declared.url, "undeclared": undeclared.server_port,
            "elsewhere": elsewhere.url, "expectation": EXPECTATION[::-1],
        }  # fmt: skip
        reach = {"network": [declared.destination], "mounts": [str(mount)]}
        keys = {"OPENAI_API_KEY": {"url": f"{upstream.url}/v1"}, "SEARCH_TOKEN": {"url": declared.url}}
        own = {"secrets": ["OPENAI_API_KEY"], "env": {"FACTS": json.dumps(facts)}, **reach}
        remote = None
        if kind == "remote":
            remote = RemoteRunner(home, {"secrets": keys, **reach}, **variables)
        else:
            configure(home, secrets=keys, **reach)
            for name, value in variables.items():
                monkeypatch.setenv(name, value)

        def run(*cases, **environment):
            write("suite/agent.py", PROBE)
            write("suite/probe.py", PROBE)
            runner = SUITES[kind](list(cases)) | {"remote": "far"} if remote else SUITES[kind](list(cases))
            framework = "dataset" if is_dataset else kind
            runner |= {"framework": framework, "version": VERSIONS.get(framework)}
            subject = {"paths": ["agent.py"], "command": ["python", "agent.py"], "concurrency": 1, **own}
            environment |= {} if is_dataset else own | {"secrets": list(keys)}
            suite = workflow(runner, subject, len(cases) if kind == "command" else None, **environment)
            answer = embedded("run", suite, "--bundle-only", "--out", "bundle")
            verified = embedded("verify", "bundle").data
            assert (verified["status"], verified["counts"]) == (answer.data["status"], answer.data["counts"])
            assert (processes_naming(daemon), undeclared.seen, elsewhere.seen) == ([], [], [])
            assert [files_holding(key, tmp_path) for key in (REAL_KEY, SEARCH_KEY)] == [[], []]
            assert REAL_KEY not in answer.out + answer.err
            return answer

        yield SimpleNamespace(kind=kind, run=run, is_dataset=is_dataset, elsewhere=elsewhere)
        assert remote is None or remote.stop() == 0


def test_cases_pass_fail_and_break_and_a_suite_gets_what_it_declared_and_nothing_else(world, upstream):
    answer = world.run("pass", "fail", "break", "denials", "declared", "apart x" if world.is_dataset else "subject")
    unpassed = {row["label"]: row["outcome"] for row in answer.data["rows"]}
    label = "test_agent.py::test_agent[{}]".format if world.kind == "pytest" else str
    broken = {"test_agent[break]": "failed"} if world.kind == "deepeval" else {label("break"): "errored"}
    assert unpassed == {label("fail"): "failed"} | broken
    assert counts(answer) == {"planned": 6, "passed": 4, **Counter(unpassed.values())}, answer.data["rows"]
    assert exit_status_cause(answer) == (
        (1, "subject_error", "subject_failed") if world.is_dataset else (1, "succeeded", None)
    )
    assert (answer.data["isolation"], answer.data["subjectMode"]) == ("sandbox", "separate")
    calls = [(call["zone"], call["outcome"]) for call in event_bodies("call.finished")]
    first = "subject" if world.is_dataset else "runner"
    assert sorted(calls) == sorted([(first, "tunnelled"), (first, "answered"), ("subject", "answered")])
    metered = answer.data["metered"]
    assert (metered["inputTokens"], metered["outputTokens"]) == (upstream.tokens["input"], upstream.tokens["output"])


def when_it_stalls(upstream, action):
    def behave(call):
        if b"stall" not in call.body:
            return reply_normally(call)
        action()
        return upstream.stall(call)

    upstream.behave = behave


def test_a_suite_that_runs_out_of_time_is_ended_with_all_its_processes(world, upstream, monkeypatch):
    stalled = threading.Event()
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1_000 * stalled.is_set())
    monkeypatch.setattr(supervisor, "time", clock)
    monkeypatch.setattr(supervisor, "_GRACE_SECONDS", 0.2)
    when_it_stalls(upstream, stalled.set)
    # Another process's clock cannot be moved.
    answer = world.run("pass", "stall", timeoutSeconds=2 if world.kind == "remote" else 900)
    assert exit_status_cause(answer) == (3, "timed_out", "time_limit")
    assert "timeoutSeconds" in answer.data["explanation"]


def test_a_cancelled_suite_is_sealed_with_what_it_has_and_cannot_pass(world, upstream):
    when_it_stalls(upstream, lambda: os.kill(os.getpid(), signal.SIGINT))
    answer = world.run("pass", "stall", "fail")
    assert (exit_status_cause(answer), counts(answer)["passed"]) == ((3, "cancelled", "interrupted"), 1)
    assert (event_bodies("call.finished")[-1]["outcome"], answer.data["cost"]["coverage"]) == ("stalled", "unknown")


def test_a_link_in_the_output_is_never_followed(world, home):
    answer = world.run("link")
    # A subject's output folder is its own, and is never read.
    assert exit_status_cause(answer) == (
        (0, "succeeded", None) if world.is_dataset else (3, "runner_error", "unsafe_output")
    )
    assert files_holding(home.host_key.read_text(), Path("bundle")) == []


def test_an_undeclared_destination_ends_the_attempt_and_is_never_a_score(world):
    answer = world.run("undeclared")
    assert (exit_status_cause(answer), answer.data["counts"]["failed"]) == ((3, "unsupported", "undeclared_network"), 0)
    assert world.elsewhere.destination in answer.data["explanation"]
