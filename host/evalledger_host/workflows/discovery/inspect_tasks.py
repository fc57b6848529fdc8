"""Reads an Inspect task file: whether it is one, which models it names, and whether it needs to be given one."""

import ast
from collections.abc import Iterator

from evalledger_host.workflows.discovery.python_code import (
    calls_in,
    imported_names,
    imported_packages,
    keyword_of,
    last_name,
)
from evalledger_host.workflows.discovery.reach import Reach

_SOLVERS_THAT_GENERATE = {
    "generate", "multiple_choice", "self_critique", "basic_agent", "react", "bridge", "agent_bridge", "generate_loop",
}  # fmt: skip
_GRADERS = {"model_graded_qa", "model_graded_fact"}


def has_task(tree: ast.Module) -> bool:
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    is_task = any(last_name(one) == "task" for function in functions for one in function.decorator_list)
    return is_task and "inspect_ai" in imported_packages(tree)


def _calls(reach: Reach) -> list[ast.Call]:
    return [call for file in reach.python.values() for call in calls_in(file.used)]


def _uses_default_model(call: ast.Call) -> bool:
    name = last_name(call)
    if name == "Task":
        return keyword_of(call, "solver", "plan") is None and len(call.args) < 3
    if name == "get_model" or name in _GRADERS:
        return not call.args and keyword_of(call, "model") is None
    # `model.generate(...)` is judged by the `get_model` that made the model.
    return name in _SOLVERS_THAT_GENERATE and not (name == "generate" and isinstance(call.func, ast.Attribute))


def needs_model(reach: Reach) -> bool:
    """Says whether a task asks the model that Inspect is started with."""
    calls = _calls(reach)
    tasks = [call for call in calls if last_name(call) == "Task"]
    if tasks and all(keyword_of(task, "model") for task in tasks):
        return False
    imported = {name for file in reach.python.values() for name in imported_names(file.used)}
    has_ready_made_parts = any(name.startswith(("inspect_evals.", "inspect_swe.")) for name in imported)
    return has_ready_made_parts or any(map(_uses_default_model, calls))


def named_models(reach: Reach) -> Iterator[str]:
    """Yields the models that the tasks and their scorers name themselves."""
    for file in reach.python.values():
        for call in calls_in(file.used):
            if last_name(call) in ("Task", "get_model", *_GRADERS):
                first = call.args[0] if call.args and last_name(call) == "get_model" else None
                if model := file.constants.value(keyword_of(call, "model") or first):
                    yield model


def needs_docker(reach: Reach) -> bool:
    sandboxes = [keyword_of(call, "sandbox") for call in _calls(reach) if last_name(call) == "Task"]
    return any(sandbox and "'docker'" in ast.unparse(sandbox) for sandbox in sandboxes)
