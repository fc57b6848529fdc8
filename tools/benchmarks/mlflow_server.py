"""Installs and runs MLflow, and makes the requests that measure it.

It is started as its documentation says, with one worker and no telemetry.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from psycopg.conninfo import conninfo_to_dict
from uv import find_uv_bin

from benchmarks.http_client import Connection, Request, send_concurrently
from benchmarks.measurement import seconds_until_ready

PACKAGES = ["mlflow==3.18.2", "psycopg2-binary==2.9.13"]

Counted = Literal["trace", "assessment"]


def install(folder: Path) -> None:
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *PACKAGES], check=True)


def _post(path: str, body: object) -> Request:
    return Request("POST", f"/api/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"})


class MlflowRun(NamedTuple):
    """The ids of a run and of its experiment."""

    experiment: str
    run: str


def trace_request(run: MlflowRun, assessments: Sequence[dict[str, Any]]) -> Request:
    """Returns the request that stores a new trace with these assessments, of which each needs only its `feedback`."""
    trace = f"tr-{secrets.token_hex(16)}"
    now = time.strftime("%FT%TZ", time.gmtime())
    shared = {
        "assessment_name": "accuracy",
        "trace_id": trace,
        "source": {"source_type": "CODE", "source_id": "benchmark"},
        "create_time": now,
        "last_update_time": now,
    }
    info = {
        "trace_id": trace,
        "trace_location": {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": run.experiment}},
        "request_time": now,
        "state": "OK",
        "trace_metadata": {"mlflow.sourceRun": run.run},
        "assessments": [shared | own for own in assessments],
    }
    return _post("3.0/mlflow/traces", {"trace": {"trace_info": info}})


def _count_request(run: MlflowRun, counted: Counted) -> Request:
    """Returns the request that counts an experiment's traces, or its assessments by their value."""
    asked = {
        "view_type": f"{counted.upper()}S",
        "metric_name": f"{counted}_count",
        "dimensions": ["assessment_value"] if counted == "assessment" else [],
        "experiment_ids": [run.experiment],
        "aggregations": [{"aggregation_type": "COUNT"}],
    }
    return _post("3.0/mlflow/traces/metrics", asked)


class Mlflow:
    """A client that measures a running MLflow server."""

    def __init__(self, url: str, pid: int, started_in: float) -> None:
        self.url, self.pid, self.started_in = url, pid, started_in

    def _call(self, request: Request) -> Any:
        with closing(Connection(self.url)) as connection:
            return json.loads(connection.send(request))

    def new_run(self) -> MlflowRun:
        """Creates a run in a new experiment, where its results are quickest to add up."""
        experiment = self._call(_post("2.0/mlflow/experiments/create", {"name": secrets.token_hex(8)}))["experiment_id"]
        created = self._call(_post("2.0/mlflow/runs/create", {"experiment_id": experiment}))
        return MlflowRun(experiment, created["run"]["info"]["run_id"])

    def check_count(self, run: MlflowRun, counted: Counted, expected: int) -> None:
        """Exits unless MLflow has stored that many traces or assessments for the run."""
        points = self._call(_count_request(run, counted))["data_points"]
        found = sum(int(point["values"]["COUNT"]) for point in points)
        if found != expected:
            raise SystemExit(f"MLflow has {found} {counted}s, and was sent {expected}")

    def summary_readers(self, rows: int) -> list[Callable[[], object]]:
        """Records a run, and returns two functions: one counts its results by value, and one reads a stored mean."""
        run = self.new_run()
        send_concurrently(
            self.url, [[trace_request(run, [{"feedback": {"value": 1}}] * 100) for _ in range(rows // 100)]]
        )
        self.check_count(run, "assessment", rows)
        self._call(_post("2.0/mlflow/runs/log-metric", {"run_id": run.run, "key": "mean", "value": 1, "timestamp": 1}))
        connection = Connection(self.url)
        counting = _count_request(run, "assessment")
        stored = Request("GET", f"/api/2.0/mlflow/runs/get?run_id={run.run}", None, {})
        return [lambda: connection.send(counting), lambda: connection.send(stored)]


@contextmanager
def running_mlflow(installed: Path, database: str, scratch: Path) -> Iterator[Mlflow]:
    """Runs an MLflow server on the database, and yields a client for it."""
    address = conninfo_to_dict(database)
    store = f"postgresql+psycopg2://{address['user']}@/{address['dbname']}?{urlencode({'host': address['host']})}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        str(installed / "bin" / "mlflow"),
        "server",
        "--backend-store-uri",
        store,
        "--workers",
        "1",
        "--port",
        str(port),
    ]
    path = f"{installed / 'bin'}:{os.defpath}"
    variables = {"HOME": str(scratch), "TMPDIR": str(scratch), "PATH": path, "MLFLOW_DISABLE_TELEMETRY": "true"}
    with (scratch / "mlflow.log").open("ab") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=scratch, env=variables, stdout=log, stderr=log, start_new_session=True
        ) as process:
            try:
                url = f"http://127.0.0.1:{port}"
                yield Mlflow(url, process.pid, seconds_until_ready(url, "/health", start))
            finally:
                os.killpg(process.pid, signal.SIGKILL)
