"""Small Inspect suites, and result files, made for one test."""

import json
import textwrap
import uuid
from pathlib import Path

import yaml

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
    runner = {"framework": "inspect", "version": "0.3.298", "entry": "task.py", "args": arguments}
    write("suite/evalledger.yaml", yaml.safe_dump({"name": "probe", "runner": runner, "environment": environment}))
    return Path("suite")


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
