"""Benchmarks how the time of `compare` grows with the number of rows."""

import json
import statistics
from pathlib import Path

from benchmarks.measurement import EVALLEDGER, measure, report


def _import_run(scratch: Path, home: dict[str, str], rows: int, failing: int) -> str:
    """Imports a run and returns its id. Every tenth case fails, counting from `failing`."""
    answers = (
        {"id": f"case {number}", "input": "?", "expected": "ok", "output": "no" if number % 10 == failing else "ok"}
        for number in range(rows)
    )
    file = scratch / "answers.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in answers))
    options = ["--scorer", "equals", "--expect-cases", str(rows), "--json"]
    run: str = json.loads(measure([*EVALLEDGER, "import", file, *options], home, scratch, 1).output)["data"]["runId"]
    return run


def _seconds(scratch: Path, rows: int) -> float:
    """Returns the median time to compare two runs of that many rows, less the command's start-up."""
    home = {"EVALLEDGER_HOME": str(scratch / f"compare-{rows}")}
    runs = [_import_run(scratch, home, rows, failing) for failing in (0, 1)]
    times = []
    for _ in range(3):
        fixed = measure([*EVALLEDGER, "runs"], home, scratch).seconds  # Start-up would flatter the ratio.
        measured = measure([*EVALLEDGER, "compare", *runs, "--json"], home, scratch, exit_code=1)
        paired = json.loads(measured.output)["data"]["paired"]
        if (paired["pairs"], paired["regressed"], paired["improved"]) != (rows, rows // 10, rows // 10):
            raise SystemExit(f"wrong pairs for {rows} rows: {paired}")
        times.append(measured.seconds - fixed)
    return statistics.median(times)


def compare_scaling(scratch: Path) -> bool:
    small, large = _seconds(scratch, 10_000), _seconds(scratch, 100_000)
    return report("compare of 100,000 rows / of 10,000", large / small, 12, f"{large:.2f} s / {small:.2f} s")
