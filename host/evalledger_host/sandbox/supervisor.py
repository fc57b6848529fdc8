"""Watches a runner until it ends, is cancelled or exceeds a limit."""

import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from evalledger_host.sandbox.failures import AttemptEnding, AttemptFailure
from evalledger_host.sandbox.output import written_bytes
from evalledger_host.sandbox.process import ProcessTree, Workspace
from evalledger_host.sandbox.progress import CaseProgress
from evalledger_schemas.workflow import Environment

_CHECK_SECONDS = 0.1
# Time for an interrupted framework to save its results.
_GRACE_SECONDS = 5
# Output is measured again after this many times as long as measuring it took.
_REST_FACTOR = 10
_LONGEST_REST_SECONDS = 2


def _uses_more_memory_than(members: list[psutil.Process], limit: int) -> bool:
    """Says whether the processes together use more than `limit` bytes.

    Forked workers share most of their pages. Counting each page once is slow, so that is done only to confirm.
    """
    resident = {}
    for member in members:
        with suppress(psutil.Error):
            resident[member] = member.memory_info().rss
    if sum(resident.values()) > limit:
        for member, size in resident.items():
            with suppress(psutil.Error):
                resident[member] = getattr(member.memory_full_info(), "pss", size)
    return sum(resident.values()) > limit


class _OutputMeter:
    """Measures what an attempt has written. A suite of many files is measured less often, to leave it the processor."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._next_check = 0.0

    def is_past(self, limit: int, trees: list[ProcessTree]) -> bool:
        """Says whether more than `limit` bytes were written. It always measures once the first tree has ended."""
        start = time.monotonic()
        if start < self._next_check and trees[0].process.returncode is None:
            return False
        size = written_bytes(self._workspace.writable, limit, {})
        size += sum(tree.layer.written_bytes(limit) for tree in trees)
        self._next_check = start + min((time.monotonic() - start) * _REST_FACTOR, _LONGEST_REST_SECONDS)
        return size > limit


def _exceeded_limit(trees: list[ProcessTree], output: _OutputMeter, limits: Environment) -> AttemptFailure | None:
    members = [member for tree in trees for member in tree.members()]
    if len(members) > limits.max_processes:
        cause, setting = "process_limit", f"maxProcesses: {limits.max_processes}"
    elif _uses_more_memory_than(members, limits.memory_mb << 20):
        cause, setting = "memory_limit", f"memoryMb: {limits.memory_mb}"
    elif output.is_past(limits.max_output_mb << 20, trees):
        cause, setting = "output_limit", f"maxOutputMb: {limits.max_output_mb}"
    else:
        return None
    return AttemptFailure(
        "resource_exhausted", cause, f"the suite went past `{setting}`; the workflow's `environment` sets it"
    )


def supervise(
    tree: ProcessTree,
    workspace: Workspace,
    limits: Environment,
    interruption: Callable[[], AttemptFailure | None],
    companions: Callable[[], Iterable[ProcessTree]],
    progress: Callable[[str], None],
) -> AttemptEnding:
    """Waits for a runner's process tree, kills what is left of it, and returns how it ended.

    `interruption` returns a reason to stop early. `companions` returns other trees that share the runner's limits.
    """
    start = time.monotonic()
    failure = None
    kill_at = None
    cases = CaseProgress(workspace.temporary, progress)
    output = _OutputMeter(workspace)
    while True:
        with suppress(subprocess.TimeoutExpired):
            tree.process.wait(_CHECK_SECONDS)
        elapsed = time.monotonic() - start
        if failure is None:
            failure = interruption()
            if failure is None and elapsed > limits.timeout_seconds:
                message = f"the suite went past `timeoutSeconds: {limits.timeout_seconds}`"
                failure = AttemptFailure("timed_out", "time_limit", message)
            if failure:
                progress(f"Stopping the suite; it has {_GRACE_SECONDS} s to save its results")
                tree.interrupt()
                kill_at = elapsed + _GRACE_SECONDS
        exceeded = _exceeded_limit([tree, *companions()], output, limits)
        if exceeded or tree.process.returncode is not None or (kill_at and elapsed > kill_at):
            break
        cases.update(elapsed)
    tree.kill()
    cases.finish(elapsed)
    code = tree.process.returncode
    return AttemptEnding(failure or exceeded, code if code >= 0 else 128 - code, round(elapsed * 1000))
