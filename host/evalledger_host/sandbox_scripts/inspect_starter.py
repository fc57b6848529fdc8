"""Starts Inspect's command line, and notes how many tasks it sets out to run.

Inspect exits 0 when a task fails before its log is written, and no other log mentions that task.
It also notes the scores that a `multi_scorer` joins, because most reducers drop a failed one without a trace.
It runs on the project's own Python, from 3.9, and its own Inspect.
"""

import os
import runpy
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _note_progress(line: str) -> None:
    with suppress(OSError), Path(os.environ["EVALLEDGER_PROGRESS"]).open("a", encoding="ascii") as progress:
        progress.write(f"{line}\n")


def _name_unreached_hosts() -> None:
    """Prints each host that cannot be looked up, since a suite may have no gateway to say so and httpx does not."""
    look_up = socket.getaddrinfo

    @cache
    def tell(host: Any, port: Any) -> None:
        name = host.decode(errors="replace") if isinstance(host, bytes) else host
        os.write(2, f"evalledger: could not look up {name}:{port}\n".encode(errors="replace"))

    @wraps(look_up)
    def looking_up(host: Any, port: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return look_up(host, port, *arguments, **options)
        except socket.gaierror:
            tell(host, port)
            raise

    socket.getaddrinfo = looking_up


def _count_tasks(note: Path) -> None:
    """Registers a hook that keeps the number of tasks in the file `note`, and notes the progress of their samples."""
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

        async def on_task_start(self, data: Any) -> None:
            samples = getattr(data.spec.dataset, "sample_ids", None) or ()
            _note_progress(f"planned {len(samples) * (data.spec.config.epochs or 1)}")

        async def on_sample_end(self, data: Any) -> None:
            _note_progress("done")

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
    _name_unreached_hosts()
    _watch_multi_scorers()
    if find_spec("inspect_ai.hooks"):
        _count_tasks(Path(os.environ["EVALLEDGER_TASK_COUNT"]))
    runpy.run_module("inspect_ai._cli.main", run_name="__main__", alter_sys=True)
