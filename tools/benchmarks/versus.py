"""evalledger beside MLflow, on one PostgreSQL, over loopback, with no other network. They take turns."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import shares, tracker
from benchmarks.hosts import BATCH, databases, results_a_second, serving, signature_rate, summary
from benchmarks.measuring import median_seconds, report, resident_megabytes

ROUNDS = 3
_IDLE_SECONDS = 5
_PARTS = ("public", "internal", "projector", "checkpointer", "worker")


def mlflow(scratch: Path) -> bool:
    """MLflow is installed first, into a folder that is thrown away. Then the network goes."""
    tracker.install(scratch / "mlflow")
    alone = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    return subprocess.run([*alone, sys.executable, "-m", "benchmarks.versus", scratch]).returncode == 0


def _medians(*rates: Callable[[], float]) -> list[float]:
    return list(map(statistics.median, zip(*([rate() for rate in rates] for _ in range(ROUNDS)), strict=True)))


def _starting(scratch: Path, ours: str, theirs: str) -> list[bool]:
    """The first start of each makes its tables and keys, and does not count."""
    seconds, megabytes = [], []
    for _ in range(ROUNDS + 1):
        with serving(scratch / "versus", *_PARTS, database=ours) as (_, server):
            time.sleep(_IDLE_SECONDS)
            megabytes.append(resident_megabytes(server["pid"]))
        with tracker.running(scratch / "mlflow", theirs, scratch) as other:
            seconds.append((server["startedIn"], other.started_in))
    own, others = map(statistics.median, zip(*seconds[1:], strict=True))
    return [
        report("time to a ready server / MLflow's", own / others, 0.2, f"{own:.2f} s / {others:.2f} s"),
        report("idle memory without PostgreSQL, MB", max(megabytes), 200, "all its processes"),
    ]


def _working(scratch: Path, ours: str, theirs: str) -> list[bool]:
    with (
        tracker.running(scratch / "mlflow", theirs, scratch) as other,
        serving(scratch / "versus", *_PARTS, database=ours) as (client, server),
    ):
        own, (counted, stored) = partial(results_a_second, client, server["internalUrl"]), other.summaries(10_000)
        mine, counting, reading = median_seconds([summary(client, server, 10_000), counted, stored], 100)
        detail = f"{mine * 1e3:.1f} ms / {reading * 1e3:.1f} ms for a stored mean, {counting * 1e3:.1f} ms to count"
        met = [report("summary of 10,000 rows / MLflow's quicker", mine / min(counting, reading), 1, detail)]

        one, four, signatures, *others = _medians(
            partial(own, 1, 12_000, BATCH),
            partial(own, 4, 24_000, BATCH, partial(shares.printed, server["pid"], scratch / "postgres", 24_000)),
            signature_rate,
            partial(other.batched, 1, 4_000, BATCH),
            partial(other.batched, 4, 4_000, BATCH),
        )
        best, pair = max(one, four), "{:,.0f} and {:,.0f} a second".format
        both = f"from 1 and 4 clients: {pair(one, four)} / {pair(*others)}"
        met += [
            report("results in batches of 100 / MLflow's", best / max(others), 5, both, at_least=True),
            report("the same / signatures on one core", best / signatures, 0.35, f"{signatures:,.0f}", at_least=True),
        ]
        for clients in (1, 16):
            mine, its = _medians(partial(own, clients, 1_600, 1), partial(other.singly, clients, 320))
            name = f"single results from {clients} / MLflow's"
            met.append(report(name, mine / its, 3, f"{mine:,.0f} / {its:,.0f} a second", at_least=True))
        return met


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with databases(folder / "postgres", "ledger", "mlflow") as urls:
        raise SystemExit(0 if all([*_starting(folder, *urls), *_working(folder, *urls)]) else 1)
