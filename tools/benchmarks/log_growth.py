"""Benchmarks a log of a million events against an empty one, taking turns in one PostgreSQL."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.ledger_load import (
    BATCH,
    BufferingClient,
    databases,
    results_a_second,
    running_server,
    signed_run,
    summary_reader,
)
from benchmarks.measurement import median_seconds, report

_EVENTS = 1_000_000
_ROWS_A_RUN = 2_000
_ROUNDS = 7


def _record(url: str) -> None:
    with closing(BufferingClient(url)) as host:
        signed_run(host, _ROWS_A_RUN, 1)
        host.send(host.lines)


def million_events(scratch: Path) -> bool:
    """Compares reads and appends on the two logs. Every event goes through admission, with its own answer."""
    with (
        databases(scratch / "growth", "grown", "empty") as urls,
        running_server(scratch / "grown", database=urls[0]) as grown,
        running_server(scratch / "empty", database=urls[1]) as empty,
    ):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(_record, [grown[1]["internalUrl"]] * (_EVENTS // _ROWS_A_RUN)))
        size = int(grown[0].log.checkpoint().splitlines()[1])
        if size < _EVENTS:
            raise SystemExit(f"the log has only {size:,} events")
        large, small = median_seconds([summary_reader(*one, 1_000) for one in (grown, empty)], 300)
        detail = f"{large * 1e3:.2f} ms / {small * 1e3:.2f} ms"
        met = [report("summary at 1,000,000 events / at none", large / small, 1.2, detail)]
        for name, results, size in (("batched", 3_000, BATCH), ("single", 500, 1)):
            rounds = [
                [results_a_second(client, server["internalUrl"], results, size) for client, server in (grown, empty)]
                for _ in range(_ROUNDS)
            ]
            large, small = map(statistics.median, zip(*rounds, strict=True))
            met.append(
                report(f"time of {name} appends, likewise", small / large, 1.2, f"{large:,.0f} / {small:,.0f} a second")
            )
        return all(met)
