"""Installs and runs MLflow, and measures its quickest routes.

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
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from psycopg.conninfo import conninfo_to_dict
from uv import find_uv_bin

from benchmarks.http_client import Connection, Request, send_concurrently
from benchmarks.measurement import seconds_until_ready

PACKAGES = ["mlflow==3.18.2", "psycopg2-binary==2.9.13"]


def install(folder: Path) -> None:
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *PACKAGES], check=True)


def _post(path: str, body: object) -> Request:
    return Request("POST", f"/api/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"})


def _assessment(trace: str) -> dict[str, Any]:
    source = {"source_type": "CODE", "source_id": "benchmark"}
    now = time.strftime("%FT%TZ", time.gmtime())
    times = {"create_time": now, "last_update_time": now}
    return {"assessment_name": "accuracy", "trace_id": trace, "source": source, "feedback": {"value": 1}, **times}


class Mlflow:
    """A client that measures a running MLflow server."""

    def __init__(self, url: str, pid: int, started_in: float) -> None:
        self.url, self.pid, self.started_in = url, pid, started_in

    def _call(self, request: Request) -> Any:
        with closing(Connection(self.url)) as connection:
            return json.loads(connection.send(request))

    def _new_run(self) -> tuple[str, str]:
        """Creates a run in a new experiment, where its results are quickest to add up. Returns both ids."""
        experiment = self._call(_post("2.0/mlflow/experiments/create", {"name": secrets.token_hex(8)}))["experiment_id"]
        created = self._call(_post("2.0/mlflow/runs/create", {"experiment_id": experiment}))
        return experiment, created["run"]["info"]["run_id"]

    def _trace(self, experiment: str, run: str, results: int) -> tuple[str, Request]:
        """Returns a new trace's id, and the request that stores it with that many assessments."""
        trace = f"tr-{secrets.token_hex(16)}"
        info = {
            "trace_id": trace,
            "trace_location": {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment}},
            "request_time": time.strftime("%FT%TZ", time.gmtime()),
            "state": "OK",
            "trace_metadata": {"mlflow.sourceRun": run},
            "assessments": [_assessment(trace)] * results,
        }
        return trace, _post("3.0/mlflow/traces", {"trace": {"trace_info": info}})

    def _count_request(self, experiment: str) -> Request:
        asked = {"view_type": "ASSESSMENTS", "metric_name": "assessment_count", "dimensions": ["assessment_value"]}
        counted = {"experiment_ids": [experiment], "aggregations": [{"aggregation_type": "COUNT"}]}
        return _post("3.0/mlflow/traces/metrics", asked | counted)

    def _rate(self, clients: list[list[Request]], expected: int, count: Callable[[], int]) -> float:
        """Sends the requests, checks that MLflow stored `due` results, and returns the results a second."""
        start = time.perf_counter()
        send_concurrently(self.url, clients)
        seconds = time.perf_counter() - start
        found = count()
        if found != expected:
            raise SystemExit(f"MLflow has {found} results, and was sent {expected}")
        return expected / seconds

    def _assessments_in(self, experiment: str) -> int:
        return sum(
            int(point["values"]["COUNT"]) for point in self._call(self._count_request(experiment))["data_points"]
        )

    def batched_rate(self, clients: int, results: int, size: int) -> float:
        """Returns the results a second when they are sent as traces with their assessments inline."""
        experiment, run = self._new_run()
        requests = [
            [self._trace(experiment, run, size)[1] for _ in range(results // size // clients)] for _ in range(clients)
        ]
        return self._rate(requests, sum(map(len, requests)) * size, lambda: self._assessments_in(experiment))

    def single_rate(self, clients: int, results: int) -> float:
        """Returns the results a second, by the quicker of one assessment a request and one metric a request."""
        experiment, run = self._new_run()
        each = results // clients
        assessments, metrics = [], []
        runs = [self._new_run()[1] for _ in range(clients)]
        for own in runs:
            trace, opening = self._trace(experiment, run, 0)
            self._call(opening)
            assessments.append(
                [_post(f"3.0/mlflow/traces/{trace}/assessments", {"assessment": _assessment(trace)})] * each
            )
            metric = {"run_id": own, "key": "accuracy", "value": 1, "timestamp": 1}
            metrics.append([_post("2.0/mlflow/runs/log-metric", metric | {"step": step}) for step in range(each)])

        def logged() -> int:
            paths = (
                f"/api/2.0/mlflow/metrics/get-history?run_id={own}&metric_key=accuracy&max_results={each}"
                for own in runs
            )
            return sum(len(self._call(Request("GET", path, None, {}))["metrics"]) for path in paths)

        expected = each * clients
        return max(
            self._rate(assessments, expected, lambda: self._assessments_in(experiment)),
            self._rate(metrics, expected, logged),
        )

    def summary_readers(self, rows: int) -> list[Callable[[], object]]:
        """Records a run, and returns two functions: one counts its results by value, and one reads a stored mean."""
        experiment, run = self._new_run()
        requests = [self._trace(experiment, run, 100)[1] for _ in range(rows // 100)]
        self._rate([requests], rows, lambda: self._assessments_in(experiment))
        self._call(_post("2.0/mlflow/runs/log-metric", {"run_id": run, "key": "mean", "value": 1, "timestamp": 1}))
        connection = Connection(self.url)
        counting = self._count_request(experiment)
        stored = Request("GET", f"/api/2.0/mlflow/runs/get?run_id={run}", None, {})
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
