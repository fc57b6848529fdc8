"""Benchmarks evalledger against MLflow. They take turns on one PostgreSQL, over loopback, with no other network."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import cpu_profile, mlflow_server
from benchmarks.ledger_load import BATCH, databases, results_a_second, running_server, signature_rate, summary_reader
from benchmarks.measurement import median_seconds, report, resident_megabytes

ROUNDS = 3
_IDLE_SECONDS = 5
_PARTS = ("public", "internal", "projector", "checkpointer", "worker")


def mlflow(scratch: Path) -> bool:
    """Installs MLflow into a scratch folder, and then runs this module's comparison with no network."""
    mlflow_server.install(scratch / "mlflow")
    alone = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    return subprocess.run([*alone, sys.executable, "-m", "benchmarks.mlflow_comparison", scratch]).returncode == 0


def _medians(*rates: Callable[[], float]) -> list[float]:
    """Takes the measurements in turn for several rounds, and returns the median of each."""
    return list(map(statistics.median, zip(*([rate() for rate in rates] for _ in range(ROUNDS)), strict=True)))


def _report_start_up(scratch: Path, ours: str, theirs: str) -> list[bool]:
    """Reports start-up time and idle memory. Each server's first start makes its tables, so its time is not counted."""
    seconds, megabytes = [], []
    for _ in range(ROUNDS + 1):
        with running_server(scratch / "versus", *_PARTS, database=ours) as (_, server):
            time.sleep(_IDLE_SECONDS)
            megabytes.append(resident_megabytes(server["pid"]))
        with mlflow_server.running_mlflow(scratch / "mlflow", theirs, scratch) as other:
            seconds.append((server["startedIn"], other.started_in))
    own, others = map(statistics.median, zip(*seconds[1:], strict=True))
    return [
        report("time to a ready server / MLflow's", own / others, 0.2, f"{own:.2f} s / {others:.2f} s"),
        report("idle memory without PostgreSQL, MB", max(megabytes), 200, "all its processes"),
    ]


def _report_throughput(scratch: Path, ours: str, theirs: str) -> list[bool]:
    """Reports the speed of reading a summary and of storing results."""
    with (
        mlflow_server.running_mlflow(scratch / "mlflow", theirs, scratch) as other,
        running_server(scratch / "versus", *_PARTS, database=ours) as (client, server),
    ):
        own = partial(results_a_second, client, server["internalUrl"])
        counted, stored = other.summary_readers(10_000)
        mine, counting, reading = median_seconds([summary_reader(client, server, 10_000), counted, stored], 100)
        detail = f"{mine * 1e3:.1f} ms / {reading * 1e3:.1f} ms for a stored mean, {counting * 1e3:.1f} ms to count"
        met = [report("summary of 10,000 rows / MLflow's quicker", mine / min(counting, reading), 1, detail)]

        one, four, signatures, *others = _medians(
            partial(own, 1, 12_000, BATCH),
            partial(
                own,
                4,
                24_000,
                BATCH,
                partial(cpu_profile.printing_cpu_time, server["pid"], scratch / "postgres", 24_000),
            ),
            signature_rate,
            partial(other.batched_rate, 1, 4_000, BATCH),
            partial(other.batched_rate, 4, 4_000, BATCH),
        )
        best = max(one, four)
        pair = "{:,.0f} and {:,.0f} a second".format
        both = f"from 1 and 4 clients: {pair(one, four)} / {pair(*others)}"
        met += [
            report("results in batches of 100 / MLflow's", best / max(others), 5, both, at_least=True),
            report("the same / signatures on one core", best / signatures, 0.35, f"{signatures:,.0f}", at_least=True),
        ]
        for clients in (1, 16):
            mine, its = _medians(partial(own, clients, 1_600, 1), partial(other.single_rate, clients, 320))
            name = f"single results from {clients} / MLflow's"
            met.append(report(name, mine / its, 3, f"{mine:,.0f} / {its:,.0f} a second", at_least=True))
        return met


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with databases(folder / "postgres", "ledger", "mlflow") as urls:
        raise SystemExit(0 if all([*_report_start_up(folder, *urls), *_report_throughput(folder, *urls)]) else 1)
