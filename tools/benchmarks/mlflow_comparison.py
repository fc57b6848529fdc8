"""Benchmarks evalledger against MLflow. They take turns on one PostgreSQL, over loopback, with no other network."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import cpu_profile, mlflow_import, mlflow_server
from benchmarks.imports import check_counts, write_promptfoo
from benchmarks.ledger_load import databases, running_server, summary_reader
from benchmarks.measurement import EVALLEDGER, measure, median_seconds, report, resident_megabytes
from benchmarks.mlflow_server import Mlflow
from evalledger import Client
from evalledger_host.keyfiles import load_or_create_signer

ROUNDS = 3
_IMPORTED_ROWS = 30_000
_SUMMARY_ROWS = 10_000
# MLflow's routes are tried on this many rows, and only the quickest is timed on all of them.
_TRIAL_ROWS = 4_000
_IDLE_SECONDS = 5
_PARTS = ("public", "internal", "projector", "checkpointer", "worker")


def mlflow(scratch: Path) -> bool:
    """Installs MLflow into a scratch folder, and then runs this module's comparison with no network."""
    mlflow_server.install(scratch / "mlflow")
    alone = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    return subprocess.run([*alone, sys.executable, "-m", "benchmarks.mlflow_comparison", scratch]).returncode == 0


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


def _report_summary(client: Client, server: Mapping[str, Any], other: Mlflow) -> bool:
    """Reports the time to read a run's summary."""
    theirs = other.summary_readers(_SUMMARY_ROWS)  # First, since our reader's connection would be closed as idle.
    mine, counting, reading = median_seconds([summary_reader(client, server, _SUMMARY_ROWS), *theirs], 100)
    detail = f"{mine * 1e3:.1f} ms / {reading * 1e3:.1f} ms for a stored mean, {counting * 1e3:.1f} ms to count"
    return report(f"summary of {_SUMMARY_ROWS:,} rows / MLflow's quicker", mine / min(counting, reading), 1, detail)


def _import_seconds(file: Path, home: Path, client: Client, server: Mapping[str, Any]) -> float:
    """Times a whole `import` through the server, by a home whose key is enrolled there."""
    token = Path(server["tokenFile"]).read_text()
    variables = {"EVALLEDGER_HOME": str(home), "EVALLEDGER_SERVER": server["url"], "EVALLEDGER_TOKEN": token}
    earlier = {view.run_id for view in client.runs.page().items}
    with cpu_profile.printing_cpu_time(server["pid"], home.parent / "postgres", _IMPORTED_ROWS):
        done = measure([*EVALLEDGER, "import", file, "--json"], variables, home.parent, exit_code=1)
    check_counts(done, _IMPORTED_ROWS)
    run = client.runs.get(json.loads(done.output)["data"]["runId"])
    if run.run_id in earlier or run.managed:
        raise SystemExit(f"the command did not record the rows itself: {run}")
    return done.seconds


def _report_import(scratch: Path, client: Client, server: Mapping[str, Any], other: Mlflow) -> bool:
    """Reports the speed of a whole `import` against that of MLflow's quickest route for the same rows."""
    file = scratch / "versus.json"
    home = scratch / "importer"
    client.hosts.enrol(load_or_create_signer(home / "keys" / "host.pem").public_key, "developer")
    write_promptfoo(file, _TRIAL_ROWS)
    time_route = partial(mlflow_import.import_seconds, other, file)
    route = min(mlflow_import.ROUTES, key=lambda one: min(time_route(one), time_route(one)))
    rounds = []
    for _ in range(ROUNDS):
        write_promptfoo(file, _IMPORTED_ROWS)  # Its rows get new ids, so that no import repeats an earlier one.
        rounds.append((_import_seconds(file, home, client, server), time_route(route)))
    mine, its = (_IMPORTED_ROWS / statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    detail = f"{mine:,.0f} / {its:,.0f} a second, as {route.stored_as}s, {route.clients} requests at once"
    return report("rows imported through a server / MLflow's", mine / its, 5, detail, at_least=True)


def _report_running(scratch: Path, ours: str, theirs: str) -> list[bool]:
    """Reports the speed of the two servers once both are up."""
    with (
        mlflow_server.running_mlflow(scratch / "mlflow", theirs, scratch) as other,
        running_server(scratch / "versus", *_PARTS, database=ours) as (client, server),
    ):
        return [_report_summary(client, server, other), _report_import(scratch, client, server, other)]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with databases(folder / "postgres", "ledger", "mlflow") as urls:
        raise SystemExit(0 if all([*_report_start_up(folder, *urls), *_report_running(folder, *urls)]) else 1)
