"""Stores a Promptfoo result's rows in MLflow, with their inputs and outputs, by each route that takes many at once.

`log_table` is not among them: it uploads a file, whose rows MLflow can neither count nor search.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from benchmarks.http_client import Request, send_concurrently
from benchmarks.mlflow_server import Counted, Mlflow, MlflowRun, trace_request

PromptfooRow = dict[str, Any]

_ROWS_A_REQUEST = 500


def _span(row: PromptfooRow) -> Span:
    attributes = {
        "mlflow.spanInputs": json.dumps(row["vars"]),
        "mlflow.spanOutputs": json.dumps(row["response"]["output"]),
        "score": json.dumps(row["score"]),
    }
    now = time.time_ns()
    return Span(
        trace_id=os.urandom(16),
        span_id=os.urandom(8),
        name=row["testCase"]["description"],
        start_time_unix_nano=now - row["latencyMs"] * 1_000_000,
        end_time_unix_nano=now,
        attributes=[KeyValue(key=key, value=AnyValue(string_value=value)) for key, value in attributes.items()],
    )


def _as_traces(run: MlflowRun, rows: Sequence[PromptfooRow]) -> Request:
    """Returns an OTLP request with a trace for each row. A score is an attribute, which saves a request for each."""
    spans = ResourceSpans(scope_spans=[ScopeSpans(spans=map(_span, rows))])
    headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": run.experiment}
    return Request("POST", "/v1/traces", ExportTraceServiceRequest(resource_spans=[spans]).SerializeToString(), headers)


def _assessment(row: PromptfooRow) -> dict[str, Any]:
    metadata = {
        "case": row["testCase"]["description"],
        "input": json.dumps(row["vars"]),
        "output": json.dumps(row["response"]["output"]),
    }
    return {"feedback": {"value": row["score"]}, "metadata": metadata}


def _as_assessments(run: MlflowRun, rows: Sequence[PromptfooRow]) -> Request:
    """Returns a request for one trace, with an assessment for each row."""
    return trace_request(run, list(map(_assessment, rows)))


class Route(NamedTuple):
    """A way to store rows: what each becomes, how a batch is sent, and how many clients send at once."""

    stored_as: Counted
    request_for: Callable[[MlflowRun, Sequence[PromptfooRow]], Request]
    clients: int


ROUTES = [
    Route("trace", _as_traces, 1),
    Route("trace", _as_traces, 4),
    Route("assessment", _as_assessments, 1),
    Route("assessment", _as_assessments, 4),
]


def import_seconds(mlflow: Mlflow, file: Path, route: Route) -> float:
    """Returns the seconds from opening a result file until MLflow has counted all of its rows."""
    start = time.perf_counter()
    rows = json.loads(file.read_bytes())["results"]["results"]
    run = mlflow.new_run()
    requests = [route.request_for(run, rows[at : at + _ROWS_A_REQUEST]) for at in range(0, len(rows), _ROWS_A_REQUEST)]
    send_concurrently(mlflow.url, [requests[client :: route.clients] for client in range(route.clients)])
    mlflow.check_count(run, route.stored_as, len(rows))
    return time.perf_counter() - start
