"""Small suites, host settings and result files, made for one test."""

import json
import textwrap
import uuid
from pathlib import Path

import yaml

from evalledger_host.workflows.scaffold import TESTED_VERSIONS as VERSIONS
from tests.support.places import MIXED, write

TASK = """
import os, pathlib, signal, socket, subprocess, sys, time
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

{setup}

@solver
def agent():
    async def solve(state, generate):
        case, answer = state.sample_id, "ok"
{each}
        state.output = ModelOutput.from_content("agent", answer)
        return state
    return solve

@task
def suite():
    dataset = [Sample(id=f"c{{number}}", input=f"question {{number}}", target="ok") for number in range(4)]
    return Task(dataset=dataset, solver=agent(), scorer=match(location="exact"))
"""


def suite(setup="", each="", args=(), **environment):
    """Four cases that pass, unless `setup` (at import) or `each` (with `case` and `answer`) interferes."""
    task = TASK.format(setup=textwrap.dedent(setup), each=textwrap.indent(textwrap.dedent(each), " " * 8))
    write("suite/task.py", task)
    arguments = ["--model", "none", "--max-samples", "1", *args]
    runner = {"framework": "inspect", "version": VERSIONS["inspect"], "entry": "task.py", "args": arguments}
    return workflow(runner, **environment)


def workflow(runner, subject=None, expect_cases=None, **environment):
    document = {"name": "probe", "runner": runner, "environment": environment, "expectCases": expect_cases}
    write("suite/evalledger.yaml", yaml.safe_dump(document | {"subject": subject and {"name": "agent", **subject}}))
    return Path("suite")


def dataset(subject, cases=4, runner=None, **environment):
    """Cases `c0`, `c1` and so on, which each expect `ok`. It starts far sooner than any framework."""
    write("suite/cases.csv", "id,input,expected\n" + "".join(f"c{number},c{number},ok\n" for number in range(cases)))
    runner = {"framework": "dataset", "entry": "cases.csv", "scorer": "equals", **(runner or {})}
    return workflow(runner, {"concurrency": 1, **subject}, **environment)


def shell(script, **options):
    """A dataset whose subject passes, unless `script`, which has `$case`, interferes."""
    return dataset({"command": ["sh", "-c", f"case=$(cat); {script}\necho ok"]}, **options)


def configure(home, teams=None, fees=None, **default_team):
    """The model `priced` costs $1,000 for a million tokens in, and $2,000 out."""
    prices = {"priced": {"input": 1_000, "output": 2_000}}
    document = {"teams": {"default": default_team, **(teams or {})}, "prices": prices, "fees": fees or {}}
    return write(home.home / "config.yaml", yaml.safe_dump(document))


def promptfoo_lines(count, name="many.jsonl"):
    """Distinct rows that all pass."""
    first = json.loads(MIXED.read_bytes())["results"]["results"][0]
    made = (
        first | {"id": str(uuid.uuid4()), "testCase": first["testCase"] | {"description": f"case {number}"}}
        for number in range(count)
    )
    return write(name, "".join(json.dumps(row) + "\n" for row in made))


def edited(source, change, name="edited.json"):
    document = json.loads(source.read_bytes())
    change(document)
    return write(name, json.dumps(document))
