"""Times commands and calls, measures memory, and reports each figure against its target."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.http_client import Connection, Request

EVALLEDGER = [sys.executable, "-P", "-m", "evalledger"]


@dataclass(frozen=True)
class CommandResult:
    """A finished command's duration, peak memory and standard output."""

    seconds: float
    peak_megabytes: float
    output: str


# A process starts with its parent's memory as its peak, so commands are started from this small launcher.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
"""


def measure(
    command: Sequence[str | Path], variables: Mapping[str, str], folder: Path, exit_code: int = 0
) -> CommandResult:
    """Runs a command and measures it.

    The peak memory is that of its largest process, among itself and the children that it waited for.
    """
    launched: list[str | Path] = [sys.executable, "-I", "-S", "-c", _LAUNCHER, *command]
    # A preloader that is still loading would slow whatever is timed next.
    environment = {**os.environ, "EVALLEDGER_PRELOAD_SECONDS": "0", **variables}
    done = subprocess.run(launched, env=environment, cwd=folder, capture_output=True, text=True, check=True)
    code, seconds, peak = done.stderr.split()[-3:]
    if int(code) != exit_code:
        raise SystemExit(f"{command} exited with {code}:\n{done.stdout}{done.stderr}")
    return CommandResult(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, done.stdout)


def report(name: str, value: float, limit: float, detail: str, at_least: bool = False) -> bool:
    """Prints a figure beside its target, and returns whether it met the target."""
    met, bound = (value >= limit, "at least") if at_least else (value <= limit, "at most")
    print(f"{'ok    ' if met else 'MISSED'}  {name:<48}{value:>7.2f}  ({bound} {limit:g})  {detail}", flush=True)
    return met


def median_seconds(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Returns each call's median time. The calls take turns, so that a busy moment affects them alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def seconds_until_ready(url: str, path: str, start: float) -> float:
    """Polls the server until it responds, and returns the seconds since `start`."""
    while time.perf_counter() - start < 300:
        with suppress(ConnectionError), closing(Connection(url)) as connection:
            connection.send(Request("GET", path, None, {}))
            return time.perf_counter() - start
        time.sleep(0.02)
    raise SystemExit(f"{url} was never ready")


def resident_megabytes(pid: int) -> float:
    """Returns the resident memory of a process and its descendants. Shared pages count once for each."""
    process = psutil.Process(pid)
    return float(sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))) / 1e6
