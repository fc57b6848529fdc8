"""Watches a runner until it ends, is cancelled or passes a limit."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from evalledger_host.sandbox.output import is_larger_than
from evalledger_host.sandbox.process import ProcessTree, Workspace
from evalledger_schemas.events import AttemptStatus
from evalledger_schemas.workflow import Environment

_CHECK_SECONDS = 0.1
# Time for an interrupted framework to write down what it has.
_GRACE_SECONDS = 5
_PROGRESS_SECONDS = 30


@dataclass(frozen=True)
class Stop:
    """Why an attempt did not succeed."""

    status: AttemptStatus
    cause: str | None
    explanation: str


@dataclass(frozen=True)
class Ending:
    """A signal's number is given as a shell gives it, plus 128."""

    stop: Stop | None
    exit_code: int
    duration_ms: int


def _holds_more_than(members: list[psutil.Process], limit: int) -> bool:
    """Forked workers share most of their pages. Counting each page once is slow, so it only confirms."""
    resident = {}
    for member in members:
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) > limit:
        for member, size in resident.items():
            with suppress(psutil.Error):
                resident[member] = getattr(member.memory_full_info(), "pss", size)
    return sum(resident.values()) > limit


def _exhausted(tree: ProcessTree, workspace: Workspace, limits: Environment) -> Stop | None:
    members = tree.members()
    if len(members) > limits.max_processes:
        cause, setting = "process_limit", f"maxProcesses: {limits.max_processes}"
    elif _holds_more_than(members, limits.memory_mb << 20):
        cause, setting = "memory_limit", f"memoryMb: {limits.memory_mb}"
    elif is_larger_than(workspace.writable, limits.max_output_mb << 20):
        cause, setting = "output_limit", f"maxOutputMb: {limits.max_output_mb}"
    else:
        return None
    return Stop("resource_exhausted", cause, f"the suite went past `{setting}`; the workflow's `environment` sets it")


def supervise(
    tree: ProcessTree,
    workspace: Workspace,
    limits: Environment,
    is_cancelled: Callable[[], bool],
    progress: Callable[[str], None],
) -> Ending:
    """The whole tree has ended when this returns."""
    start, stop, give_up_at, reported = time.monotonic(), None, None, 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            tree.process.wait(_CHECK_SECONDS)
        elapsed = time.monotonic() - start
        if stop is None:
            if is_cancelled():
                stop = Stop("cancelled", "interrupted", "the run was interrupted")
            elif elapsed > limits.timeout_seconds:
                stop = Stop(
                    "timed_out",
                    "time_limit",
                    f"the suite went past `timeoutSeconds: {limits.timeout_seconds}`",
                )
            if stop:
                progress(f"Stopping the suite; it has {_GRACE_SECONDS} s to write down what it has")
                tree.interrupt()
                give_up_at = elapsed + _GRACE_SECONDS
        exhausted = _exhausted(tree, workspace, limits)
        if exhausted or tree.process.returncode is not None or (give_up_at and elapsed > give_up_at):
            break
        if elapsed // _PROGRESS_SECONDS > reported:
            reported += 1
            progress(f"Still running after {reported * _PROGRESS_SECONDS} s")
    tree.kill()
    code = tree.process.returncode
    return Ending(stop or exhausted, code if code >= 0 else 128 - code, round(elapsed * 1000))
