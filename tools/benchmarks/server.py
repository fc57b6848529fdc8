"""Benchmarks a default `serve` over loopback, on its embedded database with fsync on."""

import time
from collections.abc import Callable
from pathlib import Path

import httpx2

from benchmarks.ledger_load import running_server, summary_reader
from benchmarks.measurement import median_seconds, report

ROUNDS = 5


def summary_time(scratch: Path) -> bool:
    """Times reading the summary of a run of 100,000 rows against one of 1,000."""
    with running_server(scratch / "summary") as (client, server):
        large, small = median_seconds([summary_reader(client, server, rows) for rows in (100_000, 1_000)], 300)
    return report(
        "summary of 100,000 rows / of 1,000", large / small, 1.1, f"{large * 1e3:.2f} ms / {small * 1e3:.2f} ms"
    )


_HANGING_TASK = """
import os, pathlib, signal, time
from inspect_ai import task
signal.signal(signal.SIGINT, lambda *_: os._exit(1))
pathlib.Path("/out/waiting").touch()
time.sleep(600)
@task
def hanging(): ...
"""
_HANGING_WORKFLOW = (
    "name: hanging\nrunner: {framework: inspect, version: 0.3.298, entry: task.py, args: [--model, none]}\n"
)


def _seconds_until(condition: Callable[[], bool]) -> float:
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() - start > 120:
            raise SystemExit("it never happened")
        time.sleep(0.01)
    return time.perf_counter() - start


def delays(scratch: Path) -> bool:
    """Measures the worst delay from an append to its checkpoint, and from a cancellation to the run's seal."""
    suite = scratch / "hanging"
    suite.mkdir()
    (suite / "task.py").write_text(_HANGING_TASK)
    (suite / "evalledger.yaml").write_text(_HANGING_WORKFLOW)
    signed, cancelled = [], []
    home = scratch / "delays"
    with running_server(home) as (client, server), httpx2.Client(base_url=server["url"]) as http:
        for _ in range(ROUNDS):
            run = client.submit(suite).run_id
            _seconds_until(lambda: any(home.glob("work/*/*/writable/out/waiting")))
            client.runs.cancel(run)
            cancelled.append(_seconds_until(lambda: not any(home.glob("work/*/*/writable/out/waiting"))))
            for _ in range(4):
                client.tokens.create("admin")
                signed.append(_seconds_until(lambda: "checkpoint_lag_teams 0.0" in http.get("/metrics").text))
    met = report("seconds from an append to its checkpoint", max(signed), 1, f"worst of {len(signed)}")
    return report("seconds from a cancellation to the seal", max(cancelled), 2, f"worst of {len(cancelled)}") and met
