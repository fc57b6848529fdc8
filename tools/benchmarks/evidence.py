"""Benchmarks reading an execution's evidence and erasing a trace, over HTTP, with few stored spans and with many."""

import secrets
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.grading import GradingHome, tool_server
from benchmarks.ledger_load import running_server
from benchmarks.measurement import report
from evalledger import Client

ANSWERS = 200
SPANS_A_TRACE = 10


def _post_spans(data: dict[str, Any], spans: int) -> list[str]:
    """Posts that many spans, as another telemetry producer would, and returns their trace ids."""
    traces = [secrets.token_hex(16) for _ in range(spans // SPANS_A_TRACE)]
    headers = {"Authorization": f"Bearer {Path(data['tokenFile']).read_text().strip()}"}
    for start in range(0, len(traces), 500):
        part = [
            {"traceId": trace, "spanId": secrets.token_hex(8)} for trace in traces[start : start + 500] * SPANS_A_TRACE
        ]
        body = {"resourceSpans": [{"scopeSpans": [{"spans": part}]}]}
        answer = httpx2.post(f"{data['url']}/v1/traces", json=body, headers=headers, timeout=120).json()
        if answer != {}:
            raise SystemExit(f"spans were rejected: {answer}")
    return traces


def _timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def evidence_time(scratch: Path) -> bool:
    """Times both operations on two ledgers. They take turns, so that changes in the machine's load affect both."""
    ledgers: list[tuple[Client, str, list[str]]] = []
    with ExitStack() as held:
        url = held.enter_context(tool_server())
        for spans in (1_000, 100_000):
            folder = scratch / f"evidence-{spans}"
            home = GradingHome(folder, url)
            home.import_answers(ANSWERS)
            home.grade()
            client, data = held.enter_context(running_server(folder, "public"))
            ledgers.append((client, client.runs.get("latest").selected_pass or "", _post_spans(data, spans - ANSWERS)))
        reads = [
            [_timed(one.evidence.of_execution, graded, row, "one") for one, graded, _ in ledgers]
            for row in range(ANSWERS)
        ]
        erasures = [
            [_timed(one.retention.erase_trace, traces[number]) for one, _, traces in ledgers] for number in range(60)
        ]
    met = True
    for name, times in (("evidence read", reads), ("erasing a trace", erasures)):
        few, many = (statistics.median(side) * 1_000 for side in zip(*times, strict=True))
        met &= report(f"{name} at 100,000 spans / at 1,000", many / few, 1.1, f"{many:.1f} ms / {few:.1f} ms")
    return met
