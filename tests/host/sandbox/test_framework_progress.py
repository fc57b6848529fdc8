"""Each framework's script counts its cases as they finish."""

import pytest

from tests.support.paths import write
from tests.support.suites import VERSIONS, suite, workflow

pytestmark = pytest.mark.slow

PROMPTFOO = """
prompts: ["{{word}}"]
providers: [echo]
tests: [{vars: {word: a}, assert: [{type: equals, value: a}]}, {vars: {word: b}, assert: [{type: equals, value: b}]}]
"""
DEEPEVAL = """
import pathlib, pytest

@pytest.mark.parametrize("number", range(3))
def test_writes_beside_itself(number):
    pathlib.Path(__file__).with_name(f"report-{number}.txt").write_text("done")
"""


def inspect():
    return suite(args=["--epochs", "2"]), 8


def promptfoo():
    write("suite/config.yaml", PROMPTFOO)
    runner = {"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.yaml"}
    return workflow(runner | {"args": ["--repeat", "2"]}), 4


def deepeval():
    write("suite/test_agent.py", DEEPEVAL)
    runner = {"framework": "deepeval", "version": VERSIONS["deepeval"], "entry": "test_agent.py"}
    return workflow(runner | {"args": ["-n", "2"]}), 3


@pytest.mark.parametrize("make", [inspect, promptfoo, deepeval])
def test_the_last_count_is_that_of_the_runs_rows(embedded, sandbox, make):
    folder, cases = make()
    answer = embedded("run", folder, "--bundle-only")
    assert f"{cases} of {cases} cases in " in answer.err
    assert (answer.data["counts"]["planned"], answer.data["counts"]["failed"]) == (cases, 0)
