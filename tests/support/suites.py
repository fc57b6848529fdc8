"""Writes small suites, host settings and result files for one test."""

import json
import random
import textwrap
import uuid
from pathlib import Path

import yaml

from evalledger_host.workflows.scaffold import TESTED_VERSIONS as VERSIONS
from tests.support.paths import MIXED, write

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
    """Writes an Inspect suite of four cases that pass, unless the given code interferes.

    `setup` runs at import, and `each` for each case, with the variables `case` and `answer`.
    """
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
    """Writes a dataset suite whose cases `c0`, `c1` and so on expect `ok`. It starts far sooner than any framework."""
    write("suite/cases.csv", "id,input,expected\n" + "".join(f"c{number},c{number},ok\n" for number in range(cases)))
    runner = {"framework": "dataset", "entry": "cases.csv", "scorer": "equals", **(runner or {})}
    return workflow(runner, {"concurrency": 1, **subject}, **environment)


def shell(script, **options):
    """Writes a dataset suite whose shell subject passes, unless `script`, which can read `$case`, interferes."""
    return dataset({"command": ["sh", "-c", f"case=$(cat); {script}\necho ok"]}, **options)


def configure(home, teams=None, fees=None, **default_team):
    """Writes the home's config.yaml. The model `priced` costs $1,000 for a million tokens in, and $2,000 out."""
    prices = {"priced": {"input": 1_000, "output": 2_000}}
    document = {"teams": {"default": default_team, **(teams or {})}, "prices": prices, "fees": fees or {}}
    return write(home.home / "config.yaml", yaml.safe_dump(document))


def promptfoo_lines(count, name="many.jsonl"):
    """Writes a Promptfoo JSON Lines result of distinct rows that all pass."""
    first = json.loads(MIXED.read_bytes())["results"]["results"][0]
    made = (
        first | {"id": str(uuid.uuid4()), "testCase": first["testCase"] | {"description": f"case {number}"}}
        for number in range(count)
    )
    return write(name, "".join(json.dumps(row) + "\n" for row in made))


def edited(source, change, name="edited.json"):
    """Writes a copy of a JSON file, after `change` has edited it in place."""
    document = json.loads(source.read_bytes())
    change(document)
    return write(name, json.dumps(document))


def long_answers(size):
    """Writes a Promptfoo result whose ten outputs differ, and each have about that many bytes. Returns both."""
    outputs = [random.Random(row).randbytes(size // 2).hex()[:-20] + ' "quoted"\n' for row in range(10)]
    outputs[1::2] = [output + "caf\xe9 \U0001f600" for output in outputs[1::2]]  # The file has these as escapes.

    def lengthen(document):
        for result, output in zip(document["results"]["results"], outputs, strict=True):
            result["response"]["output"] = output

    return edited(MIXED, lengthen), outputs
