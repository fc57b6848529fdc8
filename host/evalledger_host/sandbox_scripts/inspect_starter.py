"""Starts Inspect's command line, and notes how many tasks it sets out to run.

Inspect exits 0 when a task fails before its log is written, and no other log mentions that task.
It also notes the scores that a `multi_scorer` joins, because most reducers drop a failed one without a trace.
"""

import os
import runpy
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _count_tasks(note: Path) -> None:
    """Registers a hook that keeps the number of tasks in the file `note`."""
    module: Any = import_module("inspect_ai.hooks")
    tasks_of_run: dict[str, int] = {}

    def at_least(run: str, tasks: int) -> None:
        tasks_of_run[run] = max(tasks, tasks_of_run.get(run, 0))
        note.write_text(str(sum(tasks_of_run.values())), encoding="ascii")

    class TaskCount(module.Hooks):  # type: ignore[misc]
        async def on_run_start(self, data: Any) -> None:
            at_least(data.run_id, len(data.task_names))

        async def on_run_end(self, data: Any) -> None:
            at_least(data.run_id, len(data.logs))  # A run may add tasks as it goes.

    # In some versions, a hook that is already registered keeps those of installed packages from being loaded.
    import_module("inspect_ai.hooks._hooks").get_all_hooks()
    module.hooks(name="evalledger", description="Counts the tasks.")(TaskCount)


def _member(score: Any) -> dict[str, Any]:
    metadata = score.metadata or {}
    return {
        "value": score.value,
        "reason": getattr(score, "reason", None),
        "explanation": (score.explanation or "")[:1000],
        "metadata": {
            key: metadata[key] for key in ("unscored_reason", "panel", "evalledger_members") if key in metadata
        },
    }


def _noting_members(reduce: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Wraps a reducer, so that the score which it returns lists in its metadata those that it joined."""

    @wraps(reduce)
    def reducing(scores: list[Any]) -> Any:
        members = list(map(_member, scores))
        reduced = reduce(scores)
        return reduced.model_copy(update={"metadata": (reduced.metadata or {}) | {"evalledger_members": members}})

    return reducing


def _watch_multi_scorers() -> None:
    module: Any = import_module("inspect_ai.scorer._multi")
    if create := getattr(module, "create_reducers", None):
        module.create_reducers = lambda reducers: list(map(_noting_members, create(reducers)))


if __name__ == "__main__":
    _watch_multi_scorers()
    if find_spec("inspect_ai.hooks"):
        _count_tasks(Path(os.environ["EVALLEDGER_TASK_COUNT"]))
    runpy.run_module("inspect_ai._cli.main", run_name="__main__", alter_sys=True)
