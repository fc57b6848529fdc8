"""An ordinary Inspect task. Nothing in it knows about evalledger."""

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver
from router import route


@solver
def support_router():
    async def solve(state, generate):
        state.output = ModelOutput.from_content(model="router", content=route(state.input_text))
        return state

    return solve


@task
def routing():
    return Task(dataset=json_dataset("tickets.jsonl"), solver=support_router(), scorer=match(location="exact"))
